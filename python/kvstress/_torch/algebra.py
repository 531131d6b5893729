"""kernels/algebra.h in PyTorch."""

import functools
from collections.abc import Callable

import torch

from . import backend as device_io
from .backend import Backend, Rows

# In the orders of the engine's Operation and Reduction.
_OPERATIONS: tuple[Callable[[torch.Tensor, torch.Tensor], torch.Tensor], ...] = (
    torch.add,
    torch.sub,
    torch.mul,
    lambda x, y: (x / y).where(y != 0, 0),
    torch.maximum,
    torch.minimum,
    torch.hypot,
    lambda x, y: (x > y).float(),
)
_REDUCTIONS: tuple[Callable[..., torch.Tensor], ...] = (
    torch.sum,
    torch.amax,
    functools.partial(torch.linalg.vector_norm, ord=1),
    torch.linalg.vector_norm,
)
_FOLDS: dict[object, Callable[..., torch.Tensor]] = {
    torch.add: torch.sum,
    torch.maximum: torch.amax,
    torch.minimum: torch.amin,
}


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Metal has no doubles."""
    return tensor if tensor.is_mps else tensor.double()


class Algebra:
    def __init__(self, backend: Backend) -> None:
        self._view = backend.view

    def combine(self, x: Rows, operation: int, y: Rows, out: Rows) -> None:
        runs = self._view(x).unflatten(0, (y[1], -1))
        self._view(out).copy_(_OPERATIONS[operation](runs, self._view(y)[:, None]).flatten(0, 1))

    def fold(self, x: Rows, operation: int, out: Rows) -> None:
        runs = self._view(x).unflatten(0, (out[1], -1))
        self._view(out).copy_(_FOLDS[_OPERATIONS[operation]](runs, dim=1))

    def reduce(self, x: Rows, reduction: int, out: Rows) -> None:
        self._view(out).copy_(_REDUCTIONS[reduction](self._view(x), dim=1))

    def softmax(
        self,
        x: Rows,
        scale: float,
        soft_cap: float,
        positions: Rows,
        first_position: int,
        group: int,
        window: int,
    ) -> None:
        logits = self._view(x) * scale
        if soft_cap:
            logits = (logits / soft_cap).tanh() * soft_cap
        if not positions[1]:
            self._view(x).copy_(logits.softmax(1))
            return
        asking = first_position + torch.arange(x[1], device=logits.device) // group
        distances = asking[:, None].int() - self._view(positions).int()
        visible = (distances >= 0) & (distances < window)
        self._view(x).copy_(logits.where(visible, -torch.inf).softmax(1).where(visible, 0))

    def mark_top(self, x: Rows, limit: float, by_sum: bool, floor: float) -> None:
        # Upwards and stable, so that the later of two equals is the higher.
        ascending, columns = self._view(x).sort(dim=1, stable=True)
        numbers = ascending.flip(1)
        weights = widened(numbers if by_sum else torch.ones_like(numbers))
        taken = (weights.cumsum(1) - weights < limit) & (numbers > floor)
        self._view(x).copy_(torch.zeros_like(numbers).scatter(1, columns.flip(1), taken.float()))

    def moment_sums(self, x: Rows) -> list[float]:
        wide = widened(self._view(x))
        rows, columns = torch.tril_indices(x[2], x[2], device=wide.device)
        sums = torch.cat([wide.sum(0), (wide.T @ wide)[rows, columns]])
        return list(device_io.to_host(sums).tolist())
