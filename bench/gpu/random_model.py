"""Writes a checkpoint of random weights for a Llama's config."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

# Scores then vary by its square: enough that attention picks entries out of a long context, and
# little enough that rounding does not grow from layer to layer.
QUERY_KEY_GAIN = 1.5
LOGIT_GAIN = 2.0


def make_random_model(shape: Path, folder: Path, device: str) -> None:
    """`shape` has the config and a tokenizer. The folder appears only when it is complete."""
    config = json.loads((shape / "config.json").read_text())
    hidden, mlp, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    kv_width = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    generator = torch.Generator(device).manual_seed(0)

    def matrix(outputs: int, inputs: int, gain: float = 1) -> Any:
        normal = torch.randn(outputs, inputs, generator=generator, device=device)
        return (normal * gain * inputs**-0.5).bfloat16().cpu()

    def scales() -> Any:
        return 1 + matrix(1, hidden, 0.1 * hidden**0.5)[0]

    def layer() -> dict[str, Any]:
        return {
            "input_layernorm": scales(),
            "self_attn.q_proj": matrix(hidden, hidden, QUERY_KEY_GAIN),
            "self_attn.k_proj": matrix(kv_width, hidden, QUERY_KEY_GAIN),
            "self_attn.v_proj": matrix(kv_width, hidden),
            "self_attn.o_proj": matrix(hidden, hidden),
            "post_attention_layernorm": scales(),
            "mlp.gate_proj": matrix(mlp, hidden),
            "mlp.up_proj": matrix(mlp, hidden),
            "mlp.down_proj": matrix(hidden, mlp),
        }

    unfinished = folder.with_name(folder.name + ".unfinished")
    shutil.copytree(shape, unfinished, dirs_exist_ok=True)
    files: dict[str, str] = {}

    def save(file: str, prefix: str, tensors: dict[str, Any]) -> None:
        named = {f"{prefix}{name}.weight": tensor for name, tensor in tensors.items()}
        save_file(named, unfinished / file, {"format": "pt"})
        files.update(dict.fromkeys(named, file))

    ends = {
        "model.embed_tokens": matrix(vocab, hidden, hidden**0.5),
        "model.norm": scales(),
        "lm_head": matrix(vocab, hidden, LOGIT_GAIN),
    }
    save("ends.safetensors", "", ends)
    for index in range(config["num_hidden_layers"]):
        save(f"layer-{index}.safetensors", f"model.layers.{index}.", layer())
    index_file = unfinished / "model.safetensors.index.json"
    index_file.write_text(json.dumps({"metadata": {}, "weight_map": files}))
    unfinished.rename(folder)
