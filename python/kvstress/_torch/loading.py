"""From a model's folder to transformers' objects."""

import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from .._errors import Error
from .backend import open_device

# As in evaluator/plan/model_source.h.
_GGUF_NAME = "kvstress-model.gguf"
# Of a GPU's free memory, the most that weights may take before other GPUs take them instead.
_SHARE_FOR_WEIGHTS = 0.7


@dataclass(frozen=True)
class Request:
    folder: str
    """Or a config file, if only sizes are wanted."""
    device: str
    all_f32: bool
    trust_remote_code: bool


def read_config(request: Request) -> Any:
    path = Path(request.folder)
    stated = json.loads((path if path.is_file() else path / "config.json").read_bytes())
    if "transformers_weights" in stated or (path / "adapter_config.json").exists():
        raise Error(
            "an adapter, or transformers_weights in config.json, would load weights that a run's "
            "digest does not cover; save the model whole, with save_pretrained"
        )
    is_known = stated.get("model_type") in transformers.CONFIG_MAPPING and all(
        hasattr(transformers, name) for name in stated.get("architectures") or ()
    )
    # Otherwise transformers would run its own class of that model_type, without a word.
    if stated.get("auto_map") and not is_known and not request.trust_remote_code:
        raise Error(
            "the model is the repository's own code (auto_map). Read that code, and if you trust "
            "it, give --trust-remote-code"
        )
    return transformers.AutoConfig.from_pretrained(
        request.folder, trust_remote_code=request.trust_remote_code
    )


def stated_type(config: Any) -> torch.dtype:
    stated = config.dtype or config.get_text_config(decoder=True).dtype
    return stated if stated in (torch.float16, torch.bfloat16) else torch.float32


def stop_ids(folder: Path, config: Any = None) -> list[int]:
    found = None
    if (file := folder / "generation_config.json").is_file():
        found = json.loads(file.read_bytes()).get("eos_token_id")
    if found is None and config is not None:
        found = getattr(config.get_text_config(decoder=True), "eos_token_id", None)
    return [found] if isinstance(found, int) else list(found or ())


def _auto_class(config: Any) -> Any:
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    if not is_causal and "AutoModelForCausalLM" not in getattr(config, "auto_map", {}):
        raise Error(f"transformers has no causal language model of the type {config.model_type}")
    return transformers.AutoModelForCausalLM


def _settings(request: Request, config: Any) -> dict[str, Any]:
    dtype = torch.float32 if request.all_f32 else stated_type(config)
    is_awq = (getattr(config, "quantization_config", None) or {}).get("quant_method") == "awq"
    # transformers would make the same change, as AWQ's kernels have no bf16.
    if is_awq and dtype == torch.bfloat16 and torch.cuda.is_available():
        dtype = torch.float16
    return {
        "dtype": dtype,
        "trust_remote_code": request.trust_remote_code,
        # A config may name a kernel on the Hub, which is code too.
        "attn_implementation": "eager",
    }


def build_without_weights(request: Request) -> Any:
    config = read_config(request)
    with torch.device("meta"):
        return _auto_class(config).from_config(config, **_settings(request, config)).eval()


def room_on_other_gpus(request: Request, weight_bytes: int) -> dict[int, int]:
    """Empty unless the weights need spreading. The first GPU then has the caches, and the rest."""
    if request.device != "cuda" or torch.cuda.device_count() < 2:
        return {}
    free = [torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())]
    if weight_bytes <= _SHARE_FOR_WEIGHTS * free[0]:
        return {}
    return {index: int(0.9 * size) for index, size in enumerate(free) if index > 0}


def load_weights(request: Request, spreads: bool) -> Any:
    transformers.logging.disable_progress_bar()
    config = read_config(request)
    is_gguf = Path(request.folder, _GGUF_NAME).exists()
    # from_pretrained takes its cue from the default device, which may be any.
    with torch.device("cpu"):
        model, report = _auto_class(config).from_pretrained(
            request.folder,
            device_map="balanced_low_0" if spreads else open_device(request.device),
            output_loading_info=True,
            **_settings(request, config),
            **({"gguf_file": _GGUF_NAME} if is_gguf else {}),
        )
    if missing := sorted(report["missing_keys"]):
        raise Error(
            f"the checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}, "
            "and transformers would fill them with random numbers"
        )
    return model.eval().requires_grad_(False)


def unpack_gguf(name: str) -> bytes:
    file = Path(name).resolve()
    status = file.stat()
    key = os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {transformers.__version__}")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvstress" / "gguf"
    folder = home / hashlib.sha256(key).hexdigest()[:16]
    if not folder.exists():
        home.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home))
        try:
            for kind in (transformers.AutoConfig, transformers.AutoTokenizer):
                found = kind.from_pretrained(
                    file.parent, gguf_file=file.name, trust_remote_code=False
                )
                found.save_pretrained(draft)
            (draft / _GGUF_NAME).symlink_to(file)
            # Another process may have been quicker.
            if not folder.exists():
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return os.fsencode(folder)
