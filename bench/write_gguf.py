#!/usr/bin/env python3
"""Writes a Llama's folder as an F16 GGUF file for llama.cpp. It knows no rotary scaling.

To try `run --endpoint` on real servers, start one such line for each cache type and port:

    bench/write_gguf.py "$(kvstress fetch)" smol.gguf
    llama-server -m smol.gguf -c 1024 -np 1 -fa on --cache-ram 0 --port 8001 -ctk q4_0 -ctv q4_0
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import torch
from safetensors.torch import load_file


def interleave_rotary_pairs(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """transformers rotates a head's row i with row i + d/2, and llama.cpp row 2i with 2i + 1."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Any, splitter: str) -> None:
    """A byte-level BPE that adds no BOS, with its chat template."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    special = {token["content"] for token in added if token["special"]}
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if text in special else kinds.NORMAL for text in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    if "chat_template" in settings:
        writer.add_chat_template(settings["chat_template"])


def write_f16_gguf(folder: Path, path: Path, splitter: str | None = None) -> None:
    """Without a splitter the file has no tokenizer, which is enough to time it."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10000))
    writer.add_vocab_size(config["vocab_size"])
    if splitter:
        add_tokenizer(writer, folder, config, splitter)
    else:
        writer.add_tokenizer_model("none")
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        stored = tensor.float() if tensor.dim() == 1 else tensor.half()
        if heads := rotated.get(name.split(".")[-2]):
            stored = interleave_rotary_pairs(stored, heads)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "--splitter", default="smollm", help="llama.cpp's name for the pre-tokeniser"
    )
    arguments = parser.parse_args()
    write_f16_gguf(arguments.folder, arguments.file, arguments.splitter)
