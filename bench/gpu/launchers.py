"""What the scripts of the steps share: the two forms of kvstress, as run.py has found them."""

import argparse
import json
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def step_parser(description: str | None, checks: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("check", choices=list(checks))
    parser.add_argument("--native", type=shlex.split, required=True, help="the plain program")
    parser.add_argument("--borrowed", type=shlex.split, required=True, help="the Python package's")
    parser.add_argument("--device", required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--length", type=int, required=True)
    return parser


def json_of(flags: argparse.Namespace, engine: str, line: str, given: object = None) -> Any:
    """Runs a command in a process of its own, which gives the GPU's memory back as it ends."""
    command = [*(flags.native if engine == "native" else flags.borrowed), *line.split()]
    command += ["--engine", engine, "--model", str(flags.model), "--device", flags.device]
    if engine == "transformers" and flags.device == "cpu":
        command += ["--simd", "torch"]
    print("kvstress", line, "--engine", engine)
    done = subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"kvstress ended with status {done.returncode}")
    return json.loads(done.stdout)
