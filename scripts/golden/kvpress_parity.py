#!/usr/bin/env python3
"""Record what kvpress keeps of a context, and what the model then says, on the tiny models.

Writes tests/fixtures/kvpress/parity.json. Needs kvpress, and the output of tiny_models.py.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import kvpress
import torch
from tiny_models import MODELS, load_model, rounded
from transformers import DynamicCache

QUESTION_TOKENS = 4
NEW_TOKENS = 6
# Closer than this, rounding could pick another survivor or another token.
MIN_RELATIVE_GAP = 1e-4


class NearTie(Exception):
    pass


@dataclass
class Case:
    model: str
    context_tokens: int
    budgets: list[int]
    snapkv_window: int


CASES = [
    Case("llama-linear", 47, [9, 30], 8),  # One KV head.
    Case("qwen3", 47, [9, 30], 8),  # Some, and norms on each head.
    Case("llama2", 47, [9, 30], 8),  # All.
    Case("llama", 151, [64, 97], 64),  # Long enough for SnapKV's default window.
]


def presses(ratio: float, snapkv_window: int) -> dict[str, Any]:
    streaming = kvpress.StreamingLLMPress(ratio, n_sink=4)
    snapkv = "snapkv" if snapkv_window == 64 else f"snapkv:recent={snapkv_window}"
    return {
        "streamingllm": streaming,
        "streamingllm:positions=slots": kvpress.KeyRerotationPress(streaming),
        "tova": kvpress.TOVAPress(ratio),
        snapkv: kvpress.SnapKVPress(ratio, window_size=snapkv_window, kernel_size=5),
        "knorm": kvpress.KnormPress(ratio),
        "keydiff": kvpress.KeyDiffPress(ratio),
    }


def check_gap(scores: torch.Tensor, kept: int) -> None:
    last_kept, first_dropped = scores.topk(kept + 1).values[..., -2:].unbind(-1)
    if (last_kept - first_dropped <= MIN_RELATIVE_GAP * last_kept.abs()).any():
        raise NearTie


def compress(model: Any, press: Any, context: torch.Tensor, budget: int) -> DynamicCache:
    scorer = getattr(press, "press", press)

    def checked_score(*arguments: Any) -> torch.Tensor:
        scores = type(scorer).score(scorer, *arguments)
        check_gap(scores, budget)
        return scores

    scorer.score = checked_score
    cache = DynamicCache()
    with press(model):
        model.model(input_ids=context, past_key_values=cache)
    assert cache.get_seq_length() == budget
    return cache


def kept_positions(cache: DynamicCache, whole: DynamicCache) -> list[list[list[int]]]:
    """kvpress stores no positions, so each surviving value is looked up in the whole cache."""
    return [
        torch.cdist(cut.values[0], full.values[0]).argmin(-1).sort().values.tolist()
        for cut, full in zip(cache.layers, whole.layers, strict=True)
    ]


def answer(model: Any, cache: DynamicCache, question: torch.Tensor, start: int) -> dict[str, Any]:
    """Greedy decoding, with the positions that kvpress's pipeline gives."""
    ids, logprobs, fed = [], [], question
    for _ in range(NEW_TOKENS):
        positions = torch.arange(start, start + fed.shape[1])[None]
        logits = model(fed, past_key_values=cache, position_ids=positions).logits[0, -1]
        row = logits.log_softmax(-1)
        check_gap(row, 1)
        start += fed.shape[1]
        fed = row.argmax().view(1, 1)
        ids.append(fed.item())
        logprobs.append(row.max())
    return {"output_ids": ids, "logprobs": rounded(torch.stack(logprobs))}


def run_seed(case: Case, model: Any, seed: int) -> dict[str, Any]:
    # Distinct tokens: a repeated one has the same key length in the first layer, and so ties.
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randperm(model.config.vocab_size, generator=generator)[None]
    context, question = ids[:, : case.context_tokens], ids[:, -QUESTION_TOKENS:]
    whole = DynamicCache()
    model.model(input_ids=context, past_key_values=whole)
    cells = []
    for budget in case.budgets:
        # kvpress takes the share removed, and rounds the rest down in floating point.
        ratio = 1 - (budget + 0.5) / case.context_tokens
        for policy, press in presses(ratio, case.snapkv_window).items():
            cache = compress(model, press, context, budget)
            cell = {"policy": policy, "budget": f"{budget}t", "kept": kept_positions(cache, whole)}
            reindexed = isinstance(press, kvpress.KeyRerotationPress)
            start = budget if reindexed else case.context_tokens
            cells.append(cell | answer(model, cache, question, start))
    return {
        "model": case.model,
        "context_ids": context[0].tolist(),
        "question_ids": question[0].tolist(),
        "cells": cells,
    }


def run_case(case: Case) -> dict[str, Any]:
    model = load_model(MODELS / case.model)
    model.set_attn_implementation("sdpa")  # As users run it: the presses recompute attention.
    for seed in range(20):
        with suppress(NearTie):
            return run_seed(case, model, seed)
    raise RuntimeError(f"every prompt has a near tie on {case.model}")


def main() -> None:
    torch.set_grad_enabled(False)
    golden = {"kvpress": version("kvpress"), "cases": [run_case(case) for case in CASES]}
    path = MODELS.parent / "kvpress/parity.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
