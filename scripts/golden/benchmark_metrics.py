#!/usr/bin/env python3
"""Scores made-up predictions with the benchmarks' own scorers, for the metrics' tests.

Needs checkouts of NVIDIA/RULER and THUDM/LongBench, and the packages rouge, fuzzywuzzy (without
python-Levenshtein, as LongBench's requirements have it) and lm-eval.
"""

import argparse
import ast
import json
import random
import re
import runpy
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lm_eval
import yaml
from lm_eval.api.metrics import exact_match_hf_evaluate
from lm_eval.filters.extraction import RegexFilter

OUT = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "benchmarks" / "metrics.jsonl"
Case = dict[str, Any]

WORDS = [
    *["the", "The", "a", "An", "cat", "Cat", "dog", "saw", "ran", "it", "and", "theatre", "12"],
    *["U.S.", "don't", "a-b", "the_end", "É", "été", "İ", "ΟΔΟΣ", "the’s", "“a”", "a\u0301", "a²"],
]
GAPS = [*[" "] * 10, ". ", ".", ". . ", ", ", "\n", "\n\n", "\t", "\u00a0", "\x1f", "\x00", "! "]
CODE = [
    "x",
    "self",
    ".",
    "(",
    ")",
    " ",
    " = ",
    "return ",
    "n + 1",
    ";",
    "value",
    "[i]",
    "é",
    "    ",
]
NUMBERS = ["7", "07", "17", "7.5", "-7", "1,007", "٧", "７", "7th", "none", "Paragraph 7", "段落7"]
SUMS = [
    "#### ",
    "####",
    "18",
    "18.",
    "18.0",
    "-18",
    "$18",
    "1,018",
    "1018",
    "8",
    " ",
    "..",
    "\n",
    "-",
]
CLASSES = ["Place", "City", "Other", "Other place", "place", "Other place name", "name", "Date"]

rng = random.Random(0)


def prose(most: int) -> str:
    text = "".join(rng.choice(WORDS) + rng.choice(GAPS) for _ in range(rng.randint(0, most)))
    return rng.choice(["", "", "\n", " "]) + (text.rstrip() if rng.random() < 0.5 else text)


def pieces(parts: list[str], most: int, gap: str = "") -> str:
    return gap.join(rng.choices(parts, k=rng.randint(0, most)))


def altered(text: str) -> str:
    at = rng.randint(0, len(text))
    return rng.choice([text, text.upper(), text[:at], text[:at] + prose(2) + text[at:]])


def longbench_cases() -> Iterator[Case]:
    for task, most in [("hotpotqa", 6), ("triviaqa", 6), ("multi_news", 24), ("samsum", 10)]:
        for _ in range(50):
            answers = [prose(most) for _ in range(rng.randint(1, 2))]
            prediction = rng.choice([prose(most), altered(answers[0])])
            yield {"task": task, "prediction": prediction, "answers": answers}
    for index in range(90):
        # difflib passes over frequent characters once the reference has 200.
        most = 160 if index % 5 == 0 else 10
        line = pieces(CODE, most)
        before = rng.choice(["", "", "\n\n", "```c\n", "# note\n", "a // b\n\n"])
        given = rng.choice([pieces(CODE, most), altered(line), line[len(line) // 3 :]])
        yield {"task": "lcc", "prediction": before + given + "\nmore", "answers": [line]}
    golds = {
        "passage_count": "7",
        "passage_retrieval_en": "Paragraph 7",
        "passage_retrieval_zh": "段落7",
    }
    for task, gold in golds.items():
        for _ in range(20):
            yield {"task": task, "prediction": pieces(NUMBERS, 4, " "), "answers": [gold]}
    for task in ["trec", "lsht"] * 30:
        gold = rng.choice(CLASSES)
        prediction = pieces([*CLASSES, gold, gold, gold, gold, "\n"], 4, " ")
        classes = rng.sample(CLASSES, len(CLASSES))
        yield {"task": task, "prediction": prediction, "answers": [gold], "classes": classes}


def score_with_longbench(checkout: Path) -> Iterator[Case]:
    folder = checkout / "LongBench"
    sys.path.insert(0, str(folder))
    sys.modules["jieba"] = types.ModuleType("jieba")  # No task here segments words.
    scorer = runpy.run_path(str(folder / "eval.py"))["scorer"]
    scorer.__globals__["round"] = lambda value, _digits: value
    normalise = sys.modules["metrics"].normalize_answer
    for case in longbench_cases():
        prediction, answers = case["prediction"], case["answers"]
        score = scorer(case["task"], [prediction], [answers], case.get("classes")) / 100
        yield {**case, "scores": [score]}
        if case["task"] == "hotpotqa":
            same = any(normalise(prediction) == normalise(answer) for answer in answers)
            yield {**case, "task": "squad", "scores": [score, float(same)]}


def score_with_ruler(checkout: Path) -> Iterator[Case]:
    folder = checkout / "scripts" / "eval"
    tasks = runpy.run_path(str(folder / "synthetic" / "constants.py"))["TASKS"]
    # evaluate.py parses arguments and imports NeMo as it loads, so only its functions are run.
    module = ast.parse((folder / "evaluate.py").read_text())
    module.body = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    functions: dict[str, Any] = {"re": re}
    exec(compile(module, "evaluate.py", "exec"), functions)
    kinds = {
        "niah_multivalue": "niah",
        "vt": "variable_tracking",
        "cwe": "common_words_extraction",
        "fwe": "freq_words_extraction",
        "qa_1": "qa",
    }
    for task, kind in list(kinds.items()) * 40:
        metric = tasks[kind]["metric_fn"]
        metric.__globals__["round"] = lambda value, _digits: value
        answers = [rng.choice(WORDS) + rng.choice(["", "", " it", "\nit", " "]) for _ in range(3)]
        said = [altered(answer).replace("\n", rng.choice("\n\t")) for answer in answers]
        prediction = prose(2) + rng.choice(GAPS).join(said[: rng.randint(0, 3)])
        cleaned = functions["postprocess_pred"](prediction, {})
        score = metric([cleaned], [answers]) / 100
        yield {"task": task, "prediction": prediction, "answers": answers, "scores": [score]}


def score_with_lm_eval() -> Iterator[Case]:
    task = yaml.safe_load((Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml").read_text())
    ignored = task["metric_list"][0]["regexes_to_ignore"]
    for _ in range(120):
        result = rng.choice(["18", "18", "-18", "1,018"])
        solution = f"9 + 9 = 18\n#### {result}"
        prediction = pieces(SUMS, 3) + rng.choice(["", result, f"#### {result}"]) + pieces(SUMS, 2)
        scores = []
        for entry in task["filter_list"]:
            settings = {
                key: value for key, value in entry["filter"][0].items() if key != "function"
            }
            found = next(iter(RegexFilter(**settings).apply([[prediction]], [{}])))
            match = exact_match_hf_evaluate(found, [solution], ignored, ignore_case=True)
            scores.append(float(match["exact_match"]))
        yield {"task": "gsm8k", "prediction": prediction, "answers": [solution], "scores": scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ruler", type=Path, required=True, help="a checkout of RULER")
    parser.add_argument("--longbench", type=Path, required=True, help="a checkout of LongBench")
    arguments = parser.parse_args()
    cases = [
        *score_with_longbench(arguments.longbench),
        *score_with_ruler(arguments.ruler),
        *score_with_lm_eval(),
    ]
    OUT.parent.mkdir(parents=True, exist_ok=True)
    OUT.write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))


if __name__ == "__main__":
    main()
