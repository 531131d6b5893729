#!/usr/bin/env python3
"""Measure the peak memory of loading a 1B-parameter model, against the size of its file.

Writes random bf16 weights of Llama 3.2 1B's shape (2.5 GB) to a temporary folder, runs one token
through them, and removes them. Exits 1 if the peak is 1.3 times the file or more.
"""

import argparse
import json
import math
import random
import resource
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT = 1.3
VOCABULARY, HIDDEN, MLP, LAYERS, HEADS, KV_HEADS = 128256, 2048, 8192, 16, 32, 8
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": MLP,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
}


def tensor_shapes() -> dict[str, list[int]]:
    kv_width = HIDDEN // HEADS * KV_HEADS
    layer = {
        "input_layernorm": [HIDDEN],
        "self_attn.q_proj": [HIDDEN, HIDDEN],
        "self_attn.k_proj": [kv_width, HIDDEN],
        "self_attn.v_proj": [kv_width, HIDDEN],
        "self_attn.o_proj": [HIDDEN, HIDDEN],
        "post_attention_layernorm": [HIDDEN],
        "mlp.gate_proj": [MLP, HIDDEN],
        "mlp.up_proj": [MLP, HIDDEN],
        "mlp.down_proj": [HIDDEN, MLP],
    }
    shapes = {"embed_tokens": [VOCABULARY, HIDDEN], "norm": [HIDDEN]}
    shapes |= {f"layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def write_weights(path: Path) -> None:
    entries, data_bytes = {}, 0
    for name, shape in tensor_shapes().items():
        span = [data_bytes, data_bytes + 2 * math.prod(shape)]
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
        data_bytes = span[1]
    header = json.dumps(entries).encode()
    rng = random.Random(0)
    block = b"".join(struct.pack("<f", rng.gauss(0, 0.02))[2:] for _ in range(100_003))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for written in range(0, data_bytes, len(block)):
            file.write(block[: data_bytes - written])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "build/kvstress"))
    parser.add_argument("--threads", default="1")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        weights, prompt = Path(folder) / "model.safetensors", Path(folder) / "prompt.json"
        write_weights(weights)
        (Path(folder) / "config.json").write_text(json.dumps(CONFIG))
        prompt.write_text(json.dumps({"context_ids": [1, 2, 3], "question_ids": [4]}))
        command = [arguments.program, "trace", "--model", folder, "--input", str(prompt)]
        command += ["--policy", "full", "--max-new-tokens", "1", "--threads", arguments.threads]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        file_bytes = weights.stat().st_size
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    ratio = peak_bytes / file_bytes
    print(f"file {file_bytes:,} bytes, peak resident {peak_bytes:,} bytes: {ratio:.3f} times")
    return 0 if ratio < LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
