#!/usr/bin/env python3
"""How much of a KL divergence two servers' top-k lists show. Needs PyTorch and transformers.

Usage: bench/check_top_lists.py CHATS.jsonl    (such as examples/tasks/chats.jsonl)
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

PROGRAM = Path(__file__).resolve().parents[1] / "build/kvstress"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def bound(p: Any, q: Any, k: int) -> tuple[float, float]:
    """kvstress's lower bound at one place, and the probability of the tokens in both lists."""
    p_last, q_last = np.sort(p)[-k], np.sort(q)[-k]
    listed = (p >= p_last) | (q >= q_last)
    p, q = p[listed], q[listed]
    both = (p >= p_last) & (q >= q_last)
    bounds = []
    for r in (1, (1.001 - p[both].sum()) / (1.001 - q[both].sum())):
        a = np.where(p >= p_last, p, np.minimum(p_last, r * q))
        b = r * np.where(q >= q_last, q, np.minimum(q_last, p / r))
        bounds.append((a * np.log(a / b) - a + b).sum() + np.log(r) + 1 - r)
    return max(bounds), p[both].sum()


def predict(model: Any, ids: list[int], places: int, bits: int = 0) -> Any:
    """Probabilities at the last places, with keys and values rounded in blocks of 32."""

    def rounded(_module: Any, _inputs: Any, output: Any) -> Any:
        blocks = output.unflatten(-1, (-1, 32))
        scale = blocks.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
        return ((blocks / scale).round() * scale).flatten(-2)

    parts = [part for name, part in model.named_modules() if name.endswith(("k_proj", "v_proj"))]
    hooks = [part.register_forward_hook(rounded) for part in parts if bits]
    logits = model(torch.tensor([ids]), logits_to_keep=places).logits[0]
    for hook in hooks:
        hook.remove()
    return logits.double().softmax(-1).numpy()


def main() -> None:
    torch.set_grad_enabled(False)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    rows: dict[str, list[Any]] = {"full": [], "8 bits": [], "4 bits": [], "half kept": []}
    probes = [str(PROGRAM), "probes", "--ids", "--tasks", f"prompts:file={sys.argv[1]}"]
    for probe in map(json.loads, subprocess.check_output(probes).splitlines()[:8]):
        prompt = probe["context_ids"] + probe["question_ids"]
        whole = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)[0]
        ids, places = whole[:-1].tolist(), len(whole) - len(prompt)
        for name, bits in (("full", 0), ("8 bits", 8), ("4 bits", 4)):
            rows[name].extend(predict(model, ids, places, bits))
        rows["half kept"].extend(predict(model, ids[:4] + ids[len(prompt) // 2 + 4 :], places))
    full = rows.pop("full")
    for name, cell in rows.items():
        pairs = list(zip(full, cell, strict=True))
        exact = np.mean([(p * np.log(p / q)).sum() for p, q in pairs])
        for k in (5, 20, 100):
            caught, shared = np.mean([bound(p, q, k) for p, q in pairs], axis=0)
            print(f"{name}: KL {exact:.5f}, k={k} shows {caught / exact:.0%}, lists {shared:.0%}")


if __name__ == "__main__":
    main()
