"""A cache's number types, from their description in kernels/formats/block_format.h.

Each step is that of block_arithmetic.h, in its order, so both give the same bits.
"""

import enum
from dataclasses import dataclass

import torch
from torch.nn import functional

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# These are in the order of their C++ twins.
_FLOATS = (*DTYPES.values(), torch.float8_e4m3fn, torch.float8_e5m2)
Levels = enum.IntEnum("Levels", "FLOATS UNSIGNED SIGNED TABLE LLOYD_MAX", start=0)
Rule = enum.IntEnum(
    "Rule", "FIXED RANGE RANGE_WITH_ZERO PEAK SIGNED_PEAK REFITTED_PEAK LENGTH", start=0
)
Header = enum.IntEnum("Header", "NONE FP8 F16 F32 F16_PAIR COMPUTED_PAIR", start=0)
Rounding = enum.IntEnum("Rounding", "TO_EVEN HALF_UP HALF_OUTWARDS AWAY_FROM_ZERO", start=0)

Stored = tuple[torch.Tensor, ...]
"""Each is [head, entry, ...]: the codes, and then the parts of each block's header."""


def _narrowed(numbers: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """fp8 comes as bytes, since few operations take it."""
    if dtype.itemsize > 1:
        return numbers.to(dtype)
    most = torch.finfo(dtype).max
    # Saturating an infinity would hide a fault in the model.
    return (
        numbers.clamp(-most, most).where(numbers.isfinite(), torch.nan).to(dtype).view(torch.uint8)
    )


def _divided(numbers: torch.Tensor, divisor: float) -> torch.Tensor:
    """By a plain number, a GPU would multiply by the reciprocal."""
    return numbers / numbers.new_full((), divisor)


def _sum_in_order(terms: torch.Tensor) -> torch.Tensor:
    return sum(terms.split(1, -1))


def _packed(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Whole codes to a byte if they fit it evenly, and otherwise their bits."""
    if 8 % bits:
        places = torch.arange(bits, dtype=torch.uint8, device=codes.device)
        codes, bits = (codes[..., None] >> places & 1).flatten(-2), 1
    runs = functional.pad(codes, (0, -codes.shape[-1] % (8 // bits)))
    runs = runs.unflatten(-1, (runs.shape[-1] * bits // 8, 8 // bits))
    return (runs << torch.arange(0, 8, bits, device=codes.device)).sum(-1).to(torch.uint8)


def _unpacked(packed: torch.Tensor, bits: int, size: int) -> torch.Tensor:
    width = 1 if 8 % bits else bits
    places = torch.arange(0, 8, width, dtype=torch.uint8, device=packed.device)
    parts = (packed[..., None] >> places & (1 << width) - 1).flatten(-2)[
        ..., : size * bits // width
    ]
    if width == bits:
        return parts
    return (parts.unflatten(-1, (size, bits)) << places[:bits]).sum(-1)


@dataclass(frozen=True)
class Rotation:
    size: int = 1
    factor: float = 1
    inverse_factor: float = 1
    signs: tuple[float, ...] = ()
    interleaves: bool = False

    def __bool__(self) -> bool:
        return self.size > 1 or self.interleaves

    def rotate(self, vectors: torch.Tensor) -> torch.Tensor:
        if self.interleaves:
            vectors = torch.stack(vectors.chunk(2, -1), -1).flatten(-2)
        return self._transformed(self._signed(vectors), self.factor)

    def rotate_back(self, vectors: torch.Tensor) -> torch.Tensor:
        vectors = self._signed(self._transformed(vectors, self.inverse_factor))
        if self.interleaves:
            return torch.cat([vectors[..., 0::2], vectors[..., 1::2]], -1)
        return vectors

    def _signed(self, vectors: torch.Tensor) -> torch.Tensor:
        if not self.signs:
            return vectors
        return vectors * vectors.new_tensor(self.signs).repeat(vectors.shape[-1] // self.size)

    def _transformed(self, vectors: torch.Tensor, factor: float) -> torch.Tensor:
        if self.size == 1:
            return vectors
        for gap in (1 << turn for turn in range(self.size.bit_length() - 1)):
            low, high = vectors.unflatten(-1, (vectors.shape[-1] // (2 * gap), 2, gap)).unbind(-2)
            vectors = torch.stack([low + high, low - high], -2).flatten(-3)
        return vectors * factor


@dataclass(frozen=True)
class Format:
    """A VectorFormat with its BlockFormat. It knows vectors only after their rotation."""

    size: int
    bits: int
    floats: int
    levels: int = Levels.FLOATS
    table: tuple[float, ...] = ()
    block: int = 0
    rule: int = Rule.FIXED
    header: int = Header.NONE
    least_step: float = 0
    rounding: int = Rounding.TO_EVEN
    divides: bool = False
    reads_header: bool = False
    zero_code: int = 0
    scale: float = 1
    arithmetic: str = "f32"
    rotation: Rotation = Rotation()

    def encode(self, vectors: torch.Tensor) -> Stored:
        if self.rule == Rule.FIXED:
            scaled = vectors if self.scale == 1 else _divided(vectors, self.scale)
            return (_narrowed(scaled, _FLOATS[self.floats]),)
        blocks = self._blocks(self._rounded(vectors))
        step, origin, zero = self._find_grid(blocks)
        step = step.where(blocks.isfinite().all(-1, keepdim=True), torch.nan)
        header = self._header_of(step, origin, zero)
        if self.reads_header:
            step, origin = self._grid_in(header)
        if self.rule == Rule.LENGTH:
            step = step + 1e-8
        places = self._rounded(blocks - origin)
        places = places / step if self.divides else places * step.reciprocal().where(step != 0, 0)
        codes = self._round_places(self._rounded(places + zero))
        if self.rule == Rule.REFITTED_PEAK:
            levels = self._levels_of(codes)
            weighted = blocks * blocks * levels
            squares = _sum_in_order(weighted * levels)
            refitted = (_sum_in_order(weighted * blocks) / squares).where(squares > 0, 0)
            header = self._header_of(refitted.where(step.isfinite(), step), origin, zero)
        codes = codes.flatten(-2)[..., : self.size]
        return (codes if self.bits == 8 else _packed(codes, self.bits), *header)

    def decode(self, stored: Stored, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        codes, *header = stored
        if self.bits > 8:
            return codes.to(dtype)
        levels = self._levels_of(
            codes if self.bits == 8 else _unpacked(codes, self.bits, self.size)
        )
        if self.rule == Rule.FIXED:
            return (levels * self.scale).to(dtype)
        levels = self._blocks(levels)
        step, origin = self._grid_in(tuple(header))
        if self.rule == Rule.LENGTH:
            step = step / levels.norm(dim=-1, keepdim=True)
        numbers = self._rounded(self._rounded(levels * step) + origin)
        return numbers.flatten(-2)[..., : self.size].to(dtype)

    def _rounded(self, numbers: torch.Tensor) -> torch.Tensor:
        return numbers.to(DTYPES[self.arithmetic]).float()

    def _blocks(self, vectors: torch.Tensor) -> torch.Tensor:
        """A short last block repeats its last number, which leaves its range as it is."""
        block = min(self.block, self.size)
        if spare := -self.size % block:
            vectors = torch.cat([vectors, vectors[..., -1:].repeat_interleave(spare, -1)], -1)
        return vectors.unflatten(-1, (vectors.shape[-1] // block, block))

    def _levels_of(self, codes: torch.Tensor) -> torch.Tensor:
        if self.table:
            return torch.tensor(self.table, device=codes.device)[codes.long()]
        if self.levels == Levels.UNSIGNED:
            return codes.float()
        return codes.view(
            torch.int8 if self.levels == Levels.SIGNED else _FLOATS[self.floats]
        ).float()

    def _highest_level(self) -> float:
        if self.table:
            return self.table[-1]
        by_kind: dict[int, float] = {Levels.FLOATS: 448, Levels.SIGNED: 127}
        return by_kind.get(self.levels, (1 << self.bits) - 1)

    def _find_grid(self, blocks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each block's step, origin and zero."""
        none = torch.zeros_like(blocks[..., :1])
        top = self._highest_level()
        if self.rule == Rule.LENGTH:
            return blocks.norm(dim=-1, keepdim=True), none, none
        if self.rule in (Rule.RANGE, Rule.RANGE_WITH_ZERO):
            lowest, highest = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
            if self.rule == Rule.RANGE_WITH_ZERO:
                lowest, highest = lowest.clamp(max=0), highest.clamp(min=0)
            step = self._rounded(_divided(self._rounded(highest - lowest), top))
            step = step.clamp(min=self.least_step)
            if self.rule == Rule.RANGE:
                return step, lowest, none
            return step, none, (-lowest / step + 0.5).trunc().clamp(max=top).nan_to_num(0)
        peak = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True))
        if self.rule != Rule.PEAK:
            return _divided(peak, self.table[0] if self.table else -self.zero_code), none, none
        step = peak.abs() * (1 / top) if self.header == Header.FP8 else _divided(peak.abs(), top)
        return step.clamp(min=self.least_step), none, none

    def _header_of(self, step: torch.Tensor, origin: torch.Tensor, zero: torch.Tensor) -> Stored:
        if self.header == Header.FP8:
            return (
                _narrowed(step * step.new_full((), self.scale).reciprocal(), torch.float8_e4m3fn),
            )
        if self.rule == Rule.RANGE_WITH_ZERO:
            return (step.view(torch.int32) & ~15 | zero.int(),)
        is_half = self.header in (Header.F16, Header.F16_PAIR)
        dtype = torch.float16 if is_half else DTYPES[self.arithmetic]
        return (step.to(dtype), origin.to(dtype)) if self.rule == Rule.RANGE else (step.to(dtype),)

    def _grid_in(self, header: Stored) -> tuple[torch.Tensor, torch.Tensor]:
        if self.rule == Rule.RANGE:
            return header[0].float(), header[1].float()
        if self.rule == Rule.RANGE_WITH_ZERO:
            step = (header[0] & ~15).view(torch.float32)
            return step, -step * (header[0] & 15)
        step = header[0].view(torch.float8_e4m3fn) if self.header == Header.FP8 else header[0]
        step = step.float() * self.scale
        return step, -step * self.zero_code

    def _round_places(self, places: torch.Tensor) -> torch.Tensor:
        if self.levels == Levels.FLOATS:
            return _narrowed(places, _FLOATS[self.floats])
        places = places.nan_to_num(0).contiguous()
        if self.table:
            table = places.new_tensor(self.table)
            midpoints = (table[:-1] + table[1:]) / 2
            upper = torch.bucketize(places, midpoints, right=True)
            if self.rounding != Rounding.TO_EVEN:
                return upper.to(torch.uint8)
            # Such a table is a float's sign and magnitude, so evenness counts from its middle.
            is_odd = (upper % 2 == 1) == (upper >= len(table) // 2)
            return torch.bucketize(places, midpoints).where(is_odd, upper).to(torch.uint8)
        if self.rounding == Rounding.TO_EVEN:
            places = places.round()
        elif self.rounding == Rounding.HALF_UP:
            places = places + (self.zero_code + 0.5)
        else:
            half = 0.5 if self.rounding == Rounding.HALF_OUTWARDS else 0.5 - 2**-25
            places = places + places.sign() * half
        if self.levels == Levels.SIGNED:
            return places.clamp(-128, 127).to(torch.int8).view(torch.uint8)
        return places.clamp(0, self._highest_level()).to(torch.uint8)
