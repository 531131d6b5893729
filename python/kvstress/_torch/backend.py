"""kernels/backend.h in PyTorch's stock operations. Every tensor is made on a named device."""

import ctypes
import functools

import torch
from torch.nn import functional

from .._errors import Error
from .formats import DTYPES

Rows = tuple[int, int, int, int]
"""As in kernels/buffer.h: address, count, width and stride."""

# An address is a tensor's number above these bits, and a byte of it below them.
_OFFSET_BITS = 40
# In the order of the engine's Activation.
_ACTIVATIONS = (
    functional.silu,
    functional.relu,
    functional.gelu,
    functools.partial(functional.gelu, approximate="tanh"),
)


def host_view(rows: Rows) -> torch.Tensor:
    """Over the memory of the engine's CPU back end."""
    address, count, width, stride = rows
    memory = (ctypes.c_float * ((count - 1) * stride + width)).from_address(address)
    return torch.frombuffer(memory, dtype=torch.float32).as_strided((count, width), (stride, 1))


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    """All that the back end and its caches take off the device goes through here."""
    return tensor.cpu()


def as_bytes(tensor: torch.Tensor) -> bytes:
    return bytes(to_host(tensor).contiguous().flatten().view(torch.uint8).numpy().tobytes())


def rotated(heads: torch.Tensor, frequencies: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
    """Moves each vector of the last axis `by` positions. Component i pairs with i + pairs."""
    pairs = len(frequencies)
    angles = by[..., None].float() * frequencies
    cosines, sines = angles.cos(), angles.sin()
    x, y, rest = heads[..., :pairs], heads[..., pairs : 2 * pairs], heads[..., 2 * pairs :]
    return torch.cat([x * cosines - y * sines, y * cosines + x * sines, rest], -1)


def open_device(name: str) -> torch.device:
    device = torch.device(name)
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available())}
    if (device.index or 0) >= count[device.type]:
        raise Error(
            f"--device {name}: PyTorch {torch.__version__} finds {count[device.type]} such "
            "devices. --device cpu needs no GPU"
        )
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


class Backend:
    def __init__(self, device: str, rounds: bool, threads: int) -> None:
        self.device = open_device(device)
        self.rounds = rounds
        """Attention may multiply in the model's 16-bit type."""
        self._tensors: dict[int, torch.Tensor] = {}
        self._spare_numbers: list[int] = []
        torch.set_num_threads(threads)

    def kind(self) -> str:
        return str(self.device.type)

    def arithmetic(self) -> str:
        if self.device.type == "cpu":
            return "torch"
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "Metal"
        return f"torch on {name}, {'stored types' if self.rounds else 'f32'}"

    def free_bytes(self) -> int | None:
        if self.device.type == "cuda":
            return int(torch.cuda.mem_get_info(self.device)[0])
        if self.device.type == "mps":
            return int(torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
        return None

    def release_idle_memory(self) -> None:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).empty_cache()

    def keep(self, matrix: torch.Tensor) -> tuple[int, int, int]:
        """Gives the engine a copy that it may write to: its address, rows and width."""
        number = self._spare_numbers.pop() if self._spare_numbers else len(self._tensors) + 1
        self._tensors[number] = self.empty(*matrix.shape).copy_(matrix)
        return number << _OFFSET_BITS, matrix.shape[0], matrix.shape[1]

    def drop(self, address: int) -> None:
        del self._tensors[address >> _OFFSET_BITS]
        self._spare_numbers.append(address >> _OFFSET_BITS)

    def view(self, rows: Rows) -> torch.Tensor:
        address, count, width, stride = rows
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        return self._tensors[number].as_strided((count, width), (stride, 1), offset // 4)

    def empty(self, rows: int, width: int) -> torch.Tensor:
        return torch.empty(rows, width, dtype=torch.float32, device=self.device)

    def integers(self, values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)

    def floats(self, values: list[float]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def upload(self, numbers: bytearray, to: Rows) -> None:
        if numbers:
            self.view(to).copy_(torch.frombuffer(numbers, dtype=torch.float32).view(to[1:3]))

    def download(self, rows: Rows) -> bytes:
        return as_bytes(self.view(rows))

    def pack(self, numbers: bytearray, rows: int, number_type: str) -> torch.Tensor:
        return torch.frombuffer(numbers, dtype=DTYPES[number_type]).view(rows, -1).to(self.device)

    def pack_rows(self, rows: Rows) -> torch.Tensor:
        return self.view(rows).clone()

    def embed(self, table: torch.Tensor, ids: list[int], out: Rows, adds: bool) -> None:
        self._store(table[self.integers(ids)], out, adds)

    def gather(self, source: Rows, rows: list[int], to: Rows) -> None:
        self.view(to)[: len(rows)] = self.view(source)[self.integers(rows)]

    def linear(
        self, x: Rows, matrix: torch.Tensor, first_input: int, bias: Rows, out: Rows, adds: bool
    ) -> None:
        product = self.view(x) @ matrix[:, first_input : first_input + x[2]].float().T
        self._store(product + self.view(bias) if bias[1] else product, out, adds)

    def normalize(
        self, x: Rows, centres: bool, epsilon: float, scale: Rows, bias: Rows, out: Rows
    ) -> None:
        norm = functional.layer_norm if centres else functional.rms_norm
        runs = self.view(x).unflatten(1, (x[2] // scale[2], scale[2]))
        normed = norm(runs, (scale[2],), self.view(scale)[0], eps=epsilon)
        self._store((normed + self.view(bias) if bias[1] else normed).flatten(1), out)

    def activate(self, x: Rows, activation: int, gated: bool) -> None:
        first, *rest = self.view(x).chunk(2 if gated else 1, 1)
        first.copy_(_ACTIVATIONS[activation](first) * (rest[0] if gated else 1))

    def rotate(
        self, rows: Rows, size: int, frequencies: list[float], positions: list[int], factor: float
    ) -> None:
        heads = self.view(rows).unflatten(1, (-1, size))
        moved = rotated(heads, self.floats(frequencies), self.integers(positions)[:, None])
        moved[..., : 2 * len(frequencies)] *= factor
        heads.copy_(moved)

    def predict(
        self, rows: Rows, targets: list[int], barred: list[int], reference: Rows
    ) -> list[list[float]]:
        """For each row, the members of a Prediction."""
        logits = self.view(rows)
        logprobs = logits.log_softmax(1)
        allowed = logits.index_fill(1, self.integers(barred), -torch.inf) if barred else logits
        top = allowed.argmax(1, keepdim=True)
        divergence = torch.zeros_like(logprobs[:, :1])
        if reference[1]:
            expected = self.view(reference).log_softmax(1)
            divergence = (expected.exp() * (expected - logprobs)).sum(1, keepdim=True)
        of_targets = logprobs.gather(1, self.integers(targets)[:, None])
        finite = logits.isfinite().all(1, keepdim=True)
        columns = [top.float(), logprobs.gather(1, top), of_targets, divergence, finite.float()]
        return list(to_host(torch.cat(columns, 1)).tolist())

    def _store(self, values: torch.Tensor, out: Rows, adds: bool = False) -> None:
        (self.view(out).add_ if adds else self.view(out).copy_)(values)
