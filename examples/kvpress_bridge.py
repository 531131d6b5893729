#!/usr/bin/env python3
"""Runs kvpress's presses on kvstress's probes, and stores their replies as a run.

  kvpress_bridge.py --press "knorm=KnormPress(ratio)" "ada=AdaKVPress(SnapKVPress(ratio))" \\
      --budgets 50%,20% --lengths 1024 --samples 50 --out runs/kvpress

The model reads the very tokens that `kvstress run` feeds, chat wrapper included. So the result
pairs, sample by sample, with a run of the same model and task flags. It needs kvpress and kvstress.
"""

import argparse
import sys
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import kvpress
import torch
from transformers import pipeline

import kvstress

PROBE_FLAGS = ["tasks", "lengths", "samples", "seed", "filler", "data_dir", "fewshot", "chat"]


class Pipeline(kvpress.KVPressTextGenerationPipeline):
    mean_bytes = 0
    """The cache over the last answer's steps. A press that only masks entries saves nothing."""

    def generate_answer(
        self, question_ids: torch.Tensor, cache: Any, context_length: int, max_new_tokens: int
    ) -> str:
        # transformers makes one mask for all layers, which PyramidKV's do not fit. A single token
        # needs none.
        if len({layer.keys.shape[2] for layer in cache.layers}) > 1:
            for token in question_ids[0, :-1]:
                position = torch.tensor([[context_length]], device=token.device)
                self.model(token.view(1, 1), past_key_values=cache, position_ids=position)
                context_length += 1
            question_ids = question_ids[:, -1:]
        sizes = []

        def measure(*_: object) -> None:
            sizes.append(sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers))

        with self.model.register_forward_hook(measure):
            reply = super().generate_answer(question_ids, cache, context_length, max_new_tokens)
        self.mean_bytes = sum(sizes) // len(sizes)
        return str(reply)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--press",
        nargs="+",
        action="extend",
        required=True,
        metavar="NAME=PYTHON",
        help="an expression over kvpress's names, in which `ratio` is the share removed",
    )
    parser.add_argument("--budgets", default="50%,20%", help="shares that are kept: 20%% or 5x")
    parser.add_argument(
        "--regime", choices=["before-question", "after-question"], default="before-question"
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32", help="torch's name (default: float32)")
    parser.add_argument("--attention", default="sdpa", help="ObservedAttentionPress needs eager")
    parser.add_argument("--out", required=True, metavar="RUN")
    for name in PROBE_FLAGS:
        parser.add_argument("--" + name.replace("_", "-"), help="as in `kvstress run`")
    return parser.parse_args()


def removed_share(budget: str) -> float:
    try:
        number = Fraction(budget[:-1])
        kept = {"%": number / 100, "x": 1 / number}[budget[-1]]
    except (ValueError, KeyError, ZeroDivisionError):
        kept = Fraction(0)
    if not 0 < kept <= 1:
        raise kvstress.Error(f'a press takes a share as its budget, as 20% or 5x, not "{budget}"')
    # kvpress rounds down in floating point, where removing 0.8 of 100 entries would keep 19.
    return max(0.0, float(1 - kept) - 1e-9)


def make_presses(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Each with the name of its cell. One that ignores `ratio` has no budget to declare."""
    for typed in arguments.press:
        name, _, expression = typed.partition("=")
        if not expression or "(" in name:
            raise kvstress.Error(f'write "{typed}" as NAME=PYTHON: knorm=KnormPress(ratio)')
        try:
            code = compile(expression, "--press", "eval")
            if "ratio" not in code.co_names:
                yield f"kvpress-{name}", eval(code, dict(vars(kvpress)))
                continue
            for budget in arguments.budgets.split(","):
                press = eval(code, {**vars(kvpress), "ratio": removed_share(budget.strip())})
                yield f"kvpress-{name}:budget={budget}:regime={arguments.regime}", press
        except (SyntaxError, NameError, TypeError, AssertionError) as error:
            raise kvstress.Error(f"cannot make the press {expression}: {error}") from None


def read_probes(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    flags = {name: getattr(arguments, name) for name in PROBE_FLAGS}
    probes = kvstress.probes(model=arguments.model, ids=True, **flags)
    for probe in probes:
        if not probe.get("context_ids") or not probe.get("question_ids"):
            raise kvstress.Error(f"{probe['task']} has no context and question for a press")
        # Only a conversation's line has one digest twice. Its question holds all the turns.
        is_conversation = probe["prompt_sha256"] == probe["text_sha256"]
        if is_conversation and arguments.regime == "after-question":
            raise kvstress.Error(
                f"{probe['task']}: after-question cuts after the first turn, and a press would "
                "read them all; use before-question"
            )
    return probes


def predict(pipe: Pipeline, press: Any, probe: dict[str, Any], regime: str) -> dict[str, Any]:
    context, question = probe["context_ids"], probe["question_ids"]
    if regime == "after-question":
        # kvpress needs a token to feed after the cut. FINCH must be told where the question starts.
        mark = [press.delimiter_token_id] if isinstance(press, kvpress.FinchPress) else []
        context, question = context + mark + question[:-1], question[-1:]
    inputs = {"context_ids": torch.tensor([context]), "questions_ids": [torch.tensor([question])]}
    cap = probe["max_new_tokens"]
    try:
        [reply] = pipe.forward(inputs, max_new_tokens=cap, press=press)
    except KeyError as error:
        if error.args not in (("past_key_values",), ("cache_position",)):
            raise
        raise kvstress.Error(
            f"kvpress's hooks do not fit this transformers, which passes no {error}; "
            'pip install "kvpress>=0.5.5" brings one that they fit'
        ) from None
    return {"id": probe["id"], "prediction": reply, "bytes": pipe.mean_bytes}


def bridge(arguments: argparse.Namespace) -> kvstress.Run:
    presses = [("full", None), *make_presses(arguments)]
    probes = read_probes(arguments)
    model, _, revision = arguments.model.partition("@")
    pipe = pipeline(
        "kv-press-text-generation",
        pipeline_class=Pipeline,
        model=model,
        revision=revision or None,
        device=arguments.device,
        dtype=getattr(torch, arguments.dtype),
        model_kwargs={"attn_implementation": arguments.attention},
    )
    for name, press in presses:
        print(f"{name}: {len(probes)} probes", file=sys.stderr)
        if isinstance(press, kvpress.FinchPress):
            press.update_model_and_tokenizer(pipe.model, pipe.tokenizer)
        predictions = [predict(pipe, press, probe, arguments.regime) for probe in probes]
        # One at a time, so that a press which fails costs only itself.
        kvstress.score(probes, {name: predictions}, out=arguments.out)
    return kvstress.load(arguments.out)


if __name__ == "__main__":
    try:
        print(bridge(parse_arguments()).table(), end="")
    except kvstress.Error as error:
        print(f"kvpress_bridge: {error}", file=sys.stderr)
        sys.exit(2)
