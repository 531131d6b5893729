#!/usr/bin/env python3
"""Holds the Python policies of examples/policies against the built-in ones, in time and in entries.

Needs the Python package. Prints Markdown tables. Exits 1 if the `knorm` sweep takes more than 1.3
times the built-in's time in any regime, or if a kept entry differs by more than a near-tie.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import kvstress

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/policies"
REGIMES = ["streaming", "before-question"]
MAX_RATIO = 1.3
VARIANTS = """
import kvstress, numpy as np

# Without entrywise=True, streaming hands over every key at every token.
@kvstress.policy(keys=True)
def plain(layer):
    return -np.sqrt(np.einsum("hed,hed->he", layer.keys, layer.keys))

# Rounds as the built-in does, with one fused multiply-add after another, so near-ties go its way.
@kvstress.policy(keys=True, entrywise=True)
def fused(layer):
    sums = np.zeros(layer.positions.shape, np.float32)
    for squares in np.moveaxis(layer.keys.astype(np.float64) ** 2, -1, 0):
        sums = (sums + squares).astype(np.float32)
    return -np.sqrt(sums)
"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["times", "entries"])
    parser.add_argument("--policies", nargs="+", default=["knorm", "plain-knorm", "h2o"])
    return parser.parse_args()


def time_sweep(arguments: argparse.Namespace, policy: str, regime: str) -> tuple[float, float]:
    """Seconds on the clock and of the processor, from the first sample on: loading is left out."""
    marks = []
    with TemporaryDirectory() as out:
        kvstress.run(
            model=arguments.model,
            threads=arguments.threads,
            lengths=arguments.length,
            samples=arguments.samples,
            policies=policy,
            budgets="50%,20%",
            regimes=regime,
            out=out,
            notice=lambda _: None,
            progress=lambda _: marks.append((time.perf_counter(), time.process_time())),
        )
    return marks[-1][0] - marks[0][0], marks[-1][1] - marks[0][1]


def compare_times(arguments: argparse.Namespace, specs: dict[str, str]) -> bool:
    print("| Policy | Regime | Built-in | Python | Ratio | Ratio of CPU time |")
    print("|---|---|---|---|---|---|")
    passed = True
    for name in arguments.policies:
        for regime in REGIMES:
            pair = (name.removeprefix("plain-"), specs[name])
            rounds = [
                [seconds for spec in pair for seconds in time_sweep(arguments, spec, regime)]
                for _ in range(arguments.repeats)
            ]
            own, own_cpu, python, python_cpu = map(statistics.median, zip(*rounds, strict=True))
            passed &= name != "knorm" or python <= MAX_RATIO * own
            times = f"{own:.1f} s | {python:.1f} s | {python / own:.2f}"
            print(f"| `{name}` | {regime} | {times} | {python_cpu / own_cpu:.2f} |", flush=True)
    return passed


def heads(trace: dict[str, Any], key: str) -> list[list[Any]]:
    return [head for layer in trace[key] for head in layer]


def compare_entries(arguments: argparse.Namespace, specs: dict[str, str]) -> bool:
    """In a single cut a swap must be a near-tie. In streaming, one swap changes later keys."""
    print(
        "| Policy | Regime | Entries kept | Of those, others | Widest gap in a swap | Same reply |"
    )
    print("|---|---|---|---|---|---|")
    [probe] = kvstress.probes(model=arguments.model, lengths=arguments.length, samples=1, ids=True)
    passed = True
    for name in ("knorm", "fused-knorm", "h2o"):
        for regime in REGIMES:
            is_cut = regime != "streaming"
            flags = {"model": arguments.model, "threads": arguments.threads, "scores": is_cut}
            own, python = (
                kvstress.trace(probe, policy=spec, budget="50%", regime=regime, **flags)
                for spec in (name.removeprefix("fused-"), specs[name])
            )
            pairs = list(zip(heads(own, "kept"), heads(python, "kept"), strict=True))
            swaps = [set(first) ^ set(second) for first, second in pairs]
            gap = 0.0
            for scores, swap in zip(heads(own, "scores") if is_cut else [], swaps, strict=False):
                sizes = [abs(scores[position]) for position in swap] or [1.0]
                gap = max(gap, 1 - min(sizes) / max(sizes))
            passed &= gap < 1e-5 and (name == "knorm" or not any(swaps))
            counts = f"{sum(len(kept) for kept, _ in pairs)} | {sum(map(len, swaps)) // 2}"
            same = "yes" if own["output_ids"] == python["output_ids"] else "no"
            print(f"| `{name}` | {regime} | {counts} | {f'{gap:.0e}' if gap else ''} | {same} |")
    return passed


def main() -> int:
    arguments = parse_arguments()
    with TemporaryDirectory() as folder:
        Path(folder, "variants.py").write_text(VARIANTS)
        specs = {name: f"py:file={EXAMPLES / name}.py" for name in ("knorm", "h2o")}
        for name in ("plain", "fused"):
            specs[f"{name}-knorm"] = f"py:file={folder}/variants.py:fn={name}"
        passed = arguments.only == "times" or compare_entries(arguments, specs)
        print()
        passed &= arguments.only == "entries" or compare_times(arguments, specs)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
