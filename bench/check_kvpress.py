#!/usr/bin/env python3
"""Hold `kvstress trace --scores` against kvpress, for every policy that both have.

Where kvpress lacks a method, scripts/golden/references.py stands in. Needs kvpress. Prints a
Markdown table. Exits 1 unless all scores agree within the tolerance, and the same entries are kept
but for near-ties.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts/golden"))
from presses import Cut, Twin, as_mask, compress, read_context, twins  # noqa: E402
from recent_presses import TRACE_SEED, Setup, recent_twins  # noqa: E402


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", default=str(ROOT / "build/kvstress"))
    parser.add_argument("--engine", default="native")
    parser.add_argument("--tokens", type=int, default=480, help="a multiple of 80, from 480")
    parser.add_argument("--only", nargs="*", default=[""], help="the starts of policies' names")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="of a head's largest score")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    if arguments.tokens % 80 or arguments.tokens < 320:
        parser.error("kvpress rounds its budgets otherwise, so --tokens is one of 320, 400, ...")
    return arguments


def kvstress(arguments: argparse.Namespace, command: str, flags: list[str], text: str = "") -> Any:
    words = [arguments.program, command, "--model", arguments.model, *flags]
    done = subprocess.run(words, check=True, input=text, text=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def probe_ids(arguments: argparse.Namespace) -> tuple[list[int], list[int]]:
    """The start of a uuid probe, with the model's chat opening, and its question."""
    flags = ["--tasks", "uuid", "--lengths", str(2 * arguments.tokens), "--samples", "1", "--ids"]
    probe = kvstress(arguments, "probes", flags)
    return probe["context_ids"][: arguments.tokens], probe["question_ids"]


def trace(
    arguments: argparse.Namespace, twin: Twin, context: list[int], question: list[int]
) -> Any:
    flags = ["--input", "-", "--policy", twin.policy, "--regime", twin.regime]
    flags += ["--budget", f"{twin.budget}t" if twin.budget else "50%", "--kv", "f32"]
    flags += ["--scores", "--max-new-tokens", "1", "--threads", str(arguments.threads)]
    flags += ["--engine", arguments.engine]
    prompt = json.dumps({"context_ids": context, "question_ids": question})
    return kvstress(arguments, "trace", flags, prompt)


def compare(twin: Twin, theirs: Cut, ours: Any) -> tuple[float, int, float]:
    """The largest error of a score, the entries that only kvstress keeps, and how much better, by
    kvpress's scores, those are that it gave up for them."""
    expected = theirs.scores
    found = torch.tensor(
        [
            [[torch.inf if s is None else s for s in head] for head in layer]
            for layer in ours["scores"]
        ]
    )
    rivals = {"head": 1, "layer": expected.shape[1], "model": expected.shape[:2].numel()}[
        twin.scope
    ]
    largest = expected.nan_to_num(posinf=0).abs().amax(-1, keepdim=True).clamp(min=1e-30)
    # A near-tie at the edge of CriticalKV's first stage leaves one side without a score.
    is_scored = expected.isfinite() & found.isfinite()
    errors = torch.where(is_scored, (found - expected).abs() / largest, 0)

    held_by_us, held_by_them = (
        as_mask(kept, expected.shape) for kept in (ours["kept"], theirs.kept)
    )
    gained, lost = held_by_us & ~held_by_them, held_by_them & ~held_by_us
    gap = 0.0
    groups = (x.reshape(-1, rivals * expected.shape[-1]) for x in (expected, gained, lost))
    for scores, only_ours, only_theirs in zip(*groups, strict=True):
        if only_ours.sum() != only_theirs.sum():
            gap = torch.inf
        elif only_ours.any():
            swapped = scores[only_ours | only_theirs].nan_to_num()
            spread = (
                (
                    scores[only_theirs].nan_to_num().sort().values
                    - scores[only_ours].nan_to_num().sort().values
                )
                .abs()
                .max()
            )
            gap = max(gap, (spread / swapped.abs().max().clamp(min=1e-30)).item())
    return errors.max().item(), int(gained.sum()), gap


def main() -> int:
    arguments = parse_arguments()
    torch.set_grad_enabled(False)
    torch.set_num_threads(arguments.threads)
    logging.getLogger("kvpress").setLevel(logging.ERROR)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    context, question = probe_ids(arguments)
    whole = read_context(model, torch.tensor([context + question]))
    of_context = read_context(model, torch.tensor([context]))
    text = trace(arguments, Twin("triattention", None), context[:8], [])["calibration_ids"]
    folder = tempfile.TemporaryDirectory()
    setup = Setup(model, len(context), len(question), text, TRACE_SEED, Path(folder.name), False)

    print("| Policy | Score error | Entries swapped | Widest gap in a swap |\n|---|---|---|---|")
    every = twins(0.5, window=64, chunk=20, zip_chunk=128) + recent_twins(0.5, setup)
    # Re-rotated keys cannot be looked up, and values repeat in real text.
    chosen = [
        twin
        for twin in every
        if not twin.rerotates and twin.policy.startswith(tuple(arguments.only))
    ]
    if not chosen:
        sys.exit("no policy's name starts so")
    passed = True
    for twin in chosen:
        asked = question if twin.regime == "after-question" else []
        ids = torch.tensor([context + asked])
        theirs = compress(model, twin, ids, whole if asked else of_context, tokenizer)
        error, swapped, gap = compare(twin, theirs, trace(arguments, twin, context, asked))
        passed &= gap <= arguments.tolerance and (
            error <= arguments.tolerance or not twin.has_scores
        )
        cells = [
            f"{error:.0e}" if twin.has_scores else "",
            swapped,
            f"{gap:.0e}" if swapped else "",
        ]
        print(f"| `{twin.policy}` |", *(f"{cell} |" for cell in cells), flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
