"""Calls a policy's function for the engine, and checks what it returns."""

import inspect
import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _kinds
from ._declaring import Declaration
from ._errors import Error
from ._layer import Layer
from ._results import BadResult, numbers_in, scores_in


def users_traceback(error: BaseException) -> str:
    """From the first frame that is not this package's."""
    frames = error.__traceback__
    here = Path(__file__).parent
    while frames and Path(frames.tb_frame.f_code.co_filename).parent == here:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _budgets(given: Any, heads: int, budget: int) -> list[int]:
    numbers = numbers_in("budgets", given, (heads,), "[head]").tolist()
    if not all(number >= 1 and number % 1 == 0 for number in numbers):
        raise BadResult(f"the budgets must be whole numbers from 1, not {numbers}")
    if sum(numbers) > heads * budget:
        raise BadResult(
            f"the budgets add up to {sum(numbers)}, but {heads} heads at layer.budget = {budget} "
            f"may keep {heads * budget}"
        )
    return [int(number) for number in numbers]


def _regrouped(layer: Layer, chosen: NDArray[np.intp]) -> Layer:
    other = Layer()
    for name, value in vars(layer).items():
        setattr(other, name, value.take(chosen, 1) if isinstance(value, np.ndarray) else value)
    return other


def _differences(one: NDArray[np.float32], other: NDArray[np.float32]) -> NDArray[np.intp]:
    """Beyond rounding, which may follow an entry's place in a matrix product, even in 16 bits."""
    ordinary = np.abs(one[np.isfinite(one)])
    slack = 0.02 * float(np.median(ordinary)) if ordinary.size else 0.0
    return np.argwhere(~np.isclose(one, other, rtol=0.01, atol=slack))


def _place_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return ""
    return f'  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}\n'


@dataclass
class LoadedPolicy:
    """What the extension module holds of a `py:` spec."""

    function: Callable[..., Any]
    parameters: dict[str, Any]
    helper: Callable[..., Any] | None
    """Its rewrite, summarise or decode."""
    helper_parameters: dict[str, Any]
    needs: Declaration
    digest: str
    failures: list[BaseException]
    spec: str = ""
    _tested_layers: set[int] = field(default_factory=set)
    _summary_widths: dict[int, int] = field(default_factory=dict)

    @property
    def defaults(self) -> dict[str, str]:
        return self.needs.defaults

    def call(self, step: str | None, arrays: dict[str, Any], *facts: Any) -> tuple[Any, ...]:
        """`step` names a function of _kinds.py. Without one, it scores entries."""
        layer = Layer()
        layer.__dict__ = arrays
        index, layer.layers, seen, new, layer.scale, layer.window, seed, budget = facts[:8]
        layer.index = index
        if "queries" in arrays:
            heads = len(arrays["summaries" if step == "select" else "positions"])
            count, _, size = layer.queries.shape
            layer.queries = layer.queries.reshape(count, heads, -1, size).transpose(1, 2, 0, 3)
        if step:
            layer.tokens_seen, layer._seed, layer._step = seen, seed, step
            if step == "encode":
                layer.share = facts[10]
        # When an entrywise function is called depends on how tokens are batched.
        elif not self.needs.entrywise:
            layer.tokens_seen, layer.new, layer._seed = seen, new, seed
            if self.needs.budget:
                layer.budget, layer.sinks, layer.recent = facts[7:10]
        try:
            return getattr(_kinds, step)(self, layer) if step else self._score(layer, budget)
        except BaseException as error:
            raise self._failure(error, f"in layer {index}, after {seen} tokens") from None

    def summary_width(self, head_dim: int) -> int:
        if head_dim not in self._summary_widths:
            try:
                self._summary_widths[head_dim] = _kinds.summary_width(self, head_dim)
            except BaseException as error:
                raise self._failure(error, "on a trial page, before the first layer") from None
        return self._summary_widths[head_dim]

    def call_helper(self, *given: Any) -> Any:
        assert self.helper
        return self.helper(*given, **self.helper_parameters)

    def _failure(self, error: BaseException, when: str) -> BaseException:
        if isinstance(error, KeyboardInterrupt):
            return error
        if isinstance(error, BadResult):
            cause = f"{_place_of(error.function or self.function)}{error}"
        else:  # Even sys.exit(), which would end the run as if all were well.
            self.failures.append(error)
            cause = users_traceback(error)
        return Error(f'policy "{self.spec}" failed {when}:\n{cause}')

    def _score(self, layer: Layer, budget: int) -> tuple[bytes, bytes, list[int]]:
        heads, entries = layer.positions.shape
        if self.needs.entrywise and entries > 1 and layer.index not in self._tested_layers:
            self._test_entrywise(layer)
            self._tested_layers.add(layer.index)
        result = self.function(layer, **self.parameters)
        return self._checked(result, layer, (heads, entries), budget)

    def _test_entrywise(self, layer: Layer) -> None:
        """A broken promise would silently run another method. So entries get other company."""

        def scores_of(chosen: NDArray[np.intp]) -> NDArray[np.float32]:
            group, shape = _regrouped(layer, chosen), (len(layer.positions), len(chosen))
            scores, _, _ = self._checked(self.function(group, **self.parameters), group, shape, 0)
            return np.frombuffer(scores, np.float32).reshape(shape)

        every = np.arange(layer.positions.shape[1])
        # The newest third, backwards and repeated.
        chosen = every[::-1][every % math.ceil(len(every) / 3)]
        among_all, regrouped = scores_of(every)[:, chosen], scores_of(chosen)
        if len(places := _differences(among_all, regrouped)):
            head, place = places[0]
            raise BadResult(
                f"it declares entrywise=True, but head {head} scores position "
                f"{layer.positions[head, chosen[place]]} as {among_all[head, place]:.6g}, and "
                f"as {regrouped[head, place]:.6g} among\nother entries. Remove entrywise=True, or "
                "use nothing of an entry's neighbours or its index"
            )

    def _checked(
        self, result: Any, layer: Layer, shape: tuple[int, int], budget: int
    ) -> tuple[bytes, bytes, list[int]]:
        budgets = []
        if self.needs.head_budgets:
            if not isinstance(result, tuple) or len(result) != 2:
                raise BadResult("with head_budgets=True it must return (scores, budgets)")
            budgets = _budgets(result[1], shape[0], budget)
            result = result[0]
        elif isinstance(result, tuple):
            raise BadResult("to return (scores, budgets), declare head_budgets=True")
        scores = scores_in(result, shape, "[head, entry]")
        if not self.needs.state:
            return scores.tobytes(), b"", budgets
        whole = (*shape, int(self.needs.state))
        state = numbers_in("values of layer.state", layer.state, whole, "[head, entry, state]")
        return scores.tobytes(), state.astype(np.float32, copy=False).tobytes(), budgets
