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

from ._errors import Error
from ._layer import Declaration, Layer


class _BadResult(Exception):
    pass


def users_traceback(error: BaseException) -> str:
    """From the first frame that is not this package's."""
    frames = error.__traceback__
    here = Path(__file__).parent
    while frames and Path(frames.tb_frame.f_code.co_filename).parent == here:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _numbers(what: str, given: Any, shape: tuple[int, ...], axes: str) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _BadResult(f"the {what} do not make an array: {error}") from None
    if array.dtype.kind not in "fiub":
        found = array.dtype if isinstance(given, np.ndarray) else type(given).__name__
        raise _BadResult(f"the {what} must be an array of real numbers, not {found}")
    if array.shape != shape:
        raise _BadResult(f"the {what} have the shape {array.shape}, not {shape}, which is {axes}")
    return array


def _budgets(given: Any, heads: int, budget: int) -> list[int]:
    numbers = _numbers("budgets", given, (heads,), "[head]").tolist()
    if not all(number >= 1 and number % 1 == 0 for number in numbers):
        raise _BadResult(f"the budgets must be whole numbers from 1, not {numbers}")
    if sum(numbers) > heads * budget:
        raise _BadResult(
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


@dataclass
class LoadedPolicy:
    """What the extension module holds of a `py:` spec."""

    function: Callable[..., Any]
    parameters: dict[str, Any]
    needs: Declaration
    digest: str
    failures: list[BaseException]
    spec: str = ""
    _tested_layers: set[int] = field(default_factory=set)

    @property
    def defaults(self) -> dict[str, str]:
        return self.needs.defaults

    def call(self, arrays: dict[str, Any], *facts: Any) -> tuple[bytes, bytes, list[int]]:
        layer = Layer()
        layer.__dict__ = arrays
        index, layer.layers, seen, new, layer.scale, layer.window, seed = facts[:7]
        layer.index = index
        # When an entrywise function is called depends on how tokens are batched.
        if not self.needs.entrywise:
            layer.tokens_seen, layer.new, layer._seed = seen, new, seed
        budget = facts[7]
        if self.needs.budget:
            layer.budget, layer.sinks, layer.recent = facts[7:]
        heads, entries = layer.positions.shape
        if self.needs.queries:
            count, _, size = layer.queries.shape
            layer.queries = layer.queries.reshape(count, heads, -1, size).transpose(1, 2, 0, 3)

        try:
            if self.needs.entrywise and entries > 1 and index not in self._tested_layers:
                self._test_entrywise(layer)
                self._tested_layers.add(index)
            result = self.function(layer, **self.parameters)
            return self._checked(result, layer, (heads, entries), budget)
        except KeyboardInterrupt:
            raise
        except _BadResult as fault:
            cause = f"{self._place()}{fault}"
        # Even sys.exit(), which would end the run as if all were well.
        except BaseException as error:
            self.failures.append(error)
            cause = users_traceback(error)
        raise Error(f'policy "{self.spec}" failed in layer {index}, after {seen} tokens:\n{cause}')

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
            raise _BadResult(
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
                raise _BadResult("with head_budgets=True it must return (scores, budgets)")
            budgets = _budgets(result[1], shape[0], budget)
            result = result[0]
        elif isinstance(result, tuple):
            raise _BadResult("to return (scores, budgets), declare head_budgets=True")
        scores = _numbers("scores", result, shape, "[head, entry]").astype(np.float32, copy=False)
        # argmax stops at a NaN, and is the quickest way to look for one.
        if math.isnan(scores.item(scores.argmax())):
            head, entry = np.argwhere(np.isnan(scores))[0]
            count = np.isnan(scores).sum()
            raise _BadResult(f"{count} of the scores are NaN, first for head {head}, entry {entry}")
        if not self.needs.state:
            return scores.tobytes(), b"", budgets
        whole = (*shape, int(self.needs.state))
        state = _numbers("values of layer.state", layer.state, whole, "[head, entry, state]")
        return scores.tobytes(), state.astype(np.float32, copy=False).tobytes(), budgets

    def _place(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if code is None:
            return ""
        return f'  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}\n'
