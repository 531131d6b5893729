"""kvpress's counterpart of each policy, and a way to read its scores and what it keeps."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

import kvpress
import torch
from transformers import AutoTokenizer, DynamicCache

SINKS = 4


@dataclass
class Twin:
    policy: str
    press: Any
    # kvpress protects these entries by giving them a large score.
    sinks: int = 0
    recent: int = 0
    # Within which entries compete: "head", "layer" or "model".
    scope: str = "head"
    # False where the two have no scores in common.
    has_scores: bool = True
    # In entries, if the press's ratio is not the share removed.
    budget: int | None = None
    regime: str = "before-question"
    # In effect while the press runs.
    patch: Callable[[], Any] = nullcontext

    @property
    def rerotates(self) -> bool:
        return bool(getattr(self.press, "rerotate_keys", False))


@dataclass
class Cut:
    cache: DynamicCache
    kept: list[list[list[int]]]
    # [layer, KV head, position]. Infinity marks an entry that stays whatever it scores.
    scores: torch.Tensor


def as_mask(kept: list[list[list[int]]], shape: torch.Size) -> torch.Tensor:
    held = torch.zeros(shape, dtype=torch.bool)
    for layer, heads in enumerate(kept):
        for head, positions in enumerate(heads):
            held[layer, head, positions] = True
    return held


def twins(ratio: float, window: int, chunk: int, zip_chunk: int) -> list[Twin]:
    """`ratio` is the share removed. The rest are SnapKV's, ChunkKV's and a small KVzip's sizes."""

    def snap() -> Any:
        return kvpress.SnapKVPress(ratio, window_size=window, kernel_size=5)

    def expected(**settings: Any) -> Any:
        return kvpress.ExpectedAttentionPress(ratio, **settings)

    def pyramid(beta: int) -> Any:
        return kvpress.PyramidKVPress(ratio, window_size=window, kernel_size=5, beta=beta)

    recent = "" if window == 64 else f":recent={window}"
    chunked = "chunkkv" if chunk == 20 else f"chunkkv:chunk={chunk}"
    streaming = kvpress.StreamingLLMPress(ratio, n_sink=SINKS)
    rerotated = kvpress.KeyRerotationPress(streaming)
    return [
        Twin("streamingllm", streaming, has_scores=False),
        Twin("streamingllm:positions=slots", rerotated, has_scores=False),
        Twin("window", kvpress.StreamingLLMPress(ratio, n_sink=0), has_scores=False),
        Twin("tova", kvpress.TOVAPress(ratio), recent=1),
        Twin(f"snapkv{recent}", snap(), recent=window),
        Twin("knorm", kvpress.KnormPress(ratio)),
        Twin("keydiff", kvpress.KeyDiffPress(ratio)),
        Twin("observed-attention", kvpress.ObservedAttentionPress(ratio)),
        Twin(f"pyramidkv:shape=kvpress{recent}", pyramid(20), recent=window),
        Twin(f"pyramidkv:shape=kvpress:beta=2{recent}", pyramid(2), recent=window),
        Twin(f"adakv{recent}", kvpress.AdaKVPress(snap()), recent=window, scope="layer"),
        Twin(
            "adakv:base=expected-attention:epsilon=0.01",
            kvpress.AdaKVPress(expected(epsilon=0.01)),
            SINKS,
            scope="layer",
        ),
        Twin(
            "adakv:base=knorm:floor=0.9",
            kvpress.AdaKVPress(kvpress.KnormPress(ratio), 0.9),
            scope="layer",
        ),
        Twin("expected-attention", expected(), SINKS),
        Twin(
            "expected-attention:sinks=1:future=7:covariance=off:vnorm=off",
            expected(n_sink=1, n_future_positions=7, use_covariance=False, use_vnorm=False),
            sinks=1,
        ),
        Twin(f"criticalkv{recent}", kvpress.CriticalKVPress(snap()), recent=window),
        Twin(
            "criticalkv:base=expected-attention:first=0.75:epsilon=0.01",
            kvpress.CriticalKVPress(expected(use_vnorm=False), 0.01, 0.75),
            SINKS,
        ),
        Twin(f"{chunked}{recent}", kvpress.ChunkKVPress(snap(), chunk), recent=window),
        Twin("kvzip", kvpress.KVzipPress(ratio), SINKS, scope="model"),
        Twin(
            f"kvzip:scope=layer:chunk={zip_chunk}",
            kvpress.KVzipPress(ratio, layerwise=True, chunk_size=zip_chunk),
            SINKS,
            scope="layer",
        ),
    ]


def record_scores(press: Any, layers: list[torch.Tensor]) -> Any:
    """A patch under which the press appends each layer's scores to `layers`."""
    if isinstance(press, kvpress.KVzipPress):
        finish = press.compress_post

        def compress_post(model: Any) -> None:
            layers.extend(press.score_val[:, 0].clone())
            finish(model)

        return mock.patch.object(press, "compress_post", compress_post)

    if isinstance(press, kvpress.DuoAttentionPress):
        mask = press.compress

        def compress(module: Any, hidden: torch.Tensor, *arguments: Any) -> Any:
            ratings = torch.tensor(press.load_attention_pattern(None)[2][module.layer_idx])
            layers.append(ratings[:, None].repeat(1, hidden.shape[1]))
            return mask(module, hidden, *arguments)

        return mock.patch.object(press, "compress", compress)

    scorer = press if hasattr(press, "score") else press.press
    original = scorer.score

    def score(*arguments: Any) -> torch.Tensor:
        scores = original(*arguments)
        layers.append(scores[0].clone())
        return scores

    return mock.patch.object(scorer, "score", score)


def deciding_scores(twin: Twin, scores: torch.Tensor) -> torch.Tensor:
    if isinstance(twin.press, kvpress.ChunkKVPress):
        chunks = scores.sum(1, keepdim=True).split(twin.press.chunk_length, -1)
        means = [chunk.mean(-1, keepdim=True).expand_as(chunk) for chunk in chunks]
        scores = torch.cat(means, -1).expand_as(scores).clone()
    scores[scores == torch.finfo(scores.dtype).max] = torch.inf  # CriticalKV's first stage.
    scores[..., : twin.sinks] = torch.inf
    scores[..., scores.shape[-1] - twin.recent :] = torch.inf
    return scores


def kept_positions(twin: Twin, attention: Any, cut: Any, whole: Any) -> list[list[int]]:
    if twin.scope != "head":  # These presses only mask.
        held = torch.ones(whole.keys.shape[1:3], dtype=torch.bool)
        held[attention.masked_key_indices[1:]] = False
        return [head.nonzero()[:, 0].tolist() for head in held]
    # kvpress stores no positions, so each survivor is looked up in the whole cache. A token's
    # values repeat with it in the first layer, so they serve only where keys have been changed.
    part = "values" if twin.rerotates else "keys"
    distances = torch.cdist(getattr(cut, part)[0].double(), getattr(whole, part)[0].double())
    return list(distances.argmin(-1).sort().values.tolist())


def read_context(model: Any, context: torch.Tensor) -> DynamicCache:
    cache = DynamicCache()
    model.model(input_ids=context, past_key_values=cache)
    return cache


def compress(
    model: Any, twin: Twin, context: torch.Tensor, whole: DynamicCache, tokenizer: Any
) -> Cut:
    """`whole` is the context's cache with nothing removed. Only KVzip uses the tokenizer."""
    layers: list[torch.Tensor] = []
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(AutoTokenizer, "from_pretrained", lambda _: tokenizer)
        )
        stack.enter_context(record_scores(twin.press, layers))
        stack.enter_context(twin.patch())
        needs_weights = isinstance(twin.press, kvpress.ObservedAttentionPress)
        model.set_attn_implementation("eager" if needs_weights else "sdpa")
        with twin.press(model):
            cache = read_context(model, context)
    model.set_attn_implementation("sdpa")
    for block in model.model.layers if needs_weights else []:
        block.self_attn.masked_key_indices = None  # Only the other path clears an earlier mask.
    kept = [
        kept_positions(twin, block.self_attn, cut, full)
        for block, cut, full in zip(model.model.layers, cache.layers, whole.layers, strict=True)
    ]
    return Cut(cache, kept, deciding_scores(twin, torch.stack(layers)))
