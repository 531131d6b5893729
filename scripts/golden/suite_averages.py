#!/usr/bin/env python3
"""Scores made-up predictions for all of LongBench and RULER with their own evaluation scripts.

Both scripts give one score a task and no average. LongBench's categories are read from its README,
and the rule for its average is first held against the leaderboard there. RULER's is the plain mean.

Needs checkouts of THUDM/LongBench and NVIDIA/RULER, and the packages jieba, rouge, fuzzywuzzy
(without python-Levenshtein), pandas, PyYAML and tqdm.
"""

import argparse
import contextlib
import csv
import json
import random
import re
import runpy
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any
from unittest import mock

import yaml

OUT = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "benchmarks" / "averages.json"
WORDS = ["red", "fox", "ran", "the", "old", "mill", "by", "7", "12"]
CLASSES = ["City", "Animal", "Date"]
SIDES = ["full", "mine"]
Case = dict[str, Any]


def plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def readme_tables(readme: Path) -> dict[str, dict[str, dict[str, float]]]:
    """By heading, model and column."""
    tables = {}
    for heading, body in re.findall(r"^#### (.*)\n+((?:\|.*\n)+)", readme.read_text(), re.M):
        head, _, *rows = (
            [field.strip() for field in line.strip().strip("|").split("|")]
            for line in body.splitlines()
        )
        tables[heading] = {
            row[0]: dict(zip(head[1:], map(float, row[1:]), strict=True)) for row in rows
        }
    return tables


def longbench_categories(folder: Path) -> list[list[str]]:
    tables = readme_tables(folder / "README.md")
    leaders = tables.pop("English")
    del tables["Chinese"]
    english = [
        [column for column in next(iter(table.values())) if "zh" not in column]
        for table in tables.values()
    ]
    for model, row in leaders.items():
        average = mean(
            mean(table[model][column] for column in columns)
            for table, columns in zip(tables.values(), english, strict=True)
        )
        print(f"{model}: {average:.2f} from its tasks, and {row['Avg']} on the leaderboard")
        assert abs(average - row["Avg"]) < 0.1
    names = {
        plain(name): name
        for name in re.findall(r'"(.*)": \w+_score', (folder / "eval.py").read_text())
    }
    return [[names[plain(column)] for column in columns] for columns in english]


def make_case(task: str, rng: random.Random) -> Case:
    def words(count: int) -> str:
        return " ".join(rng.choices(WORDS, k=count))

    if task == "trec":
        answers, replies = [rng.choice(CLASSES)], [" ".join(rng.sample(CLASSES, 2)), CLASSES[0]]
    elif task.startswith("passage_"):
        answers = ["7" if task == "passage_count" else "Paragraph 7"]
        replies = [words(5), words(5)]
    elif re.match(r"niah|vt|cwe|fwe|qa_", task):
        answers, replies = rng.sample(WORDS, 3), [words(6), words(3)]
    else:
        answers, replies = [words(4)], [words(4), words(2)]
    return {"task": task, "answer": answers, **dict(zip(SIDES, replies, strict=True))}


def run_script(script: Path, *words: str) -> None:
    with (
        mock.patch.object(sys, "argv", [str(script), *words]),
        mock.patch.object(sys, "path", [str(script.parent), *sys.path]),
        contextlib.redirect_stdout(sys.stderr),
    ):
        runpy.run_path(str(script), run_name="__main__")


def write_predictions(folder: Path, cases: list[Case], side: str) -> None:
    """Each line has the fields of both benchmarks."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, case in enumerate(cases):
        line = {"pred": case[side], "answers": case["answer"], "all_classes": CLASSES}
        line |= {"outputs": case["answer"], "index": index, "input": "", "others": {}}
        with (folder / f"{case['task']}.jsonl").open("a") as file:
            print(json.dumps(line), file=file)


def score_longbench(folder: Path, cases: list[Case], side: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        write_predictions(Path("pred", side), cases, side)
        run_script(folder / "eval.py", "--model", side)
        return dict(json.loads(Path("pred", side, "result.json").read_text()))


def score_ruler(checkout: Path, cases: list[Case], side: str) -> dict[str, float]:
    # It takes from NeMo only a reader of JSON Lines, and from NLTK nothing.
    nemo = mock.Mock(
        read_manifest=lambda file: list(map(json.loads, Path(file).read_text().splitlines()))
    )
    absent = {"nltk": mock.Mock(), "nemo.collections.asr.parts.utils.manifest_utils": nemo}
    sys.modules.update(absent)
    with tempfile.TemporaryDirectory() as work:
        write_predictions(Path(work), cases, side)
        run_script(checkout / "scripts" / "eval" / "evaluate.py", "--data_dir", work)
        _, tasks, scores, _ = csv.reader(Path(work, "summary.csv").read_text().splitlines())
        return dict(zip(tasks[1:], map(float, scores[1:]), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("longbench", type=Path)
    parser.add_argument("ruler", type=Path)
    parser.add_argument("--samples", type=int, default=2, help="the fewest that a task gets")
    parser.add_argument("--out", type=Path, default=OUT)
    args = parser.parse_args()
    folder, ruler = args.longbench.resolve() / "LongBench", args.ruler.resolve()
    rng = random.Random(0)

    def cases_of(tasks: list[str]) -> list[Case]:
        # Tasks differ in size, so that a mean over all samples would show.
        return [make_case(t, rng) for t in tasks for _ in range(args.samples + rng.randrange(3))]

    categories = longbench_categories(folder)
    long_cases = cases_of([task for tasks in categories for task in tasks])
    ruler_cases = cases_of(list(yaml.safe_load((ruler / "scripts" / "synthetic.yaml").read_text())))
    expected: dict[str, Any] = {"LongBench": {}, "RULER": {}}
    for side in SIDES:
        scores = score_longbench(folder, long_cases, side)
        parts = [mean(scores[task] for task in tasks) for tasks in categories]
        expected["LongBench"][side] = {
            "parts": [*parts, mean(scores.values())],
            "mean": mean(parts),
        }
        scores = score_ruler(ruler, ruler_cases, side)
        expected["RULER"][side] = {"parts": list(scores.values()), "mean": mean(scores.values())}
    lines = ",\n".join(json.dumps(case) for case in long_cases + ruler_cases)
    args.out.write_text(
        f'{{"classes": {json.dumps(CLASSES)},\n"expected": {json.dumps(expected)},\n'
        f'"cases": [\n{lines}]}}\n'
    )


if __name__ == "__main__":
    main()
