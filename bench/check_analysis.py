#!/usr/bin/env python3
"""Hold `kvstress analyze` against NumPy on transformers' attention weights and hidden states.

Needs torch, transformers, numpy and scipy. A model is a folder or a Hugging Face id. Exits 1 unless
every figure, and both ends of its interval, is within the tolerance. With --random it holds random
weights against those that transformers initialises, and their intervals must overlap. With --memory
it measures the program's peak memory at several lengths instead.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts/golden"))

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
REGIMES = ["streaming", "before-question"]
# A weight within rounding of a threshold may fall on either side, and moves a whole token.
TIE_SCALES = [1 - 1e-5, 1 + 1e-5]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--program", default=str(ROOT / "build/kvstress"))
    parser.add_argument("--text", default="built-in")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--tolerance", type=float, default=1e-3, help="relative above 1")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--memory", type=int, nargs="+", metavar="LENGTH")
    return parser.parse_args()


def command(model: str, length: int, samples: int, arguments: argparse.Namespace) -> list[str]:
    flags = {
        "model": model,
        "text": arguments.text,
        "lengths": length,
        "samples": samples,
        "threads": arguments.threads,
        "device": arguments.device,
        "precision": "f32",
        "kv": "f32",
    }
    if arguments.random:
        flags["weights"] = "random"
    else:
        flags["heads"] = "mean,1"
        flags["policies"] = "streamingllm"
        flags["budgets"] = f"{length // 5}t"
        flags["regimes"] = REGIMES[0] if arguments.memory else ",".join(REGIMES)
    words = [f"--{name}={value}" for name, value in flags.items()]
    return [arguments.program, "analyze", *words, "--ids", "--json"]


def differences(found: Any, expected: Any, path: str) -> Iterator[tuple[float, str]]:
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            yield from differences(found[key], value, f"{path}/{key}")
    elif isinstance(expected, list):
        for index, (one, value) in enumerate(zip(found, expected, strict=True)):
            yield from differences(one, value, f"{path}/{index}")
    elif isinstance(expected, float) and found is not None:
        difference = abs(found - expected) / max(1, abs(expected))
        yield difference if difference == difference else float("inf"), path
    else:
        yield 0 if found == expected else float("inf"), path


def analyze(name: str, arguments: argparse.Namespace) -> Any:
    words = command(name, arguments.length, arguments.samples, arguments)
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)["results"][
        0
    ]


def check(name: str, arguments: argparse.Namespace) -> bool:
    import numpy_analysis as reference  # Its memory must not count towards the program's peak.

    length = arguments.length
    found = analyze(name, arguments)
    model = reference.load(name)
    passages = found["passage_ids"]
    passes = [reference.read(model, ids) for ids in passages]
    rows = [
        reference.map_row(passes[0], layer, head, position)
        for position in [length // 2, length // 4 * 3, length - 1]
        for layer in range(len(passes[0].attention))
        for head in [None, 1]
    ]
    step = -(-length // 16)
    expected = {
        "persistence": reference.persistence(passes, model.config),
        "mlp": reference.mlp(passes),
        "maps": {"rows": rows},
        "errors": [reference.errors(model, passages, length // 5, r, step) for r in REGIMES],
    }
    passed = True
    for part, figures in expected.items():
        compared = list(differences(found[part], figures, part))
        if part == "persistence" and max(compared)[0] > arguments.tolerance:
            print(f"{name}: {part}: worst {max(compared)[0]:.1e} before allowing for ties")
            for scale in TIE_SCALES:
                moved = reference.persistence(passes, model.config, scale)
                compared = list(map(min, compared, differences(found[part], moved, part)))
        worst, place = max(compared)
        passed &= worst <= arguments.tolerance
        print(f"{name}: {part}: {len(compared)} numbers, worst {worst:.1e} at {place}", flush=True)
    return passed


def check_random(name: str, arguments: argparse.Namespace) -> bool:
    import numpy_analysis as reference

    found = analyze(name, arguments)
    passes = []
    for seed, ids in enumerate(found["passage_ids"]):
        model = reference.initialise(name, seed)
        passes.append(reference.read(model, ids))
    pairs = [("mlp", found["mlp"], reference.mlp(passes))]
    variants = zip(found["persistence"], reference.persistence(passes, model.config), strict=True)
    pairs += [(f"{own['threshold']} {own['heads']}", own, other) for own, other in variants]
    passed = True
    for part, own, other in pairs:
        for figure, theirs in other["all_layers"].items():
            ours = own["all_layers"][figure]
            if isinstance(theirs, dict) and ours and min(ours["n"], theirs["n"]) > 1:
                agrees = ours["low"] <= theirs["high"] and theirs["low"] <= ours["high"]
                passed &= agrees
                values = f"{ours['value']:.4f} against {theirs['value']:.4f}"
                print(f"{name}: {part} {figure}: {values}{'' if agrees else ', apart'}", flush=True)
    return passed


def measure_memory(name: str, arguments: argparse.Namespace) -> None:
    for length in arguments.memory:
        words = [*command(name, length, 1, arguments), "--beyond-window"]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{name} failed at length {length}")
        print(
            f"{name}: {length} tokens: a peak of {usage.ru_maxrss / 1024:.0f} MiB; "
            f"one head's matrix would be {4 * length**2 / 2**20:.0f} MiB",
            flush=True,
        )


def main() -> None:
    arguments = parse_arguments()
    if arguments.memory:
        for name in arguments.models:
            measure_memory(name, arguments)
        return
    outcomes = [
        (check_random if arguments.random else check)(name, arguments) for name in arguments.models
    ]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
