#!/usr/bin/env python3
"""How the graded metrics of a probe's run relate to its lost answers, as a Markdown table.

For each metric it also gives the samples with which four of five runs show the cell's loss: by
Student's interval or McNemar's test, on draws with replacement from the run's own records.

  kvstress run --lengths 384 --samples 64 --regimes after-question --policies keydiff \\
      --budgets 70%,50% --metrics kl_divergence,answer_logprob --out RUN
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

DRAWS = 2000
MOST_SAMPLES = 3000


def by_student(losses: Any) -> Any:
    return stats.ttest_1samp(losses, 0, axis=1, alternative="greater").pvalue < 0.025


def by_mcnemar(losses: Any) -> Any:
    return stats.binom.cdf((losses < 0).sum(1), (losses != 0).sum(1), 0.5) < 0.025


def samples_to_show(losses: Any, shows: Callable[[Any], Any]) -> str:
    rng = np.random.default_rng(0)
    samples = 3
    while samples <= MOST_SAMPLES and losses.mean() > 0:
        if shows(rng.choice(losses, (DRAWS, samples))).mean() >= 0.8:
            return str(samples)
        samples += 1 + samples // 10
    return "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="of one task, with all graded metrics")
    lines = (parser.parse_args().run / "samples.jsonl").read_bytes().splitlines()
    every = [json.loads(line) for line in lines]
    if len({(record["task"], record["length"]) for record in every}) != 1:
        parser.error("the run must have one task and one length")
    cells = defaultdict(list)
    for record in every:
        parts = (record["policy"], record["budget"], record["regime"])
        cells[" ".join(filter(None, parts))].append(record)
    full = {record["sample"]: record["scores"] for record in cells.pop("full")}

    print("| Cell | Lost | KL | Worst token | Fall in answer_logprob | Samples | by exact_match |")
    for name, records in cells.items():
        exact, answer = (
            np.array([full[one["sample"]][metric] - one["scores"][metric] for one in records])
            for metric in ("exact_match", "answer_logprob")
        )
        answer -= [one.get("answer_logprob_left_out", 0) for one in records]
        nats = sum(one["scores"]["kl_divergence"] for one in records)
        tokens = sum(one.get("weights", {}).get("kl_divergence", 1) for one in records)
        worst = np.mean([one["scores"]["kl_divergence@worst_token"] for one in records])
        print(
            f"| {name} | {(exact > 0).sum()} | {nats / tokens:.2g} | {worst:.2g} "
            f"| {answer.mean():.2g} | {samples_to_show(answer, by_student)} "
            f"| {samples_to_show(exact, by_mcnemar)} |"
        )


if __name__ == "__main__":
    main()
