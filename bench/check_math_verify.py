#!/usr/bin/env python3
"""Compares `kvstress score` with math-verify on replies to MATH-500, and lists where they differ.

The replies are the published solutions (whole, without their box, cut short, and given to another
problem), and each answer respelled and spoiled in sentences such as models write. Needs the package
math-verify.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "scripts/golden"))
from math_answers import framed, judge, respelled, spoiled  # noqa: E402

Case = tuple[str, str, str]  # Its kind, the reply and the answer.


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def replies_to(problem: dict[str, str], rng: random.Random) -> Iterator[Case]:
    answer, solution = problem["answer"], problem["solution"]
    wrong = spoiled(answer, rng)
    yield "solution", solution, answer
    yield "solution, other answer", solution, wrong
    yield "solution without its box", solution.replace("\\boxed{" + answer + "}", answer), answer
    yield "solution cut short", solution[: rng.randrange(len(solution) // 2, len(solution))], answer
    yield "respelled", framed(respelled(answer, rng), wrong, rng), answer
    yield "spoiled", framed(respelled(wrong, rng), answer, rng), answer


def our_verdicts(program: Path, cases: list[Case]) -> list[bool]:
    probes = [
        {"id": i, "task": "math500", "context": "", "question": "?", "answer": [answer]}
        for i, (_, _, answer) in enumerate(cases)
    ]
    predictions = [{"id": i, "prediction": reply} for i, (_, reply, _) in enumerate(cases)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, lines in (("probes.jsonl", probes), ("full.jsonl", predictions)):
            (folder / file).write_text("".join(json.dumps(line) + "\n" for line in lines))
        command = "score probes.jsonl --predictions full=full.jsonl --out run"
        subprocess.run(
            [program.resolve(), *command.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        records = [line for line in read_lines(folder / "run/samples.jsonl") if "scores" in line]
    records.sort(key=lambda record: record["sample"])
    return [record["scores"]["math_match"] == 1 for record in records]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("math500", type=Path, help="MATH-500's test.jsonl")
    parser.add_argument("--half", choices=["even", "odd"], help="only those problems")
    parser.add_argument("--runs", type=Path, nargs="*", default=[], help="their replies join them")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "kvstress")
    arguments = parser.parse_args()
    cases = [
        case
        for index, problem in enumerate(read_lines(arguments.math500))
        if arguments.half in (None, ("even", "odd")[index % 2])
        for case in replies_to(problem, random.Random(index))
    ]
    for run in arguments.runs:
        records = read_lines(run / "samples.jsonl")
        cases += [("run", r["output"], r["expected"][0]) for r in records if "output" in r]
    counts: Counter[tuple[str, bool, bool]] = Counter()
    for (kind, reply, answer), ours in zip(
        cases, our_verdicts(arguments.program, cases), strict=True
    ):
        theirs = judge(reply, answer)
        counts[kind, ours, theirs] += 1
        if ours != theirs:
            print(
                f"only {'kvstress' if ours else 'math-verify'} takes {reply[-160:]!r} for {answer}"
            )
    print("\n| Replies | Both right | Both wrong | Only kvstress | Only math-verify |")
    for kind in dict.fromkeys(kind for kind, _, _ in cases):
        verdicts = ((True, True), (False, False), (True, False), (False, True))
        print("|", " | ".join([kind, *(str(counts[kind, a, b]) for a, b in verdicts)]), "|")
    same = sum(count for (_, ours, theirs), count in counts.items() if ours == theirs)
    print(f"\n{same} of {len(cases)} agree: {same / len(cases):.2%}")


if __name__ == "__main__":
    main()
