"""A cache's number types, rounded as kernels/kv_format.cpp rounds them."""

from dataclasses import dataclass

import torch

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}

Stored = tuple[torch.Tensor, ...]
"""Each is [head, entry, ...]. An integer type has codes, and each group's minimum and step."""


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    group: int
    scale: float

    def encode(self, vectors: torch.Tensor) -> Stored:
        if self.name in DTYPES:
            return (vectors.to(DTYPES[self.name]),)
        if self.name in _FP8:
            most = torch.finfo(_FP8[self.name]).max
            # Saturating an infinity would hide a fault in the model.
            scaled = (vectors / self.scale).clamp(-most, most).where(vectors.isfinite(), torch.nan)
            return (scaled.to(_FP8[self.name]).view(torch.uint8),)
        last = 2**self.bits - 1
        groups = vectors.split(self.group, -1)
        lowest = torch.stack([group.amin(-1) for group in groups], -1)
        highest = torch.stack([group.amax(-1) for group in groups], -1)
        minimum = lowest.where(lowest.isfinite() & highest.isfinite(), torch.nan).half()
        step = ((highest - lowest) / last).half()
        size = vectors.shape[-1]
        places = (vectors - self._spread(minimum, size)) / self._spread(step, size)
        codes = places.nan_to_num(0, 0, 0).clamp(0, last).round().to(torch.uint8)
        if self.bits == 4:
            codes = torch.nn.functional.pad(codes, (0, size % 2))
            codes = codes[..., 0::2] | codes[..., 1::2] << 4
        return codes, minimum, step

    def decode(self, stored: Stored, size: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if self.name in DTYPES:
            return stored[0].to(dtype)
        if self.name in _FP8:
            return (stored[0].view(_FP8[self.name]).float() * self.scale).to(dtype)
        codes, minimum, step = stored
        if self.bits == 4:
            codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)[..., :size]
        return (self._spread(minimum, size) + codes * self._spread(step, size)).to(dtype)

    def _spread(self, by_group: torch.Tensor, size: int) -> torch.Tensor:
        return by_group.float().repeat_interleave(min(self.group, size), -1)[..., :size]
