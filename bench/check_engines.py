#!/usr/bin/env python3
"""Holds `--engine transformers` against our own engine, in f32, on one prompt.

It tries every policy that only evicts in every regime, and the number types that any head can hold.
It prints each cell that differs in its reply or in the entries that it keeps, and exits 1 if one
differs by more than near-ties explain: those also part our own engine's SIMD targets. It needs
kvstress[transformers].
"""

import argparse
import sys
from typing import Any

import kvstress

POLICIES = [
    *("scissorhands", "streamingllm", "h2o", "tova", "snapkv", "knorm", "keydiff"),
    *("observed-attention", "pyramidkv", "adakv", "expected-attention", "criticalkv", "chunkkv"),
    *("kvzip", "window", "random", "frequency", "nucleus", "value-norm", "weight-similarity"),
    *("rkv", "lagkv:lag=16", "compactor", "cur", "capkv", "finch", "defensivekv:recent=8"),
    *("triattention", "duo-attention:sinks=2:recent=8", "kvzip:plus=on"),
    "criticalkv:scope=layer:recent=8",
    *("needle-oracle", "streamingllm:positions=slots"),
]
REGIMES = ["streaming", "before-question", "after-question", "decoding"]
# Those that heads of any size can hold.
NUMBER_TYPES = ["f32", "f16", "bf16", "fp8_e4m3", "fp8_e5m2", "int8", "int4", "kivi4", "kivi2"]
LEAST_SHARED = 0.999


def entries_of(trace: dict[str, Any]) -> set[tuple[int, int, int]]:
    return {
        (layer, head, position)
        for layer, heads in enumerate(trace["kept"])
        for head, positions in enumerate(heads)
        for position in positions
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--control", default="sse4", help="a second SIMD target")
    flags = vars(parser.parse_args())
    control = flags.pop("control")
    [probe] = kvstress.probes(model=flags["model"], lengths=320, samples=1, ids=True)
    prompt = {key: probe[key] for key in ("context_ids", "question_ids")}
    prompt["answer"] = probe["answer"]
    cells: list[Any] = [{"policy": f"full:kv={name}"} for name in NUMBER_TYPES]
    cells += [
        {"policy": one, "regime": regime, "budget": "50%"} for one in POLICIES for regime in REGIMES
    ]
    flags.update(kv="f32", device="cpu", max_new_tokens=12, notice=lambda _: None)
    tried = same_replies = same_entries = unexplained = 0
    for cell in cells:
        try:
            own = kvstress.trace(prompt, engine="native", **flags, **cell)
        except kvstress.Error as error:
            print(f"{cell}: {error}")
            continue
        borrowed = kvstress.trace(prompt, engine="transformers", **flags, **cell)
        shared = len(entries_of(own) & entries_of(borrowed)) / len(entries_of(own))
        is_same_reply = own["output_ids"] == borrowed["output_ids"]
        if shared < 1 or not is_same_reply:
            print(f"{cell}: same reply {is_same_reply}, entries in common {shared:.3%}", flush=True)
        tried += 1
        same_replies += is_same_reply
        same_entries += shared == 1
        if shared < LEAST_SHARED or not is_same_reply:
            other = kvstress.trace(prompt, engine="native", simd=control, **flags, **cell)
            unexplained += entries_of(other) == entries_of(own)
    print(
        f"Of {tried} cells, {same_replies} have the same reply and {same_entries} the same entries."
    )
    return int(tried == 0 or unexplained > 0)


if __name__ == "__main__":
    sys.exit(main())
