"""What a method's functions are given."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

_GIVEN_ONLY_TO = {
    **dict.fromkeys(("stays", "leaves", "scores"), "a policy's rewrite"),
    "summaries": "a selector",
    "share": "an encoder",
}
_DECLARED_BY = {
    "biases": "biases=True",
    **{name: f"{name}=True" for name in ("keys", "unrotated_keys", "values", "attention_sums")},
    **dict.fromkeys(("budget", "sinks", "recent"), "budget=True"),
    "tokens": "tokens=True",
    "queries": "queries=N",
    "state": "state=N",
}


class Layer:
    """One layer's cache, with all its KV heads, just before an eviction.

    Each head's entries are in the order of their positions, and all heads hold equally many. The
    arrays are the function's own copies.
    """

    index: int
    layers: int
    tokens_seen: int
    new: int
    """The last so many entries were not there at this layer's previous call."""
    scale: float
    """What attention multiplies the product of a query and a key by."""
    window: int | None
    """The model's sliding window in this layer."""

    positions: NDArray[np.int32]
    """[head, entry]"""
    tokens: NDArray[np.int32]
    """[head, entry]"""
    keys: NDArray[np.float32]
    """[head, entry, dim], as attention reads them."""
    unrotated_keys: NDArray[np.float32]
    values: NDArray[np.float32]
    attention_sums: NDArray[np.float32]
    """[head, entry]: from all queries so far, averaged over the head's query heads."""
    queries: NDArray[np.float32]
    """[head, query head of its group, token, dim], rotated, the newest token last."""
    state: NDArray[np.float32]
    """[head, entry, N]: zeros for a new entry. What the function leaves here follows the entry."""

    budget: int
    """How many entries a head keeps after this call."""
    sinks: int
    recent: int

    biases: NDArray[np.float32]
    """[head, entry]: added to the entry's logits. 0 until a rewrite sets it."""
    scores: NDArray[np.float32]
    """[head, entry]: what the eviction goes by."""
    stays: NDArray[np.bool_]
    """[head, entry]"""
    leaves: NDArray[np.bool_]
    """[head, entry]. An entry that is behind a sliding window neither stays nor leaves."""
    summaries: NDArray[np.float32]
    """[head, page, number], rounded to the keys' type."""
    share: float
    """Of the bytes of the parts that it encodes, what an encoder may store."""

    _seed: int
    _step: str | None = None
    _soft_cap: float | None = None
    _sink_logits: list[float] | None = None

    def rng(self) -> np.random.Generator:
        """Random numbers that depend only on the run's seed, the sample, the layer and the step."""
        return np.random.default_rng([self._seed, self.index, self.tokens_seen])

    def attention(self) -> NDArray[np.float32]:
        """[head, query head, token, entry]: what `queries` give to the entries held now."""
        logits = self.queries @ self.keys[:, None].swapaxes(2, 3) * np.float32(self.scale)
        if self._soft_cap:
            logits = np.tanh(logits / np.float32(self._soft_cap)) * np.float32(self._soft_cap)
        logits += vars(self).get("biases", np.zeros((1, 1), np.float32))[:, None, None]
        asking = np.arange(self.tokens_seen - logits.shape[2], self.tokens_seen)
        distance = asking[:, None] - self.positions[:, None, None, :]
        is_seen = (distance >= 0) & (distance < (self.window or self.tokens_seen))
        top = logits.max(-1, keepdims=True, where=is_seen, initial=-np.inf)
        to_sink: Any = 0
        if self._sink_logits:
            sinks = np.array(self._sink_logits, np.float32).reshape(*logits.shape[:2], 1, 1)
            top = np.maximum(top, sinks)
            to_sink = np.exp(sinks - top)
        weights = np.exp(logits - top, where=is_seen, out=np.zeros_like(logits))
        # A query that sees no entry has a row of zeros.
        total = np.maximum(weights.sum(-1, keepdims=True) + to_sink, 1)
        attention: NDArray[np.float32] = weights / total
        return attention

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in ("tokens_seen", "new", "_seed"):
                raise AttributeError("entrywise scores cannot depend on tokens_seen, new or rng()")
            if name in _GIVEN_ONLY_TO:
                raise AttributeError(f"only {_GIVEN_ONLY_TO[name]} gets layer.{name}")
            if self._step:
                given = ", ".join(key for key in vars(self) if not key.startswith("_"))
                raise AttributeError(f"this function gets no layer.{name}, only: {given}")
            if name not in _DECLARED_BY:
                known = [key for key in Layer.__annotations__ if not key.startswith("_")]
                names = ", ".join(key for key in known if key not in _GIVEN_ONLY_TO)
                raise AttributeError(f"a Layer has no {name}, only: {names}")
            raise AttributeError(f"layer.{name} needs @kvstress.policy({_DECLARED_BY[name]})")
