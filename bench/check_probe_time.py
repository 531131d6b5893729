#!/usr/bin/env python3
"""Measure the processor time of making a sample, for every probe and each kind of RULER task.

It is the difference between `kvstress probes` with many samples and with one, so loading the
tokenizer is left out and printing the sample is not. Exits 1 if a token at the longest length costs
over twice what it does at the shortest.
"""

import argparse
import resource
import subprocess
import sys

TASKS = "uuid,passkey,lookalike,overwrite,late_query,multi_turn,decoy,latent,copy,instruction"
TASKS += ",late_recall,niah_single_2,niah_multikey_3,vt,cwe,fwe"
LENGTHS = (2_000, 128_000)
TOKENS_TIMED = 256_000


def seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def microseconds_a_token(program: str, task: str, length: int) -> float:
    size = [f"{task}:gap={length}"] if task == "late_recall" else [task, "--lengths", str(length)]
    command = [program, "probes", "--beyond-window", "--tasks", *size, "--samples"]
    samples = TOKENS_TIMED // length
    extra = seconds([*command, str(1 + samples)]) - seconds([*command, "1"])
    return 1e6 * extra / (samples * length)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/kvstress")
    parser.add_argument("--tasks", default=TASKS)
    arguments = parser.parse_args()
    print(f"{'microseconds a token at':24}" + "".join(f"{length:>9}" for length in LENGTHS))
    is_linear = True
    for task in arguments.tasks.split(","):
        costs = [microseconds_a_token(arguments.program, task, length) for length in LENGTHS]
        print(f"{task:24}" + "".join(f"{cost:9.2f}" for cost in costs), flush=True)
        is_linear = is_linear and costs[-1] <= 2 * costs[0]
    return 0 if is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
