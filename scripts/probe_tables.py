#!/usr/bin/env python3
"""Print the tables of docs/tasks.md from the runs of examples/adversarial.

A score is shown only where its cell has all 20 samples.
"""

import argparse
import json
from pathlib import Path

SAMPLES = 20
POLICIES = ["scissorhands", "streamingllm", "h2o", "tova", "snapkv", "knorm", "keydiff"]
EASY_LENGTH = 512
PASSING = 70

# Task, length, policy and regime.
Scores = dict[tuple[str, int | None, str, str | None], float]


def read_scores(runs: list[Path]) -> Scores:
    scores: Scores = {}
    for run in runs:
        for cell in json.loads((run / "report.json").read_text())["cells"]:
            if cell["n"] == SAMPLES:
                key = (cell["task"], cell["length"], cell["policy"], cell["regime"])
                scores[key] = next(iter(cell["metrics"].values()))["value"]
    return scores


def shown(
    scores: Scores, task: str, length: int, policy: str = "full", regime: str | None = None
) -> str:
    score = scores.get((task, length, policy, regime), scores.get((task, None, policy, regime)))
    return "" if score is None else f"{100 * score:.0f}"


def print_table(head: list[str], rows: list[list[str]]) -> None:
    print("| " + " | ".join(head) + " |\n|" + "---|" * len(head))
    for row in rows:
        print("| " + " | ".join(row) + " |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    scores = read_scores(parser.parse_args().runs)
    absent = ":control=absent"
    tasks = [task for task, length, _, _ in scores if length == EASY_LENGTH or "gap=" in task]
    easy = list(dict.fromkeys(task.removesuffix(absent) for task in tasks))

    rows = []
    for task in easy:
        name, _, keys = task.partition(":")
        at_easy = [shown(scores, spec, EASY_LENGTH) for spec in (task, task + absent)]
        if at_easy[0] and int(at_easy[0]) < PASSING:
            at_easy[0] += ": needs a larger model"
        rows.append([f"`{name}`", shown(scores, name, 1024), f"`{keys}`" if keys else "", *at_easy])
    print_table(["Probe", "Default", "Easy keys", "Easy", "Easy, absent"], rows)

    for regime in ("before-question", "streaming"):
        rows = []
        for task in easy:
            row = [shown(scores, task, EASY_LENGTH, policy, regime) for policy in POLICIES]
            if any(row):
                rows.append([f"`{task.partition(':')[0]}`", shown(scores, task, EASY_LENGTH), *row])
        print_table([f"`{regime}`", "full", *POLICIES], rows)


if __name__ == "__main__":
    main()
