#!/usr/bin/env python3
"""Save a tiny random model for each family and variant, with what transformers computes from it.

Writes tests/fixtures/models. Needs torch, transformers and tokenizers.
"""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

MODELS = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
PROMPT_TOKENS = 27
CACHED_STEPS = 20

Settings = dict[str, Any]
Tensors = dict[str, torch.Tensor]


def random_model(seed_name: str, settings: Settings) -> Any:
    """Unlike with the usual initialisation, every bias, norm and position sways the output."""
    config = AutoConfig.for_model(**json.loads(json.dumps(settings)))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(zlib.crc32(seed_name.encode()))
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 1:
            parameter.data = 0.3 * noise + (1 if name.endswith("weight") else 0)
        else:
            is_transposed = config.model_type == "gpt2" and ".h." in name
            parameter.data = 1.4 * noise / parameter.shape[0 if is_transposed else 1] ** 0.5
    return model


def load_model(folder: Path) -> Any:
    # Only the eager path honours all of GPT-2's ways to scale scores.
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    path.write_text(json.dumps(content, indent=indent) + "\n")


def rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 6) for value in values.tolist()]


def take_tensors(folder: Path) -> Tensors:
    tensors: Tensors = load_file(folder / "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    (folder / "model.safetensors").unlink()
    return tensors


def as_published_gpt2(folder: Path) -> None:
    """No prefix on the names, and the causal masks saved among the weights."""
    tensors = {name.removeprefix("transformer."): t for name, t in take_tensors(folder).items()}
    tensors["h.0.attn.bias"] = torch.ones(1, 1, 4, 4, dtype=torch.bool).tril()
    tensors["h.0.attn.masked_bias"] = torch.tensor(-1e4)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def with_mixed_types(folder: Path) -> None:
    tensors = take_tensors(folder)
    for name in tensors:
        if "k_proj" in name or "gate_proj" in name:
            tensors[name] = tensors[name].to(torch.float16)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def as_torch_file(folder: Path) -> None:
    tensors = take_tensors(folder)
    tensors["lm_head.weight"] = tensors["model.decoder.embed_tokens.weight"]
    torch.save(tensors, folder / "pytorch_model.bin")


def with_tokenizer(folder: Path) -> None:
    """One token per byte, after the three special ones, and a ChatML template."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = special + sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n")]
    tokens += [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    template = (
        "{% for turn in messages %}"
        "{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}"
        "{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": special[0],
        "eos_token": special[2],
        "chat_template": template,
    }
    write_json(folder / "tokenizer_config.json", settings, indent=2)


@dataclass
class Variant:
    name: str
    settings: Settings
    dtype: torch.dtype = torch.bfloat16
    # config.json is `settings` as they stand, with the keys of transformers 4 and no defaults.
    old_config: bool = False
    sharded: bool = False
    rework: Callable[[Path], None] | None = None
    # transformers 5.2 forgets GPT-NeoX's partial_rotary_factor when it reads its own file back.
    reload: bool = True


COMMON = {
    "vocab_size": 53,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
ROTARY = COMMON | {"intermediate_size": 37}
LLAMA = ROTARY | {"model_type": "llama"}
GROUPED = ROTARY | {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 10}
QWEN2 = ROTARY | {"model_type": "qwen2", "num_key_value_heads": 1}
GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 53,
    "n_embd": 21,
    "n_layer": 2,
    "n_head": 3,
    "n_positions": 96,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
BIGCODE = GPT2 | {"model_type": "gpt_bigcode", "n_inner": 37}
OPT = COMMON | {"model_type": "opt", "hidden_size": 21, "ffn_dim": 37}
OPT["max_position_embeddings"] = 96
NEOX = ROTARY | {"model_type": "gpt_neox", "hidden_size": 32, "num_attention_heads": 2}
FALCON = COMMON | {"model_type": "falcon", "ffn_hidden_size": 37}
FALCON_40B = FALCON | {
    "new_decoder_architecture": True,
    "hidden_size": 36,
    "num_attention_heads": 6,
    "num_kv_heads": 2,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}

# fmt: off
VARIANTS = [
    Variant("llama", LLAMA | {
        "vocab_size": 267, "hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2,
        "max_position_embeddings": 4096, "rope_theta": 50000.0}, rework=with_tokenizer),
    Variant("llama2", LLAMA | {"rms_norm_eps": 0.01, "rope_scaling": None},
            torch.float16, old_config=True, sharded=True),
    Variant("llama3", GROUPED | {
        "model_type": "llama", "tie_word_embeddings": True, "rope_theta": 500.0,
        "rope_scaling": LLAMA3_SCALING}, old_config=True),
    Variant("llama-linear", LLAMA | {
        "num_key_value_heads": 1, "rope_scaling": {"type": "linear", "factor": 2.5}},
        old_config=True),
    Variant("llama-biases", LLAMA | {"attention_bias": True, "mlp_bias": True},
            rework=with_mixed_types),
    Variant("llama-yarn", GROUPED | {"model_type": "llama", "rope_parameters": YARN | {
        "rope_theta": 100.0, "beta_fast": 4.0, "beta_slow": 0.5, "truncate": False, "mscale": 2.0,
        "mscale_all_dim": 0.7}}),
    Variant("mistral", GROUPED | {"model_type": "mistral", "sliding_window": 11}),
    Variant("qwen2", QWEN2 | {
        "sliding_window": 5, "use_sliding_window": False, "max_window_layers": 0,
        "rope_theta": 1e6, "tie_word_embeddings": True}, old_config=True),
    Variant("qwen2-window", QWEN2 | {
        "sliding_window": 9, "use_sliding_window": True, "max_window_layers": 1}, old_config=True),
    Variant("qwen2-yarn", QWEN2 | {"rope_theta": 300.0, "rope_scaling": YARN}, old_config=True),
    Variant("qwen3", GROUPED | {"model_type": "qwen3"}),
    Variant("qwen3-window", GROUPED | {
        "model_type": "qwen3", "attention_bias": True, "use_sliding_window": True,
        "sliding_window": 13, "layer_types": ["sliding_attention", "full_attention"]}),
    Variant("gpt2", GPT2, torch.float32, old_config=True, rework=as_published_gpt2),
    Variant("gpt2-scales", GPT2 | {
        "scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False, "n_inner": 37,
        "tie_word_embeddings": False}, torch.float16),
    Variant("bigcode", BIGCODE),
    Variant("bigcode-all-heads", BIGCODE | {"multi_query": False}),
    Variant("opt", OPT, torch.float16, old_config=True, rework=as_torch_file),
    Variant("opt-350m", OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 13}),
    Variant("opt-bare", OPT | {
        "enable_bias": False, "layer_norm_elementwise_affine": False,
        "_remove_final_layer_norm": True, "activation_function": "gelu"}),
    Variant("neox", NEOX | {"rotary_pct": 0.4, "rotary_emb_base": 700},
            torch.float16, old_config=True),
    Variant("neox-sequential", NEOX | {
        "use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast",
        "rotary_pct": 0.5, "rotary_emb_base": 300}, reload=False),
    Variant("falcon-7b", FALCON | {"num_kv_heads": 3}, old_config=True),
    Variant("falcon-40b", FALCON_40B, old_config=True),
    Variant("falcon-11b", FALCON_40B | {"num_ln_in_parallel_attn": 1, "rope_theta": 900.0}),
    Variant("falcon-sequential", FALCON | {
        "multi_query": False, "parallel_attn": False, "bias": True}),
]
# fmt: on


def golden(model: Any, seed: int = 1) -> Settings:
    """Entry i is about the token after ids[i]. Those after the prompt are fed one at a time."""
    generator = torch.Generator().manual_seed(seed)
    count = PROMPT_TOKENS + CACHED_STEPS + 1
    ids = torch.randint(model.config.vocab_size, (1, count), generator=generator)
    cache = DynamicCache(config=model.config)
    pieces = ids[:, :-1].split([PROMPT_TOKENS] + [1] * CACHED_STEPS, dim=1)
    logits = [model(piece, past_key_values=cache, use_cache=True).logits[0] for piece in pieces]
    logprobs = torch.cat(logits).log_softmax(-1)
    top = logprobs.topk(2)
    if (top.values[:, 0] - top.values[:, 1]).min() < 2e-4:  # Rounding could pick the top token.
        return golden(model, seed + 1)
    return {
        "transformers": transformers.__version__,
        "prompt_tokens": PROMPT_TOKENS,
        "ids": ids[0].tolist(),
        "next_logprobs": rounded(logprobs.gather(1, ids[0, 1:, None])[:, 0]),
        "top_ids": top.indices[:, 0].tolist(),
        "top_logprobs": rounded(top.values[:, 0]),
    }


def save_variant(variant: Variant) -> None:
    folder = MODELS / variant.name
    shutil.rmtree(folder, ignore_errors=True)
    model = random_model(variant.name, variant.settings)
    for parameter in model.parameters():  # model.to() would round the rotary frequencies too.
        parameter.data = parameter.data.to(variant.dtype)
    model.save_pretrained(folder, max_shard_size="10KB" if variant.sharded else "1GB")
    (folder / "generation_config.json").unlink()
    if variant.old_config:
        dtype = str(variant.dtype).removeprefix("torch.")
        write_json(folder / "config.json", variant.settings | {"torch_dtype": dtype}, indent=2)
    if variant.rework:
        variant.rework(folder)
    reference = load_model(folder) if variant.reload else model.float()
    write_json(folder / "golden.json", golden(reference))


def save_torch_layouts() -> None:
    """The weights of `opt` again, in each of the other ways in which torch.save stores them."""
    folder = MODELS.parent / "torch-files"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    plain = torch.load(MODELS / "opt/pytorch_model.bin")
    state = load_model(MODELS / "opt").half().state_dict(keep_vars=True)
    torch.save(state, folder / "parameters.bin")
    torch.save(plain, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save(plain, folder / "protocol4.bin", pickle_protocol=4)

    # Views into one storage: matrices column by column, vectors with a stride of two.
    storage = torch.zeros(sum(2 * t.numel() if t.ndim == 1 else t.numel() for t in plain.values()))
    storage = storage.half()
    views, offset = OrderedDict(), 0
    for name, tensor in plain.items():
        strides = (2,) if tensor.ndim == 1 else (1, tensor.shape[0])
        views[name] = storage.as_strided(tensor.shape, strides, offset).copy_(tensor)
        offset += tensor.numel() * strides[0]
    views["model.decoder.version"] = torch.tensor([3], dtype=torch.int64)
    torch.save(views, folder / "views.bin")
    torch.save(views, folder / "views-legacy.bin", _use_new_zipfile_serialization=False)

    # With a low limit, zipfile writes the 64-bit fields that an archive above 4 GiB has.
    with (
        mock.patch("zipfile.ZIP64_LIMIT", 100),
        zipfile.ZipFile(folder / "parameters.bin") as source,
        zipfile.ZipFile(folder / "zip64.bin", "w") as target,
    ):
        for member in source.namelist():
            target.writestr(zipfile.ZipInfo(member), source.read(member))


def save_frequencies() -> None:
    """Rotary frequencies at the sizes of real models, where their last bits matter."""
    real = {"original_max_position_embeddings": 8192, "factor": 32.0}
    cases: list[Settings] = [
        {"head_dim": 64, "rope_theta": 100000},
        {"head_dim": 128, "rope_theta": 10000.0},
        {"head_dim": 80, "rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 3.0}},
        {"head_dim": 64, "rope_theta": 5e5, "rope_scaling": LLAMA3_SCALING | real},
        {"head_dim": 128, "rope_theta": 5e5, "rope_scaling": LLAMA3_SCALING | real | {"factor": 6}},
        {"head_dim": 128, "rope_theta": 1e6, "rope_scaling": YARN | real | {"factor": 3.0}},
        {"head_dim": 96, "rope_parameters": YARN | {"factor": None, "attention_factor": 1.25}},
    ]
    results = []
    for case in cases:
        settings = LLAMA | {"max_position_embeddings": 131072} | case
        with tempfile.TemporaryDirectory() as folder:
            write_json(Path(folder) / "config.json", settings)
            rotary = AutoModelForCausalLM.from_config(
                AutoConfig.from_pretrained(folder)
            ).model.rotary_emb
        results.append(
            {
                "config": settings,
                "frequency_bits": rotary.inv_freq.view(torch.int32).tolist(),
                "attention_factor": rotary.attention_scaling,
            }
        )
    write_json(MODELS / "frequencies.json", results)


def main() -> None:
    torch.set_grad_enabled(False)
    # GPT-BigCode's module decorates unused functions with this, and newer PyTorch has dropped it.
    vars(torch.jit).setdefault("script", lambda function: function)
    transformers.logging.disable_progress_bar()
    for variant in VARIANTS:
        save_variant(variant)
    save_torch_layouts()
    save_frequencies()


if __name__ == "__main__":
    main()
