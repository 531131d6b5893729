#!/usr/bin/env python3
"""Tries transformers' causal architectures through `--engine transformers`, tiny and random.

  bench/check_architectures.py [--out results.tsv] [MODEL_TYPE ...]

Each is right, refused or wrong, unless no tiny form of it could be built. Right means that it
equals transformers' `generate` under `full`, and one pass with a mask that hides the evicted
entries under two kinds of eviction. It exits 1 if any is wrong. With --out it resumes. It needs
kvstress[transformers].
"""

import argparse
import collections
import contextlib
import functools
import itertools
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

import kvstress

CONTEXT, QUESTION, REPLY = 40, 5, 6
TOLERANCE = 2e-3
MOST_PARAMETERS = 30_000_000
# Whatever a config calls them. Windows and caps are small enough to matter.
TINY: dict[tuple[str, ...], Any] = {
    ("vocab_size", "vocab_size_per_layer_input", "decoder_vocab_size"): 272,
    ("hidden_size", "n_embd", "d_model", "word_embed_proj_dim", "embedding_size", "lru_width"): 64,
    ("attention_hidden_size", "mamba_d_ssm"): 128,
    ("intermediate_size", "ffn_dim", "decoder_ffn_dim", "n_inner", "ffn_hidden_size", "dff"): 96,
    ("moe_intermediate_size", "shared_expert_intermediate_size", "shared_intermediate_size"): 32,
    ("expert_ffn_hidden_size", "intermediate_size_mlp", "dense_intermediate_size"): 32,
    ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"): 4,
    ("encoder_layers",): 4,
    ("num_attention_heads", "n_head", "n_heads", "decoder_attention_heads"): 4,
    ("num_key_value_heads", "linear_num_key_heads"): 2,
    ("head_dim", "v_head_dim", "linear_key_head_dim", "linear_value_head_dim"): 16,
    ("kv_lora_rank", "q_lora_rank", "mamba_d_head", "mamba_head_dim", "mamba_chunk_size"): 16,
    ("qk_nope_head_dim", "qk_rope_head_dim", "rotary_dim", "mamba_d_state", "ssm_state_size"): 8,
    ("mamba_n_heads", "mamba_num_heads", "sliding_window", "attention_chunk_size"): 8,
    ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"): 4,
    ("linear_num_value_heads", "hidden_size_per_layer_input"): 4,
    ("num_experts_per_tok", "num_experts_per_token", "moe_topk", "moe_k", "attn_layer_period"): 2,
    ("n_group", "topk_group", "n_groups", "first_k_dense_replace", "attn_layer_offset"): 1,
    ("depth",): 1,
    ("attn_layer_indices",): [1, 3],
    ("num_kv_shared_layers",): 0,
    ("attn_logit_softcapping",): 1.5,
    ("max_position_embeddings", "n_positions", "original_max_position_embeddings"): 1024,
    ("pad_token_id", "bos_token_id", "eos_token_id"): 0,
    ("is_decoder",): True,
}
_NEEDED = {
    *("num_key_value_heads", "head_dim", "attn_layer_indices"),
    *("num_experts_per_tok", "n_routed_experts"),
}
_BY_KEY = {key: value for keys, value in TINY.items() for key in keys}


def shrunk(settings: dict[str, Any]) -> dict[str, Any]:
    tiny = {}
    layers = settings.get("num_hidden_layers")
    for key, value in settings.items():
        if key == "per_layer_config" and value:
            value = {at: shrunk(own) for at, own in value.items() if int(at) < 4}
        elif isinstance(value, dict) and key.endswith("config"):
            value = shrunk(value)
        elif key in _BY_KEY and (value is not None or key in _NEEDED):
            value = (
                [_BY_KEY[key]] * 4
                if isinstance(value, list) and len(value) == layers
                else _BY_KEY[key]
            )
        elif isinstance(value, list) and len(value) == layers:
            # Every kind of layer stays.
            kinds = [one for at, one in enumerate(value) if one not in value[:at]]
            value = list(itertools.islice(itertools.cycle(kinds), 4))
        tiny[key] = value
    return tiny


def make_tiny(model_type: str, folder: Path, **changes: Any) -> Any:
    """Saves it, and gives it as transformers loads it. Its attention is far from flat."""
    usual = transformers.AutoConfig.for_model(model_type)
    settings = shrunk(usual.to_dict())
    if settings.get("kv_lora_rank"):
        settings.update(num_key_value_heads=4, head_dim=8, qk_head_dim=16)
    config = type(usual).from_dict({**settings, **changes})
    auto = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        if auto.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("it stays too large")
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            if weights.ndim > 1:
                weights.normal_(0, weights.shape[-1] ** -0.5)
            else:
                weights.add_(torch.randn_like(weights) * (1 if "sink" in name else 0.1))
    model.save_pretrained(folder)
    return auto.from_pretrained(folder, attn_implementation="eager", dtype=torch.float32).eval()


@contextlib.contextmanager
def hiding(model: Any, hidden: Callable[[int], torch.Tensor]) -> Iterator[None]:
    """In its own eager attention, hides hidden(layer), which is [KV head, query, key]."""
    layers = itertools.count()

    def masked(
        own: Any,
        module: Any,
        query: Any,
        key: Any,
        value: Any,
        attention_mask: Any,
        *rest: Any,
        **more: Any,
    ) -> Any:
        evicted = hidden(next(layers))
        evicted = evicted.repeat_interleave(query.shape[1] // len(evicted), 0)
        mask = torch.where(evicted, torch.finfo(torch.float32).min, attention_mask)
        return own(module, query, key, value, mask, *rest, **more)

    with contextlib.ExitStack() as patches:
        for code in {sys.modules[type(module).__module__] for module in model.modules()}:
            if own := getattr(code, "eager_attention_forward", None):
                patches.enter_context(
                    mock.patch.object(
                        code, "eager_attention_forward", functools.partial(masked, own)
                    )
                )
        yield
    if next(layers) == 0:
        raise ValueError("its eager attention cannot be given a mask")


def largest_errors(model: Any, folder: Path, **flags: Any) -> dict[str, float]:
    """Of the reply's log-probabilities, from the top ones of the reference."""
    ids = random.Random(0).sample(range(3, 267), CONTEXT + QUESTION)
    prompt = {"context_ids": ids[:CONTEXT], "question_ids": ids[CONTEXT:]}
    flags = {"model": folder, "engine": "transformers", "device": "cpu", "threads": 1, **flags}

    def trace(**cell: Any) -> Any:
        # A tensor that is made without naming its device then fails.
        with torch.device("meta"):
            return kvstress.trace(
                prompt,
                max_new_tokens=REPLY,
                ignore_stop=True,
                notice=lambda _: None,
                **flags,
                **cell,
            )

    def error(found: Any, logits: torch.Tensor) -> float:
        expected = logits.log_softmax(1)
        chosen = expected.gather(1, torch.tensor(found["output_ids"])[:, None])[:, 0]
        gaps = [chosen - torch.tensor(found["logprobs"]), expected.amax(1) - chosen]
        return float(torch.cat(gaps).abs().max().nan_to_num(torch.inf))

    def under_mask(found: Any, hidden: Callable[[int], torch.Tensor]) -> float:
        with hiding(model, hidden), torch.no_grad():
            logits = model(torch.tensor([ids + found["output_ids"][:-1]]), use_cache=False).logits
        return error(found, logits[0, -REPLY:])

    full = trace(policy="full")
    greedy = transformers.GenerationConfig(
        max_new_tokens=REPLY, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    model.generation_config = transformers.GenerationConfig()
    own = model.generate(
        torch.tensor([ids]), attention_mask=torch.ones(1, len(ids)).long(), generation_config=greedy
    )
    keys = torch.arange(len(ids) + REPLY - 1)
    queries = keys[:, None]
    cut = trace(policy="knorm", budget="16t", regime="before-question")

    def cut_away(layer: int) -> torch.Tensor:
        # A sliding layer is within this budget, and the model's own mask covers it.
        if len(cut["kept"][layer][0]) < 16:
            return torch.zeros(1, 1, 1, dtype=torch.bool)
        gone = torch.stack([~torch.isin(keys, torch.tensor(kept)) for kept in cut["kept"][layer]])
        return gone[:, None] & (queries >= CONTEXT)

    stream = trace(policy="window:drop=1", budget="5t", regime="streaming")
    return {
        "full": error(full, torch.cat(own.logits)),
        "cut": under_mask(cut, cut_away),
        "streaming": under_mask(stream, lambda _: (queries - keys > 5)[None]),
    }


def verdict_on_config(model_type: str, cause: str) -> tuple[str, str]:
    """Where no tiny form could be made, the usual config may still be refused."""
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(Exception):
        transformers.AutoConfig.for_model(model_type).save_pretrained(name)
        try:
            kvstress.trace(
                {"context_ids": [3], "question_ids": [4]}, model=name, engine="transformers"
            )
        except kvstress.Error as error:
            if "is not supported" in str(error) or "wrongly" in str(error):
                return "refused", str(error).removeprefix(name + ": ")
    return "not built", cause


def verdict_on(model_type: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as name:
        try:
            model = make_tiny(model_type, Path(name))
            model(torch.tensor([[3, 4, 5]]))
        except Exception as error:
            return verdict_on_config(model_type, f"{type(error).__name__}: {error}")
        try:
            errors = largest_errors(model, Path(name))
        except kvstress.Error as error:
            return "refused", str(error).removeprefix(name + ": ")
        except Exception as error:
            return "no reference", f"{type(error).__name__}: {error}"
    shown = ", ".join(f"{case} {error:.1e}" for case, error in errors.items())
    return "right" if max(errors.values()) <= TOLERANCE else "wrong", shown


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("types", nargs="*", metavar="MODEL_TYPE")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    every = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    out: Path | None = arguments.out
    lines = out.read_text().splitlines() if out and out.exists() else []
    done = {line.split("\t")[0] for line in lines}
    for model_type in [one for one in arguments.types or every if one not in done]:
        verdict, reason = verdict_on(model_type)
        lines.append("\t".join([model_type, verdict, " ".join(reason.split())[:240]]))
        print(lines[-1], flush=True)
        if out:
            out.write_text("".join(line + "\n" for line in lines))
    counts = collections.Counter(line.split("\t")[1] for line in lines)
    print(f"transformers {transformers.__version__}: {dict(counts)}")
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
