"""From a `press:` spec to one of kvpress's presses, as a cell of a sweep."""

import hashlib
import importlib.metadata
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import kvpress

from .._errors import Error
from .._loading import Ask, digest_of, find_function, read_parameters
from .model import Model
from .press_reader import AddToken, Outcome, Replies, Step, read

Maker = Callable[[float, int], Any]
"""From the share that is removed, and the entries that are kept, to a press."""

# They wrap a press, but set its ratio themselves.
_WITHOUT_RATIO = (kvpress.DMSPress, kvpress.PerLayerCompressionPress)
_OWN_KEYS = ["name", "file", "fn"]


def _class_named(name: str) -> Any:
    presses = {
        key.lower(): kind
        for key, kind in vars(kvpress).items()
        if isinstance(kind, type) and issubclass(kind, kvpress.BasePress)
    }
    if found := presses.get(name.lower()) or presses.get(name.lower() + "press"):
        return found
    known = ", ".join(sorted(kind.__name__ for kind in presses.values()))
    raise Error(f"kvpress has no press named {name}; it has: {known}")


def _maker_of(kind: Any, ask: Ask, is_inner: bool = False) -> Maker:
    """A key that a wrapper lacks goes to the press inside it."""
    declared = inspect.signature(kind).parameters
    ratio_name = next((name for name in declared if name.endswith("compression_ratio")), None)
    inner_name = next((name for name in ("press", "base_press") if name in declared), None)
    if kind in _WITHOUT_RATIO or not (ratio_name or inner_name):
        raise Error(
            f"{kind.__name__} takes no ratio; make it in a function: press:file=FILE:fn=NAME"
        )
    given = (ratio_name, inner_name, "target_size")
    others = [one for name, one in declared.items() if name not in given and name[0] != "_"]
    keys = read_parameters(others, ask, _OWN_KEYS)
    # A dataclass fills in its own defaults, some of which it makes anew for each press.
    keys = {name: value for name, value in keys.items() if value is not declared[name].default}
    inner = None
    if inner_name:
        typed = None if is_inner else ask("press", "")
        if not typed:
            raise Error(f"{kind.__name__} wraps another press; name it, as in :press=SnapKVPress")
        own = {name.lower() for name in declared}
        inner = _maker_of(
            _class_named(typed.decode()),
            lambda key, text: None if key in own else ask(key, text),
            True,
        )

    def make(ratio: float, entries: int) -> Any:
        budget: dict[str, Any] = {ratio_name: ratio} if ratio_name else {}
        if "target_size" in declared:
            budget = {"target_size": entries}
        if inner and inner_name:
            budget[inner_name] = inner(0.0 if budget else ratio, entries)
        return kind(**keys, **budget)

    return make


def load(ask: Ask) -> "Cell":
    """The extension module calls this for every `press:` spec that it parses."""
    digest = importlib.metadata.version("kvpress")
    name, file = ask("name", ""), ask("file", "")
    if bool(name) == bool(file):
        raise Error("give one of name=SnapKVPress and file=mine.py:fn=make")
    if name:
        return Cell(_maker_of(_class_named(name.decode()), ask), digest)
    function, sources = find_function(ask, "make")
    declared = list(inspect.signature(function).parameters.values())[1:]
    takes_entries = any(one.name == "entries" for one in declared)
    keys = read_parameters([one for one in declared if one.name != "entries"], ask, _OWN_KEYS)

    def make(ratio: float, entries: int) -> Any:
        return function(ratio, **keys, **({"entries": entries} if takes_entries else {}))

    return Cell(make, digest + digest_of(sources, keys))


class Cell:
    def __init__(self, make: Maker, source: str) -> None:
        self._make = make
        self.digest = hashlib.sha256(source.encode()).hexdigest()
        trial = make(0.5, 256)
        if not isinstance(trial, kvpress.BasePress):
            raise Error(f"the function must return a press, and not {type(trial).__name__}")
        self.needs_question = isinstance(trial, kvpress.FinchPress)
        self.only_decodes = isinstance(trial, kvpress.DecodingPress)

    def run(
        self,
        model: Model,
        steps: list[Step],
        stop_ids: list[int],
        begin_reply: Callable[[], None],
        add_token: AddToken,
        tokens: int,
        budget: int,
        seed: int,
    ) -> Outcome:
        press = self._press_for(tokens, budget)
        return read(model, press, steps, Replies(stop_ids, begin_reply, add_token), seed).outcome

    def follow(
        self,
        model: Model,
        steps: list[Step],
        stop_ids: list[int],
        replies: list[list[int]],
        is_compared: bool,
        tokens: int,
        budget: int,
        seed: int,
    ) -> list[tuple[float, float, bool, bool]]:
        """For each token of the given replies, the parts of a TokenScore that grading needs."""
        given = Replies(stop_ids, given=replies)
        own = read(model, self._press_for(tokens, budget), steps, given, seed).predicted
        # Read in the same way, so that only the press makes a difference.
        full = read(model, None, steps, given, seed).predicted if is_compared else own
        return [
            (
                float(mine.logprobs[token]),
                float((theirs.logprobs.exp() * (theirs.logprobs - mine.logprobs)).sum()),
                mine.top == theirs.top,
                mine.is_as_full,
            )
            for token, mine, theirs in zip(itertools.chain(*replies), own, full, strict=True)
        ]

    def _press_for(self, tokens: int, budget: int) -> Any:
        # kvpress rounds down in floating point, where removing 0.8 of 100 entries would keep 19.
        return self._make(max(0.0, 1 - budget / tokens - 1e-9), budget)
