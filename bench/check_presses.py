#!/usr/bin/env python3
"""Runs each of kvpress's presses as a cell, on one probe, and prints what became of the cache.

It exits 1 if one fails that needs no trained weights. It needs kvstress[kvpress].

Some presses have no built-in twin, as the press serves: wrappers such as Block and Composed really
free entries, SimLayerKV and DMS have a threshold and no budget, KVgrad needs a backward pass and
KVCompose eager attention, and the rest need what was trained or measured for one model.
"""

import argparse
import sys
import tempfile
from typing import Any

import kvpress

import kvstress

# These download what was trained, or measured, for particular models.
TRAINED = {
    *("DuoAttentionPress", "ExpectedAttentionStatsPress", "FastKVzipPress", "KVzapPress"),
    *("LUKVPress", "QFilterPress", "RestoreKVPress"),
}
ABSTRACT = {"BasePress", "ScorerPress"}


def by_function(ratio: float, entries: int, press: str, layers: int = 30) -> Any:
    return {
        "ComposedPress": kvpress.ComposedPress(
            [kvpress.KnormPress(ratio), kvpress.ThinKPress(0.5)]
        ),
        "DMSPress": kvpress.DMSPress(kvpress.KnormPress(), threshold=-12, sliding_window_size=32),
        "PerLayerCompressionPress": kvpress.PerLayerCompressionPress(
            kvpress.KnormPress(), [ratio * layer / layers for layer in range(layers)]
        ),
        "PrefillDecodingPress": kvpress.PrefillDecodingPress(
            kvpress.KnormPress(ratio), kvpress.DecodingPress(kvpress.KnormPress(), 4, entries)
        ),
        "SimLayerKVPress": kvpress.SimLayerKVPress(lazy_threshold=0.5, n_recent=entries),
    }[press]


def spec_of(name: str) -> str:
    fields = getattr(kvpress, name).__init__.__code__.co_varnames
    try:
        by_function(0.5, 100, name)
    except KeyError:
        wraps = "press" in fields or "base_press" in fields
        often = ":compression_interval=4" if "compression_interval" in fields else ""
        return f"press:name={name}" + (":press=KnormPress" if wraps else "") + often
    return f"press:file={__file__}:fn=by_function:press={name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PRESS")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    every = {
        name
        for name, kind in vars(kvpress).items()
        if isinstance(kind, type) and issubclass(kind, kvpress.BasePress)
    }
    failures = 0
    for name in arguments.names or sorted(every - TRAINED - ABSTRACT):
        regime = "after-question" if name == "FinchPress" else "before-question"
        cell: Any = {"policies": spec_of(name), "regimes": regime, "budgets": "50%", "lengths": 400}
        with tempfile.TemporaryDirectory() as out:
            try:
                run = kvstress.run(
                    model=arguments.model,
                    samples=1,
                    threads=1,
                    out=out,
                    notice=lambda _: None,
                    **cell,
                )
                full, own = sorted(run.samples(), key=lambda record: record["policy"] != "full")
            except kvstress.Error as error:
                failures += 1
                print(f"{name}: FAILED: {error}", flush=True)
                continue
        share = own["cache.mean_bytes"] / full["cache.mean_bytes"]
        print(
            f"{name}: {own['evicted']} evicted, {share:.2f}x memory, {own['output']!r}", flush=True
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
