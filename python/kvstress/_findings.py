"""The commands that end in a finding, as functions. Each returns its JSON document."""

import json
from collections.abc import Mapping

from ._runs import Record
from ._words import Notice, PathLike, Setting, Value, call, print_notice


def _document(
    command: str, settings: Mapping[str, Setting], notice: Notice, *operands: PathLike
) -> Record:
    found: Record = json.loads(call(command, {**settings, "json": True}, *operands, notice=notice))
    return found


def explain(
    run: PathLike,
    *,
    policy: Value | None = None,
    budget: str | None = None,
    sample: int | None = None,
    notice: Notice = print_notice,
    **flags: Setting,
) -> Record:
    """Replays a sample of a run, follows its needle, and tests whether losing it was the cause."""
    settings = {"policy": policy, "budget": budget, "sample": sample, **flags}
    return _document("explain", settings, notice, run)


def search(
    *, max_drop: float | None = None, notice: Notice = print_notice, **flags: Setting
) -> Record:
    """Finds the smallest safe budget or longest safe context. "Undecided" is not an exception."""
    return _document("search", {"max_drop": max_drop, **flags}, notice)


def hunt(*, notice: Notice = print_notice, **flags: Setting) -> Record:
    """Finds families of probes that `full` passes and a cell fails. One found is no exception."""
    return _document("hunt", flags, notice)


def analyze(*, notice: Notice = print_notice, **flags: Setting) -> Record:
    """Measures persistence, the MLP cosine, attention maps or a policy's error, by layer."""
    return _document("analyze", flags, notice)


def memory(*, notice: Notice = print_notice, **flags: Setting) -> Record:
    """Works out the bytes of the weights and the cache from a model's config."""
    return _document("memory", flags, notice)
