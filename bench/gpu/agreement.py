"""Holds an engine against transformers on the same device, or the two engines against each other.

The truth is transformers' own model in f32, with a mask where a cell evicts. In the weights' type
an engine may be three times as far from it as transformers is in that type. Each cell also has a
control, a wrong mask, which must miss: otherwise its agreement would show nothing.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from launchers import json_of, step_parser
from random_model import make_random_model
from torch.nn import functional
from transformers import AttentionInterface, AutoModelForCausalLM

QUESTION_TOKENS, REPLY_TOKENS, SINKS = 16, 32, 4
F32_ERROR = 2e-3  # In nats, as are all errors.
TIMES_TRANSFORMERS = 3
# Near-ties part the engines. Unrelated choices would have about half of their entries in common.
LEAST_IN_COMMON = 0.97
IN_F32 = "--precision f32 --kv f32"

# For a layer and the positions of queries [q, 1] and keys [k]: what a query may see, if it is not
# in the future. It may differ by KV head.
Sight = Callable[[int, Any, Any], Any]


@dataclass(frozen=True)
class Cell:
    flags: str
    sight: Callable[[Any], Sight | None] = lambda trace: None
    is_short: bool = False


def sight_after_cut(trace: Any) -> Sight:
    cut = len(trace["context_ids"])

    def sight(layer: int, queries: Any, keys: Any) -> Any:
        kept = [torch.isin(keys, keys.new_tensor(head)) for head in trace["kept"][layer]]
        if any(int(head[:cut].sum()) > trace["budget_entries"] for head in kept):
            raise RuntimeError(f"layer {layer} has kept more than its budget")
        return torch.stack(kept)[:, None] | (keys >= cut) | (queries < cut)

    return sight


def sight_of_window(budget: int) -> Sight:
    """StreamingLLM's, where a token attends before the oldest entry goes."""
    return lambda layer, queries, keys: (keys < SINKS) | (queries - keys <= budget - SINKS)


CELLS = [
    Cell("--precision stored"),
    Cell(IN_F32),
    Cell(
        "--precision stored --policy snapkv --budget 25% --regime before-question", sight_after_cut
    ),
    Cell(
        f"--precision stored --policy streamingllm:sinks={SINKS}:drop=1 --budget 50%",
        lambda trace: sight_of_window(trace["budget_entries"]),
        is_short=True,
    ),
]
POLICIES = [
    "h2o --regime streaming",
    "kvzip --regime before-question",
    "criticalkv --regime before-question",
    "expected-attention --regime before-question",
]


def trace_of(flags: argparse.Namespace, engine: str, cell: str, is_short: bool) -> Any:
    """Streams are short, since PyTorch's back end takes them a token at a time."""
    length = max(flags.length // 4, 6 * REPLY_TOKENS) if is_short else flags.length
    config = json.loads((flags.model / "config.json").read_text())
    # No token comes twice, as equal keys of the first layer would tie.
    ids = random.Random(0).sample(range(config["vocab_size"]), length - REPLY_TOKENS)
    prompt = {"context_ids": ids[QUESTION_TOKENS:], "question_ids": ids[:QUESTION_TOKENS]}
    line = f"trace --input - --ignore-stop --max-new-tokens {REPLY_TOKENS} {cell}"
    return json_of(flags, engine, line, prompt)


def masked_attention(sight: Sight) -> Callable[..., tuple[Any, None]]:
    def attend(module: Any, query: Any, key: Any, value: Any, *_: Any, **options: Any) -> Any:
        keys = torch.arange(key.shape[2], device=key.device)
        queries = keys[:, None]
        mask = sight(module.layer_idx, queries, keys) & (keys <= queries)
        mask &= queries - keys < (options.get("sliding_window") or len(keys))
        group = query.shape[1] // key.shape[1]
        mask = mask.repeat_interleave(group, 0) if mask.dim() == 3 else mask[None]
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        out = functional.scaled_dot_product_attention(
            query, key, value, mask[None], scale=options["scaling"]
        )
        return out.transpose(1, 2).contiguous(), None

    return attend


def logprobs_of(model: Any, trace: Any, sight: Sight | None) -> Any:
    """[2][reply]: those of the reply's tokens, and the highest. A greedy reply has both."""
    if sight is not None:
        AttentionInterface.register("masked", masked_attention(sight))
    model.set_attn_implementation("sdpa" if sight is None else "masked")
    reply = trace["output_ids"]
    ids = torch.tensor([trace["context_ids"] + trace["question_ids"] + reply[:-1]])
    logits = model(ids.to(model.device), use_cache=False, logits_to_keep=len(reply)).logits
    logprobs = logits[0].float().log_softmax(-1).cpu()
    return torch.stack([logprobs[range(len(reply)), reply], logprobs.max(-1).values])


def distance(found: Any, expected: Any) -> float:
    return float((found - expected).square().mean().sqrt())


def against_transformers(flags: argparse.Namespace) -> bool:
    traces = {}
    for cell in CELLS:
        try:
            traces[cell] = trace_of(flags, flags.check, cell.flags, cell.is_short)
        except RuntimeError as error:
            print("FAILED:", error)
    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype="auto").to(flags.device)
    rounded = {cell: logprobs_of(model, one, cell.sight(one)) for cell, one in traces.items()}
    model.float()
    print(f"{'error':>9}{'allowed':>9}{'control':>9}  (root mean square over the reply, in nats)")
    passed = 0
    for cell, trace in traces.items():
        truth = logprobs_of(model, trace, cell.sight(trace))
        allowed = F32_ERROR
        if IN_F32 not in cell.flags:
            allowed += TIMES_TRANSFORMERS * distance(rounded[cell], truth)
        error_nats = distance(torch.tensor(trace["logprobs"]), truth)
        wrong_sight = None if cell.sight(trace) else sight_of_window(flags.length // 2)
        control = distance(logprobs_of(model, trace, wrong_sight), truth)
        is_ok = error_nats <= allowed < control and len(trace["logprobs"]) == REPLY_TOKENS
        verdict = "ok" if is_ok else "FAILED"
        print(f"{error_nats:9.5f}{allowed:9.5f}{control:9.5f}  {verdict}: {cell.flags}")
        passed += is_ok
    return passed == len(CELLS)


def entries_of(trace: Any) -> set[tuple[int, int, int]]:
    return {
        (layer, head, position)
        for layer, heads in enumerate(trace["kept"])
        for head, positions in enumerate(heads)
        for position in positions
        if position < len(trace["context_ids"])
    }


def against_each_other(flags: argparse.Namespace) -> bool:
    passed = 0
    for policy in POLICIES:
        cell = f"{IN_F32} --budget 50% --policy {policy}"
        try:
            own = entries_of(trace_of(flags, "native", cell, is_short=True))
            borrowed = entries_of(trace_of(flags, "transformers", cell, is_short=True))
        except RuntimeError as error:
            print("FAILED:", error)
            continue
        shared = len(own & borrowed) / max(len(own), len(borrowed))
        verdict = "ok" if shared >= LEAST_IN_COMMON else "FAILED"
        print(f"{verdict}: {shared:.2%} of the entries in common, of {LEAST_IN_COMMON:.0%} needed")
        passed += shared >= LEAST_IN_COMMON
    return passed == len(POLICIES)


def main() -> int:
    parser = step_parser(__doc__, ["native", "transformers", "policies"])
    parser.add_argument("--make-from", type=Path, help="a config's folder, if the model is missing")
    flags = parser.parse_args()
    if flags.make_from and not flags.model.exists():
        make_random_model(flags.make_from, flags.model, flags.device)
    check = against_each_other if flags.check == "policies" else against_transformers
    return 0 if check(flags) else 1


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
