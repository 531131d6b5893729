#!/usr/bin/env python3
"""Holds the graded metrics of `kvstress run` against a computation with transformers, in f32.

It prints both figures for each cell and sample, and exits 1 if any two differ by more than rounding
explains. Quantised cells are held to that with one layer quantised. With all of them, a last bit
that flips one code changes how every later layer rounds, so only the samples' medians can agree.
transformers in f64 shows how far it then is from itself.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

ROOT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUDGET = 128
SINKS = 4
METRICS = "kl_divergence,top_token_agreement,same_reply,answer_logprob"
STREAM = f"streamingllm:sinks={SINKS}:drop=1"
ONE_LAYER = {"full:kv=int4:kv-skip=1-29": 0, "full:kv=fp8_e4m3:kv-skip=0-18/20-29": 19}
ALL_LAYERS = ["full:kv=fp8_e4m3", "full:kv=int4"]
CELLS = [
    ("full", None),
    ("keydiff:sinks=0:recent=0", "before-question"),
    ("keydiff:sinks=0:recent=0", "after-question"),
    (STREAM, "streaming"),
    *((policy, None) for policy in ONE_LAYER),
]


def rounded(x: torch.Tensor, kind: str) -> torch.Tensor:
    if kind != "int4":
        return x.clamp(-448, 448).to(torch.float8_e4m3fn).to(x.dtype)
    low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
    origin, step = low.half().to(x.dtype), ((high - low) / 15).half().to(x.dtype)
    return origin + step * ((x - origin) / step).round().clamp(0, 15)


def cache_of(policy: str) -> Any:
    cache: Any = DynamicCache()
    kind = policy.partition(":kv=")[2].partition(":")[0]
    update = cache.update

    def rounding(keys: Any, values: Any, layer: int, *rest: Any, **named: Any) -> Any:
        if kind and ONE_LAYER.get(policy, layer) == layer:
            keys, values = rounded(keys, kind), rounded(values, kind)
        return update(keys, values, layer, *rest, **named)

    cache.update = rounding
    return cache


def cut_by_keydiff(cache: Any) -> None:
    for layer in cache.layers:
        anchor = torch.nn.functional.normalize(layer.keys, dim=-1).mean(2, keepdim=True)
        kept = (-torch.cosine_similarity(layer.keys, anchor, dim=-1)).topk(BUDGET).indices
        index = kept[..., None].expand(-1, -1, -1, layer.keys.shape[-1])
        layer.keys, layer.values = layer.keys.gather(2, index), layer.values.gather(2, index)


def predict(model: Any, probe: Any, tail: list[int], policy: str, regime: Any) -> torch.Tensor:
    """The log-probabilities from which each token of `tail` is predicted."""
    ids = torch.tensor([probe["context_ids"] + probe["question_ids"] + tail[:-1]])
    places = torch.arange(ids.shape[1])
    if regime in (None, "streaming"):
        age = places[:, None] - places[None]
        seen = (age >= 0) & ((age <= BUDGET - SINKS) | (places < SINKS) | (regime is None))
        mask = torch.zeros(age.shape, dtype=model.dtype).masked_fill(~seen, -torch.inf)[None, None]
        logits = model(ids, attention_mask=mask, past_key_values=cache_of(policy)).logits[0]
    else:
        cut = len(probe["context_ids"]) + len(probe["question_ids"]) * (regime == "after-question")
        cache = cache_of(policy)
        first = model(ids[:, :cut], past_key_values=cache, logits_to_keep=1).logits[0]
        cut_by_keydiff(cache)
        rest = model(ids[:, cut:], position_ids=places[None, cut:], past_key_values=cache)
        logits = torch.cat([first, rest.logits[0]])
    return logits[-len(tail) :].double().log_softmax(1)


def expected_scores(
    model: Any, probe: Any, reply: list[int], answer: list[int], full: torch.Tensor, cell: Any
) -> dict[str, float]:
    first = int(cell[1] == "after-question")  # That token precedes the cut.
    own = predict(model, probe, reply, *cell)
    divergence = (full.exp() * (full - own)).sum(1)[first:]
    agrees = (own.argmax(1) == full.argmax(1))[first:]
    of_answer = predict(model, probe, answer, *cell).gather(1, torch.tensor(answer)[:, None])
    return {
        "kl_divergence": float(divergence.sum()),
        "kl_divergence@worst_token": float(divergence.max()),
        "top_token_agreement": float(agrees.double().mean()),
        "same_reply": float(agrees.all()),
        "answer_logprob": float(of_answer[first:].sum()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(ROOT / "build/kvstress"))
    parser.add_argument("--samples", default="21")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)

    def kvstress(*words: str) -> str:
        shared = ["--model", MODEL, "--lengths", "256", "--samples", arguments.samples]
        return subprocess.check_output([arguments.program, *words, *shared], text=True)

    probes = [json.loads(line) for line in kvstress("probes", "--ids").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--metrics", METRICS, "--kv", "f32", "--budgets", f"{BUDGET}t", "--out", folder]
        flags += ["--threads", str(arguments.threads)]
        for policy, regime in [*CELLS, (",".join(ALL_LAYERS), None)]:
            kvstress("run", *flags, "--policies", policy, "--regimes", regime or "streaming")
        lines = Path(folder, "samples.jsonl").read_text().splitlines()
    records = {(r["sample"], r["policy"], r["regime"]): r for r in map(json.loads, lines)}

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    precise = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64)
    agree = True
    found = torch.zeros(len(probes), len(ALL_LAYERS), 3)
    for sample, probe in enumerate(probes):
        of_full = records[sample, "full", None]
        reply = of_full["output_ids"]
        answer = tokenizer.encode(of_full["expected"][0], add_special_tokens=False)
        full = predict(model, probe, reply, "full", None)
        agree &= full.argmax(1).tolist() == reply
        for row, policy in zip(found[sample], ALL_LAYERS, strict=True):
            row[0] = records[sample, policy, None]["scores"]["kl_divergence"]
            for column, peer in enumerate((model, precise), 1):
                row[column] = (
                    full.exp() * (full - predict(peer, probe, reply, policy, None))
                ).sum()
            print(sample, policy, "kl_divergence", *(f"{one:.3g}" for one in row))
        for cell in CELLS if sample < 2 else []:
            ours = records[(sample, *cell)]["scores"]
            for metric, value in expected_scores(model, probe, reply, answer, full, cell).items():
                room = (0.02 if ":kv=" in cell[0] else 1e-3) * abs(value) + 1e-4
                is_close = abs(ours[metric] - value) <= room
                agree &= is_close
                verdict = "" if is_close else "DIFFERS"
                print(sample, *cell, metric, f"{ours[metric]:.6g} {value:.6g}", verdict)
    for (own, in_f32, in_f64), policy in zip(
        found.median(0).values.tolist(), ALL_LAYERS, strict=True
    ):
        print(f"{policy}, median: {own:.3g}; transformers {in_f32:.3g} in f32, {in_f64:.3g} in f64")
        agree &= min(in_f32, in_f64) / 1.5 <= own <= max(in_f32, in_f64) * 1.5
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
