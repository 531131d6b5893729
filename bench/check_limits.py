#!/usr/bin/env python3
"""Tries the program past each limit, and below them at the usual size and ten times it.

Prints the CPU time and peak memory of each case. Exits 1 if an input past a limit is not refused
by name within `ulimit -t 5 -v 2000000`, or if ten times the input takes over 20 times the time.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BASELINE = ROOT / ".ci/accuracy/baseline"
MIB = 1 << 20
PROBE = "probes --model m --lengths 1024 --samples 1"
TOKENIZE = "tokenize --model m < text"
RUN = "run --model m --lengths 1024 --samples 1 --threads 1"
DRY_RUN = "run --model m --dry-run --config c.json"
CUSTOM = "probes --model m --samples 1 --tasks custom:file=t.json"


def write(name: str, content: str | bytes) -> None:
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def sparse(name: str, size: int, start: bytes = b"") -> None:
    write(name, start)
    os.truncate(name, size)


def change(name: str, **values: Any) -> None:
    old = json.loads(Path(name).read_text()) if Path(name).exists() else {}
    write(name, json.dumps(old | values))


def template(source: str) -> Callable[[], None]:
    return partial(write, "m/chat_template.jinja", source + "{{ messages[-1].content }}")


def looping(before: str, body: str) -> Callable[[], None]:
    loop = "{% for i in range(9999) %}"
    return template(before + loop * 2 + body + "{% endfor %}" * 2)


def recursing(before: str, body: str) -> Callable[[], None]:
    return template(before + "{% macro m() %}" + body + "{% endmacro %}{{ m() }}")


def tokenizer(text: str, **parts: Any) -> None:
    write("text", text)
    change("m/tokenizer.json", **parts)


def task(data: str, content: str | bytes) -> None:
    write(data, content)
    change("t.json", data=data, prompt="{{text}}", answers="answer")


def safetensors(tensors: int) -> None:
    entry = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    header = json.dumps({f"{i}.attn.bias": entry for i in range(tensors)}).encode()
    old = Path("m/model.safetensors").read_bytes()
    (length,) = struct.unpack("<Q", old[:8])
    header = header[:-1] + b"," + old[9 : 8 + length]
    write("m/model.safetensors", struct.pack("<Q", len(header)) + header + old[8 + length :])


def pickled(content: bytes) -> None:
    os.remove("m/model.safetensors")
    with zipfile.ZipFile("m/pytorch_model.bin", "w") as archive:
        archive.writestr("m/data.pkl", content)


def twice_packed() -> None:
    """Each layer alone grows less than 200 times, or stays below the size that is checked."""
    member = gzip.compress(b" " * 100_000 + b"\n" + os.urandom(600).hex().encode())
    with zipfile.ZipFile("f.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("f.gz", member * 50_000)


def large_table() -> None:
    task("d.csv", "")
    sparse("d.csv", 1025 * MIB, b"text,answer\n")


def sweep(budgets: int, lengths: int = 1, policy: str = "h2o") -> None:
    change("c.json", policies=policy, budgets=[f"{b + 1}t" for b in range(budgets)], samples=1)
    change("c.json", lengths=list(range(1024, 1024 + lengths)))


def stored_run(cells: int, samples: int) -> None:
    """The accuracy gate's baseline, with its first compressed cell and its samples repeated."""
    report = json.loads((BASELINE / "report.json").read_text())
    records = [json.loads(line) for line in (BASELINE / "samples.jsonl").read_text().splitlines()]
    keys = [{"policy": "full", "budget": None, "regime": None}]
    keys += [
        {"policy": f"h2o:recent={i // 10}", "budget": f"{i % 10 + 1}0%", "regime": "streaming"}
        for i in range(cells - 1)
    ]
    cut_cell = next(cell for cell in report["cells"] if cell["budget"])
    cut_record = next(record for record in records if record["budget"])
    report["cells"] = [
        (cut_cell if key["budget"] else report["cells"][0]) | key | {"n": samples} for key in keys
    ]
    report["config"]["plan"][0] |= {"samples": samples, "cells": keys}
    os.mkdir("r")
    write("r/report.json", json.dumps(report))
    lines = (
        json.dumps((cut_record if key["budget"] else records[0]) | key | {"sample": i}) + "\n"
        for i in range(samples)
        for key in keys
    )
    write("r/samples.jsonl", "".join(lines))


def long_journal_line() -> None:
    stored_run(2, 2)
    sparse("r/samples.jsonl", 8192 * MIB)


def vocabulary(size: int) -> None:
    file = json.loads(Path("m/tokenizer.json").read_text())
    tokens, merges = file["model"]["vocab"], file["model"]["merges"]
    for number in range(10, size):
        tokens.setdefault(str(number), len(tokens))
        merges.append([str(number)[:-1], str(number)[-1]])
    tokenizer("12345", **file)


def words(size: int) -> str:
    return "".join(f"Word {i} follows the last. " for i in range(size // 28))


def growing(count: int) -> dict[str, Any]:
    return {
        "type": "Sequence",
        "normalizers": [{"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"}] * count,
    }


def splitting(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


STEPS = "10000000 steps"
VALUE = "limit of 16.0 MiB"
HELD = "limit of 96.0 MiB"
FILLER = PROBE + " --filler "
# What is past its limit, how to make it, the command, and a part of the refusal.
PAST: list[tuple[str, Callable[[], None], str, str]] = [
    ("JSON file", lambda: sparse("c.json", 1025 * MIB), DRY_RUN, "limit of 1.0 GiB"),
    ("JSON nesting", lambda: write("c.json", "[" * 10**7), DRY_RUN, "limit of 128"),
    ("config.json", lambda: sparse("m/config.json", 65 * MIB), RUN, "limit of 64.0 MiB"),
    ("layers", lambda: change("m/config.json", num_hidden_layers=10**6), RUN, "to 4096"),
    ("hidden size", lambda: change("m/config.json", hidden_size=1 << 24), RUN, "limit of 131072"),
    (
        "safetensors header",
        lambda: sparse("m/model.safetensors", 99 * MIB, struct.pack("<Q", 90 * MIB) + b"{"),
        RUN,
        "limit of 16.0 MiB",
    ),
    ("tensors", lambda: safetensors(100_001), RUN, "limit of 100000 tensors"),
    ("pickle's objects", lambda: pickled(b"N" * 10**7), RUN, "4000000 objects"),
    ("pickle's size", lambda: pickled((b"U\xff" + b"a" * 255) * 10**5), RUN, "limit of 16 MiB"),
    (
        "token id",
        lambda: tokenizer("a", added_tokens=[{"id": 10**9, "content": "x"}]),
        TOKENIZE,
        "to 2000000",
    ),
    ("tokenizer's steps", lambda: tokenizer("a", normalizer=growing(99)), TOKENIZE, "limit of 64"),
    (
        "growth in a tokenizer",
        lambda: tokenizer("a" * 10**5, normalizer=growing(60)),
        TOKENIZE,
        "limit of 32 times",
    ),
    (
        "backtracking",
        lambda: tokenizer(("a" * 19 + "b") * 5000, pre_tokenizer=splitting("(a|a)+c|.")),
        TOKENIZE,
        "gave up",
    ),
    (
        "looking ahead",
        lambda: tokenizer("a" * 10**6, pre_tokenizer=splitting("a*b|.")),
        TOKENIZE,
        "gave up",
    ),
    (
        "looking ahead in a match",
        lambda: tokenizer("a" * 10**6, pre_tokenizer=splitting("(?:(?=.*).)*")),
        TOKENIZE,
        "gave up",
    ),
    (
        "combining marks",
        lambda: tokenizer("a" + "\u0301\u0316" * 10**6, normalizer={"type": "NFC"}),
        TOKENIZE,
        "limit of 1000",
    ),
    ("template's size", template("a" * 2 * MIB), PROBE, "limit of 1.0 MiB"),
    ("template's nesting", template("{{" + "(" * 10**5 + "}}"), PROBE, "limit of 100"),
    ("template's recursion", recursing("", "{{ m() }}"), PROBE, "limit of 500"),
    ("template's loops", looping("", ""), PROBE, STEPS),
    (
        "template's output",
        looping("{% set s = 'a' * 99999 %}", "{{ s }}"),
        PROBE,
        VALUE,
    ),
    (
        "template's select",
        template("{{ range(99999) | select('in', range(99999)) | list }}"),
        PROBE,
        STEPS,
    ),
    (
        "template's characters",
        looping("{% set s = 'a' * 999999 %}", "{{ s | first }}"),
        PROBE,
        VALUE,
    ),
    (
        "template's upper",
        looping("{% set s = 'a' * 999999 %}", "{% set t = s | upper %}"),
        PROBE,
        STEPS,
    ),
    (
        "template's tojson",
        looping("{% set s = 'a' * 999999 %}", "{% set t = s | tojson %}"),
        PROBE,
        STEPS,
    ),
    (
        "template's search",
        looping("{% set s = 'a' * 10**7 %}", "{{ s[:999999] + 'b' in s }}"),
        PROBE,
        STEPS,
    ),
    (
        "template's values",
        template(
            "{% set s = 'a' * 999999 %}" + "".join(f"{{% set v{i} = s * 16 %}}" for i in range(99))
        ),
        PROBE,
        HELD,
    ),
    (
        "template's captures",
        recursing("{% set s = 'a' * 10**6 %}", "{{ s }}{{ m() }}"),
        PROBE,
        HELD,
    ),
    (
        "template's lists",
        recursing("{% set s = 'a' * 250000 %}", "{% set l = s | list %}{{ m() }}"),
        PROBE,
        HELD,
    ),
    ("data line", lambda: sparse("f.txt", 1000 * MIB), FILLER + "f.txt", "limit of 256 MiB"),
    (
        "JSON record",
        lambda: task("d.json", '{"text": [\n' + f'"{"a" * MIB}",\n' * 260),
        CUSTOM,
        "limit of 256 MiB",
    ),
    ("filler", lambda: sparse("f.txt", 1025 * MIB, b"a\n"), FILLER + "f.txt", "1.0 GiB"),
    ("table", large_table, CUSTOM, "limit of 1.0 GiB"),
    ("columns", lambda: task("d.csv", "text,answer" + ",a" * 10**6), CUSTOM, "16384 columns"),
    (
        "column's name",
        lambda: task("d.csv", "text,answer," + "a" * MIB + "\n1,2,3" * 10**6),
        CUSTOM,
        "limit of 1024",
    ),
    (
        "gzip's expansion",
        lambda: write("f.gz", gzip.compress(b" \n" * MIB) * 9999),
        FILLER + "f.gz",
        "200 times",
    ),
    ("gzip inside zip", twice_packed, FILLER + "f.zip", "200 times"),
    ("journal line", long_journal_line, "gate r --max-drop 0.1", "limit of 64.0 MiB"),
    (
        "gate rules",
        lambda: sparse("g.json", 2 * MIB),
        f"gate '{BASELINE}' --config g.json",
        "limit of 1.0 MiB",
    ),
    (
        "spec",
        lambda: sweep(1, 1, "h2o" + "".join(f":k{i}=1" for i in range(10**6))),
        DRY_RUN,
        "limit of 4096",
    ),
    ("list", lambda: sweep(10**6), DRY_RUN, "limit of 10000 items"),
    (
        "swept values",
        lambda: sweep(
            1,
            1,
            "all:sinks="
            + "+".join(map(str, range(99)))
            + ":drop="
            + "+".join(map(str, range(1, 99))),
        ),
        DRY_RUN,
        "limit of 10000 comb",
    ),
    ("cells of a task", lambda: sweep(9999, 1, "all"), DRY_RUN, "limit of 10000 cells"),
    ("cells", lambda: sweep(9999, 3000), DRY_RUN, "limit of 100000 cells"),
    ("records", lambda: sweep(99), DRY_RUN + " --samples 1000000", "50000000"),
]
# What is measured, its usual size, how to make it at a size, and the command.
BELOW: list[tuple[str, int, Callable[[int], None], str]] = [
    ("tensors", 1000, safetensors, RUN),
    ("vocabulary", 150_000, vocabulary, TOKENIZE),
    ("bytes tokenised", MIB, lambda n: tokenizer(words(n)), TOKENIZE),
    ("bytes in one word", 100_000, lambda n: tokenizer("the" * (n // 3)), TOKENIZE),
    (
        "spaces in a row",
        100_000,
        lambda n: tokenizer(" " * n + "a", pre_tokenizer=splitting(r"\s*[\r\n]+|\s+(?!\S)|\s+")),
        TOKENIZE,
    ),
    (
        "a probe's tokens",
        100_000,
        lambda n: change("c.json", lengths=n),
        "probes --model m --samples 1 --beyond-window --config c.json",
    ),
    (
        "bytes of filler",
        5 * MIB,
        lambda n: write("f.txt", words(n).replace("0 follows", "\n")),
        FILLER + "f.txt",
    ),
    (
        "JSON Lines records",
        20_000,
        lambda n: task("d.jsonl", '{"text": "Is it so?", "answer": ["yes"]}\n' * n),
        CUSTOM,
    ),
    (
        "CSV rows",
        20_000,
        lambda n: task("d.csv", "text,answer\n" + "Is it so?,\"['yes']\"\n" * n),
        CUSTOM,
    ),
    ("cells, planned", 1000, sweep, DRY_RUN),
    ("cells, as a table", 1000, lambda n: stored_run(n, 2), "report r"),
    ("cells, as HTML", 1000, lambda n: stored_run(n, 2), "report r --format html"),
    (
        "cells, gated",
        1000,
        lambda n: stored_run(n, 2),
        "gate r --baseline r --max-drop 0.1 --observed",
    ),
    ("cells, merged", 1000, lambda n: stored_run(n, 2), "merge r --out o"),
    (
        "records, gated",
        10_000,
        lambda n: stored_run(10, n // 10),
        "gate r --baseline r --max-drop 0.1",
    ),
    ("records, merged", 10_000, lambda n: stored_run(10, n // 10), "merge r --out o"),
]


class Outcome(NamedTuple):
    code: int
    message: str
    seconds: float
    mebibytes: float

    def cost(self) -> str:
        return f"{self.seconds:6.2f} s {self.mebibytes:5.0f} MiB"


def attempt(program: Path, make: Callable[[], None], command: str, limits: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        shutil.copytree(ROOT / "tests/fixtures/models/llama", "m")
        # In a process of its own, as the program's peak would start from this one's.
        maker = multiprocessing.get_context("fork").Process(target=make)
        maker.start()
        maker.join()
        line = f'ulimit {limits}; exec "$0" {command} > out 2> err'
        process = subprocess.Popen(["bash", "-c", line, program], env={"HF_HUB_OFFLINE": "1"})
        _, status, usage = os.wait4(process.pid, 0)
        message = Path("err").read_text(errors="replace")
        os.chdir(ROOT)
    seconds = usage.ru_utime + usage.ru_stime
    return Outcome(os.waitstatus_to_exitcode(status), message, seconds, usage.ru_maxrss / 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="`past`, `below`, or parts of cases' names")
    parser.add_argument("--program", type=Path, default=ROOT / "build/kvstress")
    args = parser.parse_args()
    program = args.program.resolve()
    faults = 0

    def is_chosen(name: str) -> bool:
        return not args.only or any(part in name for part in args.only)

    def show(text: str, passed: bool, outcome: Outcome) -> int:
        print(
            text
            + ("" if passed else f"  FAULT, exit {outcome.code}: {outcome.message[-200:].strip()}"),
            flush=True,
        )
        return 0 if passed else 1

    names = [f"past {case[0]}" for case in PAST] + [f"below {case[0]}" for case in BELOW]
    if not any(map(is_chosen, names)):
        parser.error("no case has such a name")
    for name, make, command, refusal in PAST:
        if is_chosen("past " + name):
            past = attempt(program, make, command, "-t 5 -v 2000000")
            refused = past.code == 2 and refusal in past.message
            faults += show(f"past  {name:<24}{past.cost()}", refused, past)
    for name, size, sized, command in BELOW:
        if is_chosen("below " + name):
            usual, large = (
                attempt(program, partial(sized, n), command, "-t 60") for n in (size, 10 * size)
            )
            # A gate may fail or be undecided. A crash, or the time limit, gives a negative code.
            ended = usual.code == large.code and large.code in (0, 1, 3)
            linear = ended and large.seconds < 20 * max(usual.seconds, 0.05)
            faults += show(
                f"below {name:<24}{usual.cost()} for {size:>9,}; x10 {large.cost()}", linear, large
            )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
