"""kernels/layer_cache.h in PyTorch.

Slots are in the order of positions. No tensor is changed once it is made, so a fork shares them
all, and an eviction frees what it drops.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from . import backend as device_io
from .algebra import widened
from .backend import Backend, Rows, as_bytes, rotated
from .formats import DTYPES, Format, Stored

# Attention weights are made this many at a time, so no T×T matrix ever is.
_MOST_WEIGHTS = 1 << 25
# As in kernels/selection.h.
_POSITION_BITS = 30
_RECENT_RANK = 1 << 62
_TIES_OLDER, _TIES_NEWER = 0, 1
_KEYS, _VALUES = 0, 1


@dataclass(frozen=True)
class Shape:
    heads: int
    group: int
    size: int
    scale: float
    window: int | None
    frequencies: list[float] | None
    product_type: str
    soft_cap: float
    sink_logits: list[float]


@dataclass(frozen=True)
class Spec:
    recent_queries: int
    attention_sums: bool
    reindex: bool
    moments_from: int | None
    keys: Format
    values: Format
    residual: int = 0
    """The tokens that wait unquantised, as in transformers' QuantizedCache."""

    def formats(self) -> tuple[Format, Format]:
        return self.keys, self.values


@dataclass(frozen=True)
class Heads:
    """Neighbouring KV heads that hold equally many entries. Tensors are [head, entry, ...]."""

    which: slice
    keys: Stored
    values: Stored
    positions: torch.Tensor
    sums: torch.Tensor | None
    shifts: torch.Tensor | None
    votes: torch.Tensor
    """A 16-bit counter for each open ballot."""

    def __len__(self) -> int:
        return int(self.positions.shape[1])

    def mapped(self, change: Callable[..., torch.Tensor], *others: "Heads") -> "Heads":
        """`change` gets each tensor, and the same one of the others."""

        def of(name: str) -> Any:
            parts = [getattr(one, name) for one in (self, *others)]
            if isinstance(parts[0], tuple):
                return tuple(change(*same) for same in zip(*parts, strict=True))
            return None if parts[0] is None else change(*parts)

        return Heads(self.which, *(of(field.name) for field in dataclasses.fields(self)[1:]))

    def single(self, head: int) -> "Heads":
        row = head - self.which.start
        one = self.mapped(lambda tensor: tensor[row : row + 1])
        return dataclasses.replace(one, which=slice(head, head + 1))


def _tie_order(positions: torch.Tensor, ties: int, seed: int) -> torch.Tensor:
    mask = (1 << _POSITION_BITS) - 1
    if ties in (_TIES_OLDER, _TIES_NEWER):
        return positions if ties == _TIES_OLDER else mask - positions
    order = positions
    for turn in range(4):
        order = (order + (seed >> 11 * turn & mask)) * 0x2C1B3C6D & mask
        order = order ^ order >> 15
    return order


class Cache:
    def __init__(self, backend: Backend, shape: Shape, spec: Spec) -> None:
        self._backend = backend
        self._shape = shape
        self._spec = spec
        self._seen = 0
        self._frequencies = backend.floats(shape.frequencies) if shape.frequencies else None
        self._sinks = backend.floats(shape.sink_logits).view(
            shape.heads, len(shape.sink_logits) // shape.heads, 1, 1
        )
        self._ballots: list[tuple[int, int, float]] = []
        self._evictions = backend.integers([0, 0])
        nothing = backend.empty(0, shape.size).expand(shape.heads, 0, -1)
        self._groups = [self._new_entries(slice(0, shape.heads), nothing, nothing)]
        self._exact: Stored = ()
        """The keys and the values in the residual, by position. They stand in for their slots'."""
        self._first_exact = 0
        self._queries = nothing[:, None].expand(-1, shape.group, 0, -1)
        """[head, query head, token, size]"""
        self._moment_sums: torch.Tensor | float = 0.0
        """Of the outer products of unrotated queries with a 1 before them."""

    def attend(self, qkv: Rows, out: Rows) -> None:
        shape = self._shape
        count = qkv[1]
        by_head = self._backend.view(qkv).unflatten(1, (-1, shape.size)).transpose(0, 1)
        queries, keys, values = by_head.split([shape.heads * shape.group, *[shape.heads] * 2])
        queries = queries.unflatten(0, (shape.heads, shape.group))
        outputs = self._backend.view(out).view(count, shape.heads, shape.group, shape.size)
        keys = self._spec.keys.rotation.rotate(keys)
        values = self._spec.values.rotation.rotate(values)
        if self._spec.residual:
            self._add_to_residual(keys, values)
        groups = []
        for old in self._groups:
            new = self._new_entries(old.which, keys[old.which], values[old.which])
            grown = old.mapped(lambda *parts: torch.cat(parts, 1), new)
            groups.append(
                self._attend(grown, queries[old.which], outputs.permute(1, 2, 0, 3)[old.which])
            )
        self._groups = groups
        self._note_queries(queries)
        self._seen += count

    def fork(self, spec: Spec) -> "Cache":
        fork = copy.copy(self)
        fork._spec = spec
        if spec.recent_queries < self._queries.shape[2]:
            fork._queries = self._last_queries(spec.recent_queries).clone()
        if spec.moments_from is None:
            fork._moment_sums = 0.0

        is_same = (spec.formats(), spec.residual) == (self._spec.formats(), self._spec.residual)
        if not is_same:
            fork._exact, fork._first_exact = (), self._seen

        def converted(heads: Heads, part: int) -> Stored:
            if is_same:
                return (heads.keys, heads.values)[part]
            wanted = spec.formats()[part]
            return wanted.encode(wanted.rotation.rotate(self._decoded(heads, part)))

        fork._groups = [
            dataclasses.replace(
                heads,
                keys=converted(heads, _KEYS),
                values=converted(heads, _VALUES),
                sums=heads.sums if spec.attention_sums else None,
                shifts=heads.shifts if spec.reindex else None,
            )
            for heads in self._groups
        ]
        return fork

    def unshare(self) -> None:
        self._groups = [heads.mapped(torch.clone) for heads in self._groups]
        self._queries = self._queries.clone()

    def evict(
        self,
        scores: Rows,
        keep: list[int],
        sinks: int,
        recent: int,
        ties: int,
        seed: int,
        first_visible: int,
    ) -> None:
        groups = self._groups
        if len(set(keep)) > 1:
            groups = [self._head(head) for head in range(self._shape.heads)]
        self._groups = []
        for heads in groups:
            positions = heads.positions.long()
            # Flipping bits makes integers order as the floats do. Adding zero makes -0 tie with 0.
            bits = (self._own_scores(scores, heads) + 0.0).view(torch.int32).long()
            ordered = torch.where(bits < 0, ~bits, bits + (1 << 31))
            ranks = (ordered << _POSITION_BITS) + _tie_order(positions, ties, seed)
            ranks = torch.where(positions >= self._seen - recent, _RECENT_RANK + positions, ranks)
            ranks = torch.where(positions < sinks, torch.iinfo(torch.int64).max - positions, ranks)
            ranks = torch.where(positions < first_visible, positions, ranks)
            self._groups.append(self._survivors(heads, ranks, keep[heads.which.start]))

    def evictions(self) -> tuple[int, int]:
        evicted, by_ties = device_io.to_host(self._evictions).tolist()
        return evicted, by_ties

    def open_ballots(self, ballots: list[tuple[int, int, float]], sources: list[int]) -> None:
        self._ballots = ballots
        # A new ballot's source is -1, which is then a column of zeros.
        columns = self._backend.integers(sources)
        self._groups = [
            dataclasses.replace(heads, votes=functional.pad(heads.votes, (0, 1))[..., columns])
            for heads in self._groups
        ]

    # Scores: [head, the most entries that one holds].

    def positions(self) -> torch.Tensor:
        return self._scores(lambda heads: heads.positions)

    def attention_sums(self) -> torch.Tensor:
        return self._scores(lambda heads: heads.sums)

    def votes(self, index: int) -> torch.Tensor:
        return self._scores(lambda heads: heads.votes[..., index].int() & 0xFFFF)

    def mean_recent_attention(self, queries: int) -> torch.Tensor:
        return self._tally(queries, lambda shares: shares) / min(queries, self._seen)

    def count_votes(self, queries: int, threshold: float) -> torch.Tensor:
        return self._tally(queries, lambda shares: shares >= threshold)

    def key_norms(self) -> torch.Tensor:
        return self._scores(lambda heads: self._keys(heads).norm(dim=2))

    def key_cosines_with_mean(self) -> torch.Tensor:
        def cosines(heads: Heads) -> torch.Tensor:
            directions = functional.normalize(self._keys(heads), dim=2)
            mean = functional.normalize(directions.sum(1, keepdim=True), dim=2)
            return (directions * mean).sum(2)

        return self._scores(cosines)

    def negated(self, scores: Rows) -> torch.Tensor:
        return -self._backend.view(scores)

    def mean_over_heads(self, scores: Rows) -> torch.Tensor:
        return self._backend.view(scores).mean(0).expand(self._shape.heads, -1)

    def pooled(self, scores: Rows, by_maximum: bool, width: int, recent: int) -> torch.Tensor:
        def pool(heads: Heads) -> torch.Tensor:
            own = self._own_scores(scores, heads)
            takes_part = heads.positions < self._seen - recent
            padded = functional.pad(own.where(takes_part, 0), (width // 2, width // 2))
            runs = padded.unfold(1, width, 1)[:, : len(heads)]
            return (runs.amax(2) if by_maximum else runs.sum(2) / width).where(takes_part, own)

        return self._scores(pool)

    # For scores that are written in the operations of algebra.py.

    def read(
        self, head: int, values: bool, unrotated: bool, places: list[tuple[int, int]]
    ) -> torch.Tensor:
        heads = self._head(head).mapped(
            lambda tensor: torch.cat([tensor[:, begin:end] for begin, end in places], 1)
        )
        if values:
            return self._decoded(heads, _VALUES)[0]
        if unrotated:
            return self._moved(self._decoded(heads, _KEYS), -heads.positions)[0]
        return self._keys(heads)[0]

    def read_queries(self, head: int, first: int, count: int) -> torch.Tensor:
        return self._last_queries(self._seen - first)[head, :, :count].transpose(0, 1).flatten(0, 1)

    def recent_attention(self, head: int, first: int, count: int) -> torch.Tensor:
        heads = self._head(head)
        queries = self._stored_queries(heads, first, count)
        parts = [weights for _, weights in self._weights(heads, queries, first)]
        return torch.cat(parts, 2)[0].transpose(0, 1).flatten(0, 1)

    # What goes to the host.

    def held_positions(self, head: int) -> bytes:
        return as_bytes(self._head(head).positions)

    def count_within(self, head: int, spans: list[tuple[int, int]]) -> list[int]:
        bounds = self._backend.integers([span[side] for side in (0, 1) for span in spans])
        bounds = bounds.view(2, -1, 1)
        before = (self._head(head).positions < bounds).sum(2)
        return list(device_io.to_host(before[1] - before[0]).tolist())

    def recent_queries(self, count: int) -> bytes:
        return as_bytes(self._last_queries(count).permute(2, 0, 1, 3))

    def query_moments(self, query_head: int) -> bytes:
        """The mean, and then the rows of the covariance."""
        if isinstance(self._moment_sums, float):
            return bytes(4 * self._shape.size * (self._shape.size + 1))
        sums = self._moment_sums[query_head]
        means = sums / sums[0, 0]
        mean = means[0, 1:]
        return as_bytes(torch.cat([mean[None], means[1:, 1:] - mean.outer(mean)]).float())

    def _new_entries(self, which: slice, keys: torch.Tensor, values: torch.Tensor) -> Heads:
        heads, count, _ = keys.shape
        spec = self._spec
        positions = torch.arange(self._seen, self._seen + count, device=keys.device).int()
        return Heads(
            which,
            spec.keys.encode(keys),
            spec.values.encode(values),
            positions.expand(heads, count),
            keys.new_zeros(heads, count) if spec.attention_sums else None,
            positions.new_zeros(heads, count) if spec.reindex else None,
            keys.new_zeros(heads, count, len(self._ballots), dtype=torch.int16),
        )

    def _add_to_residual(self, *parts: torch.Tensor) -> None:
        spec = self._spec
        if self._seen - self._first_exact == spec.residual:
            self._groups = [
                dataclasses.replace(
                    heads,
                    keys=spec.keys.encode(self._as_stored(heads, _KEYS)),
                    values=spec.values.encode(self._as_stored(heads, _VALUES)),
                )
                for heads in self._groups
            ]
            self._exact, self._first_exact = (), self._seen
        new = [part.to(DTYPES[spec.keys.arithmetic]) for part in parts]
        earlier = self._exact or [part[:, :0] for part in new]
        self._exact = tuple(torch.cat(both, 1) for both in zip(earlier, new, strict=True))

    def _attend(self, heads: Heads, queries: torch.Tensor, out: torch.Tensor) -> Heads:
        """Writes the newest tokens' outputs, and gives the heads with their attention counted."""
        shape = self._shape
        end = self._seen + queries.shape[2]
        voting = [
            at
            for at, (first, stop, _) in enumerate(self._ballots)
            if first < end and stop > self._seen
        ]
        if heads.sums is None and not (voting or shape.soft_cap or shape.sink_logits):
            self._fused_attention(heads, queries, out)
            return heads
        values = self._decoded(heads, _VALUES)
        sums, votes = heads.sums, heads.votes.clone() if voting else heads.votes
        for first, weights in self._weights(heads, queries, self._seen):
            row, count = first - self._seen, weights.shape[2]
            out[:, :, row : row + count] = (weights.flatten(1, 2) @ values).unflatten(
                1, (-1, count)
            )
            shares = weights.mean(1)
            if sums is not None:
                sums = sums + shares.sum(1)
            for index in voting:
                begin, stop, threshold = self._ballots[index]
                own = shares[:, max(0, begin - first) : max(0, stop - first)]
                votes[..., index] += (own >= threshold).sum(1).short()
        return dataclasses.replace(heads, sums=sums, votes=votes)

    def _fused_attention(self, heads: Heads, queries: torch.Tensor, out: torch.Tensor) -> None:
        dtype = DTYPES[self._shape.product_type] if self._backend.rounds else torch.float32
        keys, values = self._keys(heads, dtype), self._decoded(heads, _VALUES, dtype)
        for first, part in self._in_parts(heads, queries, self._seen):
            row, count = first - self._seen, part.shape[2]
            # A group's queries are rows of one matrix, so that no key is repeated.
            mask = self._visible(heads, first, count).repeat(1, part.shape[1], 1)
            found = functional.scaled_dot_product_attention(
                part.flatten(1, 2).to(dtype)[None],
                keys[None],
                values[None],
                mask[None],
                scale=self._shape.scale,
            )
            out[:, :, row : row + count] = found[0].unflatten(1, (-1, count))

    def _in_parts(
        self, heads: Heads, queries: torch.Tensor, first: int
    ) -> Iterator[tuple[int, torch.Tensor]]:
        step = max(1, _MOST_WEIGHTS // (queries.shape[0] * queries.shape[1] * max(1, len(heads))))
        for row in range(0, queries.shape[2], step):
            yield first + row, queries[:, :, row : row + step]

    def _distances(self, heads: Heads, first: int, count: int) -> torch.Tensor:
        """[head, token, entry]"""
        asking = torch.arange(first, first + count, dtype=torch.int32, device=self._backend.device)
        return asking[:, None] - heads.positions[:, None]

    def _visible(self, heads: Heads, first: int, count: int) -> torch.Tensor:
        distances = self._distances(heads, first, count)
        window = self._shape.window
        return (distances >= 0) & (distances < window) if window else distances >= 0

    def _weights(
        self, heads: Heads, queries: torch.Tensor, first: int
    ) -> Iterator[tuple[int, torch.Tensor]]:
        """Attention as [head, query head, token, entry], with the first token's position."""
        shape = self._shape
        keys = self._keys(heads).transpose(1, 2)
        for position, part in self._in_parts(heads, queries, first):
            count = part.shape[2]
            logits = (part.flatten(1, 2) * shape.scale @ keys).unflatten(1, (-1, count))
            if shape.soft_cap:
                logits = (logits / shape.soft_cap).tanh() * shape.soft_cap
            visible = self._visible(heads, position, count)[:, None]
            logits = logits.where(visible, -torch.inf)
            if shape.sink_logits:
                logits = torch.cat([logits, self._sinks[heads.which].expand(-1, -1, count, 1)], 3)
            # A stored query may be older than every entry that is left.
            yield position, logits.softmax(3)[..., : len(heads)].where(visible, 0)

    def _note_queries(self, queries: torch.Tensor) -> None:
        spec = self._spec
        if spec.recent_queries:
            kept = self._last_queries(max(0, spec.recent_queries - queries.shape[2]))
            self._queries = torch.cat([kept, queries[:, :, -spec.recent_queries :]], 2)
        end = self._seen + queries.shape[2]
        if spec.moments_from is None or spec.moments_from >= end:
            return
        first = max(self._seen, spec.moments_from)
        positions = torch.arange(first, end, device=queries.device)
        plain = self._moved(queries[:, :, first - self._seen :].flatten(0, 1), -positions)
        # A query's mean can be far larger than its spread.
        wide = functional.pad(widened(plain), (1, 0), value=1)
        self._moment_sums = self._moment_sums + wide.transpose(1, 2) @ wide

    def _last_queries(self, count: int) -> torch.Tensor:
        return self._queries[:, :, max(0, self._queries.shape[2] - count) :]

    def _stored_queries(self, heads: Heads, first: int, count: int) -> torch.Tensor:
        queries = self._last_queries(self._seen - first)[heads.which, :, :count]
        if heads.shifts is None:
            return queries
        # Each goes to the place of the newest entry that is not after it.
        distances = self._distances(heads, first, count)
        places = (heads.positions + heads.shifts)[:, None].where(distances >= 0, -1).amax(2)
        asking = torch.arange(first, first + count, device=queries.device)
        return self._moved(queries, (places - asking).where(places >= 0, 0)[:, None])

    def _tally(self, count: int, worth: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        first = max(0, self._seen - count)

        def total(heads: Heads) -> torch.Tensor:
            queries = self._stored_queries(heads, first, self._seen - first)
            parts = self._weights(heads, queries, first)
            return sum(worth(weights.mean(1)).sum(1) for _, weights in parts)

        return self._scores(total)

    def _survivors(self, heads: Heads, ranks: torch.Tensor, keep: int) -> Heads:
        ranks, slots = ranks.sort(dim=1, descending=True)
        scores = ranks >> _POSITION_BITS
        is_visible = scores[:, keep:] != 0
        is_tie = is_visible & (ranks[:, keep:] < _RECENT_RANK)
        is_tie = is_tie & (scores[:, keep:] == (scores[:, keep - 1 : keep] if keep else -1))
        self._evictions = self._evictions + torch.stack([is_visible.sum(), is_tie.sum()])
        slots = slots[:, :keep].sort(dim=1).values
        rows = torch.arange(len(slots), device=slots.device)[:, None]
        kept = heads.mapped(lambda tensor: tensor[rows, slots])
        if kept.shifts is None or keep == len(heads):
            return kept
        places = torch.arange(self._seen - keep, self._seen, device=slots.device).int()
        return dataclasses.replace(kept, shifts=places - kept.positions)

    def _head(self, head: int) -> Heads:
        return next(heads for heads in self._groups if head < heads.which.stop).single(head)

    def _as_stored(
        self, heads: Heads, part: int, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        vectors = self._spec.formats()[part].decode((heads.keys, heads.values)[part], dtype)
        if not self._exact:
            return vectors
        rows = (heads.positions - self._first_exact).long()[..., None].expand_as(vectors)
        exact = self._exact[part][heads.which].gather(1, rows.clamp(min=0))
        return vectors.where(rows < 0, exact.to(dtype))

    def _decoded(self, heads: Heads, part: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """In the model's own basis."""
        rotation = self._spec.formats()[part].rotation
        if not rotation:
            return self._as_stored(heads, part, dtype)
        return rotation.rotate_back(self._as_stored(heads, part)).to(dtype)

    def _moved(self, vectors: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
        return vectors if self._frequencies is None else rotated(vectors, self._frequencies, by)

    def _keys(self, heads: Heads, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """As attention reads them."""
        if heads.shifts is None:
            return self._decoded(heads, _KEYS, dtype)
        return self._moved(self._decoded(heads, _KEYS), heads.shifts).to(dtype)

    def _own_scores(self, scores: Rows, heads: Heads) -> torch.Tensor:
        return self._backend.view(scores)[heads.which, : len(heads)]

    def _scores(self, score: Callable[[Heads], torch.Tensor]) -> torch.Tensor:
        most = max(map(len, self._groups))
        return torch.cat(
            [functional.pad(score(heads).float(), (0, most - len(heads))) for heads in self._groups]
        )
