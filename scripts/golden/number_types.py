#!/usr/bin/env python3
"""Record how PyTorch rounds to the cache's floating-point types.

Writes tests/fixtures/kernels/number_types.json: for each type, rows of the f32's bits, the
narrow bits, and the bits of the f32 that they read back as.
"""

import json
from pathlib import Path

import torch

# With the limit at which kvstress saturates a type before it rounds.
TYPES = {
    "f16": (torch.float16, None),
    "bf16": (torch.bfloat16, None),
    "fp8_e4m3": (torch.float8_e4m3fn, 448),
    "fp8_e5m2": (torch.float8_e5m2, 57344),
}


def hard_cases(dtype: torch.dtype) -> torch.Tensor:
    """Midpoints between neighbouring numbers, and the f32 on either side of each."""
    if dtype.itemsize == 1:
        codes = torch.arange(126, dtype=torch.int8)
    else:
        codes = torch.cat([torch.tensor([0, 1, 1023, 1024]), torch.randint(31743, (110,))]).short()
    middle = (codes.view(dtype).double() + (codes + 1).view(dtype).double()).div(2).float()
    middle = middle[middle.isfinite()]
    values = torch.cat([middle, middle.nextafter(2 * middle), -middle.nextafter(middle / 2)])
    return torch.cat([values, torch.tensor([0.0, -0.0, 1e-30, 460, 65519, 65520, -1e30])])


def main() -> None:
    torch.manual_seed(0)
    golden = {}
    for name, (dtype, limit) in TYPES.items():
        values = hard_cases(dtype)
        narrow = (values.clamp(-limit, limit) if limit else values).to(dtype)
        codes = narrow.view(torch.uint8 if dtype.itemsize == 1 else torch.uint16)
        columns = (values.view(torch.uint32), codes, narrow.float().view(torch.uint32))
        golden[name] = list(zip(*(column.tolist() for column in columns), strict=True))
    path = Path(__file__).resolve().parents[2] / "tests/fixtures/kernels/number_types.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
