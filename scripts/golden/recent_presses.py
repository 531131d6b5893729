"""The counterparts of the recent scorers, whose chance and calibration must be made kvstress's."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import kvpress
import numpy as np
import references
import torch
from kvpress.presses import duo_attention_press, leverage_press
from presses import SINKS, Twin
from splitmix import Rng
from transformers import BatchEncoding

TRACE_SEED = Rng(0).derive("policy", 0).next()


@dataclass
class Setup:
    model: Any
    tokens: int
    question: int
    calibration: list[int]
    seed: int
    # Where to write calibration files, if the twins that read them are wanted.
    folder: Path | None
    # Sizes below the defaults, for a short context and small heads.
    is_tiny: bool


def our_sketches(seed: int) -> Any:
    """It also has kvpress solve in double: in f32 it is itself off by 6e-4 on a real model."""
    layers = itertools.count()

    def randn(_: int, heads: int, size: int, width: int, **__: Any) -> torch.Tensor:
        layer = next(layers)
        streams = [Rng(seed).derive(layer, head) for head in range(heads)]
        numbers = [[rng.gaussian() for _ in range(width * size)] for rng in streams]
        return torch.tensor(numbers).view(1, heads, width, size).mT

    changed = vars(torch) | {"randn": randn, "float32": torch.float64}
    return mock.patch.object(leverage_press, "torch", SimpleNamespace(**changed))


def rate_heads(model: Any, ids: list[int]) -> Any:
    """kvpress's estimate, with these tokens in place of the books that it downloads."""
    books, tokenizers = mock.MagicMock(), mock.MagicMock()
    books().to_pandas().sample()["chapter"].tolist.return_value = [""]
    tokenizers.from_pretrained().return_value = BatchEncoding({"input_ids": torch.tensor([ids])})
    with mock.patch.multiple(duo_attention_press, load_dataset=books, AutoTokenizer=tokenizers):
        return duo_attention_press.duo_attention_on_the_fly(model, num_samples=1)


def duo_twin(policy: str, ratings: Any, tokens: int) -> Twin:
    """Half of the heads keep everything."""
    recent = 8
    press = kvpress.DuoAttentionPress(0.5)
    press.load_attention_pattern = lambda _: (SINKS, recent, ratings)
    budget = (tokens + SINKS + recent) // 2
    policy += f":sinks={SINKS}:recent={recent}"
    return Twin(policy, press, SINKS, recent, "model", has_scores=False, budget=budget)


def calibrated_twins(ratio: float, setup: Setup) -> list[Twin]:
    centres = references.query_centres(setup.model, setup.calibration)
    ratings = rate_heads(setup.model, setup.calibration)
    found = [
        Twin("triattention", references.TriAttention(ratio, centres)),
        duo_twin("duo-attention", ratings, setup.tokens),
    ]
    if setup.folder is None:
        return found
    # The files differ from what the pass gives, so that a test can tell which was used.
    centres, ratings = centres[::-1], 1 - ratings
    statistics, heads = setup.folder / "centres.pt", setup.folder / "heads.tsv"
    references.save_centres(centres, statistics)
    np.savetxt(heads, ratings, delimiter="\t")
    return [
        *found,
        Twin(f"triattention:file={statistics}", references.TriAttention(ratio, centres)),
        duo_twin(f"duo-attention:file={heads}", ratings, setup.tokens),
    ]


def finch_twin(policy: str, kept: float, setup: Setup, **settings: Any) -> Twin:
    tokens = setup.tokens + setup.question
    budget = int(kept * tokens)
    press = kvpress.FinchPress(1 - (budget + 0.5) / tokens, **settings)
    press.delimiter_token_id, press.window_size = -1, setup.question
    return Twin(policy, press, recent=setup.question, budget=budget, regime="after-question")


def recent_twins(ratio: float, setup: Setup) -> list[Twin]:
    """`ratio` is the share removed."""

    def sized(key: str, tiny: int, default: int) -> tuple[str, int]:
        return (f":{key}={tiny}", tiny) if setup.is_tiny else ("", default)

    def sketched(policy: str, press: Any, sinks: int = 0, recent: int = 0, **more: Any) -> Twin:
        return Twin(policy, press, sinks, recent, patch=lambda: our_sketches(setup.seed), **more)

    lag_key, lag = sized("lag", 8, 128)
    sketch_key, sketch = sized("sketch", 5, 48)
    chunk_key, chunk = sized("chunk", 16, 256)
    snap_key, snap = sized("recent", 4, 64)
    defensive_key, defensive = sized("recent", 4, 32)
    compactor = {"sketch_dimension": sketch, "chunk_size": chunk}
    return [
        Twin("rkv", references.RKV(ratio), recent=8),
        Twin("rkv:lambda=0.5:recent=3:gqa=mean", references.RKV(ratio, 3, 0.5, False), recent=3),
        Twin(f"lagkv{lag_key}", kvpress.LagKVPress(ratio, lag_size=lag), SINKS),
        Twin("lagkv:lag=10:cross=on", kvpress.LagKVPress(ratio, SINKS, 10, True), SINKS),
        Twin("lagkv:lag=1024", kvpress.LagKVPress(ratio, SINKS, 1024), SINKS),
        sketched(
            f"compactor{sketch_key}{chunk_key}", kvpress.CompactorPress(ratio, **compactor), 8, 4
        ),
        sketched(
            f"compactor:blend=0.3:scope=layer{sketch_key}{chunk_key}",
            kvpress.AdaKVPress(kvpress.CompactorPress(ratio, blending=0.3, **compactor)),
            *(8, 4),
            scope="layer",
        ),
        sketched(
            f"compactor:use=leverage:sinks=0:recent=0{sketch_key}",
            kvpress.LeverageScorePress(ratio, sketch),
        ),
        Twin(
            f"compactor:use=attention:sinks=0:recent=0{chunk_key}",
            kvpress.NonCausalAttnPress(ratio, chunk),
        ),
        Twin("cur", kvpress.CURPress(ratio), SINKS),
        Twin(
            "cur:use=mean:block=7", kvpress.CURPress(ratio, SINKS, "kv_avg", False, True, 7), SINKS
        ),
        Twin("cur:use=keys", kvpress.CURPress(ratio, SINKS, "key"), SINKS),
        Twin(
            "cur:use=values:block=0", kvpress.CURPress(ratio, SINKS, "value", False, False), SINKS
        ),
        Twin("capkv", kvpress.CapPress(ratio), SINKS),
        finch_twin("finch", 1 - ratio, setup),
        finch_twin("finch:positions=original", 1 - ratio, setup, rerotate_keys=False),
        finch_twin(
            "finch:normalize=off:positions=original",
            *(1 - ratio, setup),
            normalize_scores=False,
            rerotate_keys=False,
        ),
        Twin(
            f"defensivekv{defensive_key}",
            kvpress.AdaKVPress(references.DefensiveKV(ratio, defensive), 0),
            recent=defensive,
            scope="layer",
        ),
        *(
            Twin(
                f"criticalkv:scope=layer{keys}{snap_key}",
                kvpress.CriticalAdaKVPress(kvpress.SnapKVPress(ratio, snap), floor),
                recent=snap,
                scope="layer",
                has_scores=False,
            )
            for keys, floor in (("", 0.2), (":floor=0.75", 0.75))
        ),
        Twin(
            "kvzip:plus=on",
            kvpress.KVzipPress(ratio, kvzip_plus_normalization=True),
            SINKS,
            scope="model",
        ),
        *calibrated_twins(ratio, setup),
    ]
