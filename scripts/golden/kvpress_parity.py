#!/usr/bin/env python3
"""Record what kvpress scores and keeps, and what the model then says, on the tiny models.

Writes kvpress.json, recent.json and two calibration files in tests/fixtures/policies. Run it from
the checkout's root. Needs kvpress, and the output of tiny_models.py.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from policy_cases import NEW_TOKENS, listed, random_prompt, write_golden
from presses import Cut, Twin, as_mask, compress, read_context, twins
from recent_presses import Setup, recent_twins
from tiny_models import MODELS, load_model, rounded
from transformers import AutoTokenizer, DynamicCache

# Closer than this, rounding could pick another survivor or another token.
MIN_RELATIVE_GAP = 1e-5


class NearTie(Exception):
    pass


@dataclass
class Case:
    model: str
    context_tokens: int
    # Exact as shares, since kvpress rounds down. Scores are recorded for the first.
    budgets: list[int]
    window: int = 4
    chunk: int = 4
    # Only these policies, by the start of their names; otherwise all but kvzip.
    only: tuple[str, ...] = ()
    chat: bool = False
    is_recent: bool = False
    folder: Path | None = None  # For calibration files.


CASES = [
    Case("llama-linear", 48, [24]),  # One KV head.
    Case("qwen3", 48, [24, 12]),  # Some, and norms on each head.
    Case("llama2", 48, [12]),  # All.
    Case("llama-yarn", 48, [24], only=("expected", "snapkv")),  # The rotation also scales.
    Case("llama", 48, [24, 12], only=("kvzip",)),
    # Long enough for the default sizes, and for KVzip's pass to take several blocks.
    Case("llama", 240, [120], 64, 20, ("snapkv", "chunkkv", "kvzip"), chat=True),
]
RECENT_CASES = [
    Case("qwen3", 48, [24], is_recent=True, folder=Path("tests/fixtures/policies")),
    Case("llama2", 48, [36], is_recent=True),
    Case("llama-yarn", 48, [24], only=("triattention", "rkv", "capkv"), is_recent=True),
    Case("llama", 240, [120], only=("kvzip", "defensivekv"), chat=True, is_recent=True),
]


def check_gap(stays: torch.Tensor, goes: torch.Tensor) -> None:
    if ((stays - goes).abs() < MIN_RELATIVE_GAP * stays.abs()).any():
        raise NearTie


def check_gaps(twin: Twin, cut: Cut) -> None:
    """Between each head's worst survivor and the best loser of every head that it competes with."""
    held = as_mask(cut.kept, cut.scores.shape)
    stays = cut.scores.masked_fill(~held, torch.inf).amin(-1)
    goes = cut.scores.masked_fill(held, -torch.inf).amax(-1)
    rivals = {"head": 1, "layer": stays.shape[1], "model": stays.numel()}[twin.scope]
    check_gap(stays.view(-1, rivals, 1), goes.view(-1, 1, rivals))


def answer(model: Any, cache: DynamicCache, question: list[int], start: int) -> dict[str, Any]:
    """Greedy decoding. A token at a time, since one causal mask cannot serve uneven layers."""
    fed, logprobs = list(question), []
    for step in range(len(question) + NEW_TOKENS - 1):
        token, position = torch.tensor([[fed[step]]]), torch.tensor([[start + step]])
        logits = model(token, past_key_values=cache, position_ids=position).logits[0, -1]
        if step == len(fed) - 1:
            row = logits.log_softmax(-1)
            check_gap(*row.topk(2).values)
            fed.append(row.argmax().item())
            logprobs.append(row.max())
    return {"output_ids": fed[len(question) :], "logprobs": rounded(torch.stack(logprobs))}


def kvzip_facts(tokenizer: Any) -> dict[str, Any]:
    texts = {
        "repeat_request": "\n\nRepeat the previous context exactly.",
        "resume_request": "\n\nRepeat the part of the previous context exactly, starting with",
        "newline": "\n",
    }
    opening = ""
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": "#"}]
        chat = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        opening, texts["chat_closing"] = chat.split("#")
    facts = {name: tokenizer.encode(text, add_special_tokens=False) for name, text in texts.items()}
    return facts | {"opening_tokens": len(tokenizer.encode(opening, add_special_tokens=False))}


def run_twin(
    model: Any, twin: Twin, context: list[int], question: list[int], tokenizer: Any
) -> tuple[Cut, dict[str, Any]]:
    first: dict[str, Any] = {"output_ids": [], "logprobs": []}
    if twin.regime == "after-question":
        context = context + question
        row = model(torch.tensor([context])).logits[0, -1].log_softmax(-1)
        question = [row.argmax().item()]
        first = {"output_ids": question, "logprobs": rounded(row.max()[None])}
    ids = torch.tensor([context])
    cut = compress(model, twin, ids, read_context(model, ids), tokenizer)
    check_gaps(twin, cut)
    later = list(range(len(context), len(context) + len(question) + NEW_TOKENS - 1))
    start = len(cut.kept[0][0]) if twin.rerotates else len(context)
    rest = answer(model, cut.cache, question, start)
    kept = [[head + later for head in layer] for layer in cut.kept]
    return cut, {"kept": kept} | {key: first[key] + rest[key] for key in first}


def run_seed(case: Case, model: Any, tokenizer: Any, seed: int) -> dict[str, Any]:
    context, question = random_prompt(model.config.vocab_size, case.context_tokens, seed)
    facts = kvzip_facts(tokenizer) if tokenizer else {}
    cells = []
    for budget in case.budgets:
        ratio = 1 - budget / len(context)
        if case.is_recent:
            # More than one block of the pass.
            text = facts["calibration"] = [i * i % model.config.vocab_size for i in range(150)]
            setup = Setup(model, len(context), len(question), text, 0, case.folder, is_tiny=True)
            chosen = recent_twins(ratio, setup)
        else:
            chosen = twins(ratio, case.window, case.chunk, len(context) // 3 + 1)
        for twin in chosen:
            if not twin.policy.startswith(case.only or "") or (
                "kvzip" in twin.policy and not tokenizer
            ):
                continue
            cut, found = run_twin(model, twin, context, question, tokenizer)
            cell = {"policy": twin.policy, "budget": f"{twin.budget or budget}t"}
            cell["kept"] = found["kept"]
            if twin.has_scores and budget == case.budgets[0]:
                cell["scores"] = listed(cut.scores.tolist())
            cells.append(cell | found | ({"regime": twin.regime} if case.is_recent else {}))
    return {
        "model": case.model,
        "context_ids": context,
        "question_ids": question,
        "facts": facts,
        "cells": cells,
    }


def run_case(case: Case) -> dict[str, Any]:
    model = load_model(MODELS / case.model)
    tokenizer = None
    if "kvzip" in case.only:
        tokenizer = AutoTokenizer.from_pretrained(MODELS / case.model)
        tokenizer.chat_template = tokenizer.chat_template if case.chat else None
    for seed in range(20):
        with suppress(NearTie):
            return run_seed(case, model, tokenizer, seed)
    raise RuntimeError(f"every prompt has a near tie on {case.model}")


def main() -> None:
    torch.set_grad_enabled(False)
    logging.getLogger("kvpress").setLevel(logging.ERROR)
    for name, cases in {"kvpress.json": CASES, "recent.json": RECENT_CASES}.items():
        write_golden(name, {"kvpress": version("kvpress"), "cases": list(map(run_case, cases))})


if __name__ == "__main__":
    main()
