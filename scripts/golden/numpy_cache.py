"""The policies that kvpress lacks, and the number types, as plain NumPy from their definitions.

A Layer stands in for attention in a transformers model, a token at a time and in f64.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

Array = Any
FLOATS = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}


@dataclass
class Rule:
    """A policy with all its defaults written out."""

    name: str
    keys: dict[str, str]
    facts: dict[str, Any]
    sinks: int
    recent: int
    drop: int

    def number(self, key: str, default: float) -> Any:
        return type(default)(self.keys.get(key, default))


def half(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float32)


def integers(x: Array, bits: int, group: int) -> Array:
    """What x reads back as, in groups along its last axis."""
    parts = []
    for part in np.split(x, range(group, x.shape[-1], group), -1):
        low, high = part.min(-1, keepdims=True), part.max(-1, keepdims=True)
        low, step = half(low), half((high - low) / np.float32(2**bits - 1))
        codes = np.divide(part - low, step, out=np.zeros_like(part), where=step > 0)
        parts.append(low + np.rint(codes.clip(0, 2**bits - 1)) * step)
    return np.concatenate(parts, -1)


def stored(rule: Rule, keys: Array, values: Array) -> tuple[Array, Array]:
    """One head's [entry, channel] keys and values, as its number type holds them."""
    kv = rule.keys.get("kv", "f32")
    if kv.startswith("kivi"):
        bits, group, residual = (
            int(kv[4]),
            rule.number("kv-group", 32),
            rule.number("kv-residual", 128),
        )
        keys, values = half(keys), half(values)
        if coded := len(keys) - len(keys) % residual:
            keys[:coded] = integers(keys[:coded].T, bits, group).T
        values[:-residual] = integers(values[:-residual], bits, group)
    elif kv.startswith("int"):
        keys, values = (
            integers(x, int(kv[3]), rule.number("kv-group", 64)) for x in (keys, values)
        )
    elif kv in FLOATS:
        scale, most = rule.number("kv-scale", 1.0), torch.finfo(FLOATS[kv]).max
        scaled = torch.tensor(np.stack([keys, values]) / scale).clamp(-most, most)
        keys, values = scaled.to(FLOATS[kv]).float().numpy() * scale
    return keys, values


def softmax(logits: Array, visible: Array) -> Array:
    """All zeros for a query that sees nothing."""
    weights = np.exp(logits - logits.max(-1, keepdims=True)) * visible
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def best_first(scores: Array, ties: str = "older") -> Array:
    """Indices by falling score. `ties` says which of two equal ones comes last."""
    if ties == "newer":
        return np.argsort(-scores.astype(float), kind="stable")
    return np.argsort(scores, kind="stable")[::-1]


def layer_budgets(rule: Rule, budget: int, tokens: int, layers: int) -> list[int]:
    if rule.name == "pyramidkv" and budget > rule.recent:
        shaped = budget - rule.recent
        high = min(2 * shaped - shaped / rule.number("beta", 20.0), tokens - rule.recent)
        shares = rule.recent + np.linspace(high, 2 * shaped - high, layers)
    else:
        reach = rule.number("slope", 0.0) * min(budget, tokens - budget)
        shares = budget + reach * np.linspace(-1, 1, layers)
    return [int(share) for share in np.diff(np.floor(shares.cumsum() + 1e-9), prepend=0)]


@dataclass
class Layer:
    rule: Rule
    budget: int
    streams: bool
    is_rounded: bool
    w_q: Array  # [KV head, query head of its group, channel, input]
    w_o: Array  # The same, by output.
    scale: float = 1
    window: int | None = None
    # By position. Nothing is removed from these; `held` says what each head can still see.
    tokens: list[int] = field(default_factory=list)
    unrotated: list[Array] = field(default_factory=list)
    queries: list[Array] = field(default_factory=list)
    keys: list[Array] = field(default_factory=list)
    values: list[Array] = field(default_factory=list)
    held: dict[int, list[int]] = field(default_factory=dict)
    # [KV head][query]: what it gave to each position when it attended, averaged over its group.
    given: dict[int, list[dict[int, float]]] = field(default_factory=dict)
    keeps_hidden: bool = False
    evicted: int = 0
    evicted_by_ties: int = 0

    def is_hidden(self, positions: Array) -> Array:
        """From the next query."""
        return len(self.keys) - np.array(positions) >= (self.window or np.inf)

    def kept(self) -> list[list[int]]:
        return [[p for p in held if not self.is_hidden(p)] for held in self.held.values()]

    def expire(self, head: int) -> None:
        hidden = int(self.is_hidden(self.held[head]).sum())
        if self.is_rounded and "kivi" in self.rule.keys.get("kv", ""):
            hidden -= hidden % self.rule.number("kv-residual", 128)
        del self.held[head][:hidden]

    def entries(self, head: int) -> tuple[Array, Array]:
        keys, values = (np.stack(x)[self.held[head], head] for x in (self.keys, self.values))
        return stored(self.rule, keys, values) if self.is_rounded else (keys, values)

    def visible(self, head: int, count: int) -> Array:
        """[each of the last `count` queries, held entry]"""
        ages = np.arange(len(self.keys))[-count:, None] - self.held[head]
        return (ages >= 0) & (ages < (self.window or np.inf))

    def attention(self, head: int, count: int, among: Array = True) -> Array:
        """[query head, each of the last `count` queries, held entry]"""
        queries = np.stack(self.queries[-count:], 2)[head].astype(np.float64)
        logits = self.scale * queries @ self.entries(head)[0].T
        return softmax(logits, self.visible(head, count) & among)

    def step(self, query: Array, key: Array, value: Array) -> Array:
        self.queries.append(query.reshape(len(key), -1, key.shape[-1]))
        self.keys.append(key)
        self.values.append(value)
        outputs = []
        for head in range(len(key)):
            self.held.setdefault(head, []).append(len(self.keys) - 1)
            attention = self.attention(head, 1)[:, 0]
            outputs.append(attention @ self.entries(head)[1])
            shares = dict(zip(self.held[head], attention.mean(0), strict=True))
            self.given.setdefault(head, []).append(shares)
            if not self.streams or self.budget + 1 >= (self.window or np.inf):
                if not self.keeps_hidden:
                    self.expire(head)
            elif len(self.held[head]) > self.budget:
                protected = min(self.budget, self.rule.sinks + self.rule.recent)
                self.cut(head, self.scores(head), max(self.budget + 1 - self.rule.drop, protected))
        return np.concatenate(outputs)

    def protect(self, head: int, scores: Array) -> Array:
        positions = np.array(self.held[head])
        is_recent = positions >= len(self.keys) - self.rule.recent
        scores = np.where((positions < self.rule.sinks) | is_recent, np.inf, scores)
        return np.where(self.is_hidden(positions), -np.inf, scores)

    def cut(self, head: int, scores: Array, keep: int) -> None:
        scores = self.protect(head, scores)
        if self.rule.keys.get("trim") == "on" and keep < len(scores):
            keep = min(keep, int(np.count_nonzero(scores > 0)))
        # Of the protected, the oldest sinks stay first and then the newest tokens.
        positions = np.array(self.held[head])
        claims = np.where(positions < self.rule.sinks, 2e9 - positions, 1e9 + positions)
        order = best_first(
            np.where(scores == np.inf, claims, scores), self.rule.keys.get("ties", "older")
        )
        gone, stay = scores[order[keep:]], scores[order[:keep]]
        self.evicted += int((gone > -np.inf).sum())
        self.evicted_by_ties += int(np.isin(gone[np.isfinite(gone)], stay).sum())
        self.held[head] = sorted(positions[order[:keep]].tolist())

    def scores(self, head: int) -> Array:
        rule, positions = self.rule, np.array(self.held[head])
        history = rule.number("history", 400)
        match rule.name:
            case "scissorhands":
                return self.scissorhands(head, history)
            case "nucleus":
                votes = np.zeros(len(positions))
                for row in self.attention(head, history).mean(0):
                    order = best_first(row)
                    size = np.searchsorted(row[order].cumsum(), rule.number("p", 0.9)) + 1
                    votes[order[:size]] += row.any()
                return votes
            case "value-norm":
                norms = np.linalg.norm(self.entries(head)[1] @ self.w_o[head], axis=-1)
                return (self.attention(head, history).mean(1) * norms).mean(0)
            case "weight-similarity":
                keys = np.stack(self.unrotated)[positions, head]
                return np.linalg.norm(keys @ self.w_q[head], axis=-1).mean(0)
            case "frequency":
                return self.frequency(np.array(self.tokens)[positions])
            case "needle-oracle":
                spans = rule.facts["answers" if rule.keys.get("span") == "answer" else "needles"]
                marked = [p for begin, end in spans for p in range(begin, end)]
                return positions + len(self.keys) * np.isin(positions, marked)
            case "h2o":  # Only before a first cut, when the sums can still be recomputed.
                return self.attention(head, len(self.keys)).mean(0).sum(0)
            case "snapkv" | "pyramidkv":
                return self.snapkv(head)
        raise ValueError(rule.name)

    def scissorhands(self, head: int, history: int) -> Array:
        rows, held = self.attention(head, history).mean(0), len(self.held[head])
        threshold = self.rule.keys.get("threshold", "seen")
        if threshold == "topk":
            votes = np.zeros(rows.shape, bool)
            for vote, row in zip(votes, rows, strict=True):
                vote[best_first(row)[: self.rule.number("k", max(1, held // 10))]] = True
            votes &= self.visible(head, history)
        else:
            if self.rule.keys.get("votes", "online") == "online":
                past = self.given[head][-history:]
                rows = np.array([[shares.get(p, 0) for p in self.held[head]] for shares in past])
            votes = rows >= 1 / (held if threshold == "held" else len(self.keys))
        if self.rule.keys.get("count") != "low":
            return votes.sum(0)
        came_later = np.arange(len(self.keys))[-history:, None] >= self.held[head]
        return -(came_later & ~votes).sum(0)

    def frequency(self, ids: Array) -> Array:
        counts = np.array(self.rule.facts["filler_counts"])
        is_special = np.isin(ids, self.rule.facts["special_ids"])
        if self.rule.keys.get("source") == "id":
            count = -np.where(is_special, len(counts), ids)
        else:
            count = np.where(is_special, 0, counts[ids])
        return count if self.rule.keys.get("keep") == "common" else -count

    def snapkv(self, head: int) -> Array:
        scores = self.attention(head, self.rule.recent).mean((0, 1))
        older = np.array(self.held[head]) < len(self.keys) - self.rule.recent
        width = self.rule.number("pool", 5)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(scores[older], width // 2), width)
        scores[older] = (
            windows.max(-1) if self.rule.keys.get("pooling") == "max" else windows.mean(-1)
        )
        return scores
