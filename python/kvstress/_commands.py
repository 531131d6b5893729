"""The commands as functions. A keyword is the flag of that name, with `_` for `-`.

A list stands for commas, and True for a switch. Messages go to standard error, or to `notice`.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from . import _core
from ._errors import Error
from ._loading import session
from ._runs import Record, Run, load
from ._words import Notice, PathLike, Setting, Value, call, print_notice, words


class Progress(NamedTuple):
    set: str
    """Such as "uuid at length 2048"."""
    samples_done: int
    samples: int
    fraction: float
    """Of all the work that the call has to do."""
    seconds_left: float | None


@dataclass(frozen=True)
class GateResult:
    """True only if the gate passed, so `assert kvstress.gate(...)` also fails on "undecided"."""

    verdict: Literal["pass", "fail", "undecided"]
    checks: list[Record]
    obstacles: list[str]
    warnings: list[str]
    lacks_only_samples: bool

    def __bool__(self) -> bool:
        return self.verdict == "pass"


def _as_plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.tolist()


def _as_file(given: PathLike | Iterable[Mapping[str, Any]], spare: Path) -> PathLike:
    if isinstance(given, str | os.PathLike):
        return given
    lines = (json.dumps(dict(record), default=_as_plain) + "\n" for record in given)
    spare.write_text("".join(lines))
    return spare


def run(
    *,
    model: PathLike | None = None,
    tasks: str | Iterable[str] | None = None,
    policies: Value | Iterable[Value] | None = None,
    budgets: str | Iterable[str] | None = None,
    regimes: str | Iterable[str] | None = None,
    lengths: int | Iterable[int] | None = None,
    samples: int | None = None,
    out: PathLike | None = None,
    progress: Callable[[Progress], object] = lambda _: None,
    notice: Notice = print_notice,
    **flags: Setting,
) -> Run:
    """Runs, resumes or extends a run. A policy is a spec, or a function that is in a file.

    `progress` is called as samples finish. If it raises, or on Ctrl-C, the run stops and keeps its
    finished samples.
    """
    if flags.get("dry_run"):
        raise Error("dry_run only prints an estimate; use the command, `kvstress run --dry-run`")
    grid = {"tasks": tasks, "policies": policies, "budgets": budgets, "regimes": regimes}
    settings = {"model": model, **grid, "lengths": lengths, "samples": samples, "out": out}
    with session():
        folder = _core.run(words(settings | flags), notice, lambda *now: progress(Progress(*now)))
    return load(os.fsdecode(folder))


def probes(*, ids: bool = False, notice: Notice = print_notice, **flags: Setting) -> list[Record]:
    """A run's samples, for another program to answer. `ids` adds the tokens that `run` feeds."""
    printed = call("probes", {"ids": ids, **flags}, notice=notice)
    return [json.loads(line) for line in printed.splitlines()]


def score(
    probes: PathLike | Iterable[Mapping[str, Any]],
    predictions: Mapping[str, PathLike | Mapping[str, str] | Iterable[Mapping[str, Any]]],
    *,
    out: PathLike,
    notice: Notice = print_notice,
) -> Run:
    """Turns another program's replies to `probes` into a run.

    `predictions` maps a name, such as "full" or "mine:budget=20%", to a file, to records with `id`
    and `prediction`, or to a mapping from id to reply.
    """
    with TemporaryDirectory() as spare:
        files = {}
        for number, (name, given) in enumerate(predictions.items()):
            records = (
                [{"id": key, "prediction": reply} for key, reply in given.items()]
                if isinstance(given, Mapping)
                else given
            )
            files[name] = _as_file(records, Path(spare, f"predictions-{number}.jsonl"))
        asked = _as_file(probes, Path(spare, "probes.jsonl"))
        call("score", {"predictions": files, "out": out}, asked, notice=notice)
    return load(out)


def gate(
    run: PathLike,
    *,
    max_drop: float | None = None,
    baseline: PathLike | None = None,
    observed: bool | None = None,
    **flags: Setting,
) -> GateResult:
    """Judges a run. A gate that fails is a result, and not an exception."""
    settings = {"max_drop": max_drop, "baseline": baseline, "observed": observed, "json": True}
    found = json.loads(call("gate", flags | settings, run, notice=print_notice))
    return GateResult(**{key: found[key] for key in GateResult.__dataclass_fields__})


def trace(
    prompt: PathLike | Mapping[str, Any],
    *,
    model: PathLike | None = None,
    policy: Value | None = None,
    budget: str | None = None,
    regime: str | None = None,
    max_new_tokens: int | None = None,
    notice: Notice = print_notice,
    **flags: Setting,
) -> Record:
    """Runs one prompt as given, and returns its tokens, log-probabilities and what the cache kept.

    `prompt` has `context` and `question`, or `context_ids` and `question_ids`; or it is the path of
    a JSON file that has.
    """
    cell = {"model": model, "policy": policy, "budget": budget, "regime": regime}
    with TemporaryDirectory() as spare:
        given = [prompt] if isinstance(prompt, Mapping) else prompt
        file = _as_file(given, Path(spare, "prompt.json"))
        settings = {"input": file, **cell, "max_new_tokens": max_new_tokens, **flags}
        traced: Record = json.loads(call("trace", settings, notice=notice))
    return traced
