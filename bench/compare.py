"""Times kvstress and its peers side by side, and prints the ratios. Start it with bench/run."""

import argparse
import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peers
from huggingface_hub import snapshot_download
from write_gguf import write_f16_gguf

BUILD = Path(__file__).resolve().parent.parent / "build"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ZERO_SHOT_MODEL = "openai-community/gpt2"
PROMPT_TOKENS = 2048
DEEP_TOKENS = 8192
LONG_TOKENS = 16384
NEW_TOKENS = 32
SWEEP_POLICIES = ["streamingllm", "tova", "snapkv", "knorm", "keydiff"]
SWEEP_PERCENTS = [75, 50, 33, 25, 20, 10]
ALL_CELLS = [("full", 100), *itertools.product(SWEEP_POLICIES, SWEEP_PERCENTS)]
# One for each policy. They keep 37.6% on average, as all the cells do.
FIVE_CELLS = list(zip(SWEEP_POLICIES, [75, 50, 33, 20, 10], strict=True))


@dataclass
class Result:
    work: str
    peer: str
    own_seconds: float
    peer_seconds: float
    must_reach: float  # The least speed-up that counts.
    limit: str = ""  # What bounds the work,
    share: float = 0  # how much of that it uses,
    must_use: float = 0  # and the least that counts.

    @property
    def speed_up(self) -> float:
        return self.peer_seconds / self.own_seconds

    @property
    def is_met(self) -> bool:
        return self.speed_up >= self.must_reach and self.share >= self.must_use

    def row(self) -> str:
        found = f"{self.speed_up:.2f}×" + (
            f", {self.share:.0%} of {self.limit}" if self.limit else ""
        )
        target = f"{self.must_reach:.3g}×" + (f", {self.must_use:.0%}" if self.must_use else "")
        return (
            f"| {self.work} | {show_seconds(self.own_seconds)} | {self.peer} "
            f"| {found} | {target}{'' if self.is_met else ', missed'} |"
        )


def show_seconds(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms" if seconds < 1 else f"{seconds:.3g} s"


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
        self.config = json.loads((self.folder / "config.json").read_text())
        self.scratch = tempfile.TemporaryDirectory()

    def limits(self) -> Any:
        """Measured beside each row that uses them, as a shared machine's speed drifts."""
        return json.loads(
            subprocess.check_output([BUILD / "machine_limits", str(self.args.threads)])
        )

    @functools.cached_property
    def torch(self) -> peers.Torch:
        return peers.Torch(self.folder, self.args.threads)

    @functools.cached_property
    def gguf(self) -> Path:
        path = Path(self.scratch.name) / "model.gguf"
        write_f16_gguf(self.folder, path)
        return path

    def kvstress(self, *words: object) -> str:
        package = [sys.executable, "-m", "kvstress"]
        # The PyTorch peers keep their caches in f32.
        command = [
            *(package if "--engine" in words else [BUILD / "kvstress"]),
            *words,
            *([] if "--kv" in words or words[0] == "selftest" else ["--kv", "f32"]),
        ]
        command += ["--device", "cpu", "--threads", self.args.threads]
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return done.stdout

    def bench(self, tokens: int, *flags: object, new_tokens: int = NEW_TOKENS) -> Any:
        size = ["--lengths", tokens + new_tokens, "--max-new-tokens", new_tokens, "--beyond-window"]
        return json.loads(self.kvstress("bench", "--json", "--model", self.folder, *size, *flags))

    def in_turn(self, *timings: Callable[[], float], repeats: int = 0) -> list[float]:
        """Medians of alternating timings, so that a change in the machine's mood meets all."""
        rounds = [[timing() for timing in timings] for _ in range(repeats or self.args.repeats)]
        return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]

    def reading_seconds(self, tokens: int, *flags: object) -> float:
        """The faster of two, as for the peer."""
        timed = self.bench(tokens, "--policies", "full", "--repeats", 2, *flags, new_tokens=2)
        return float(timed["cells"][0]["first_token_seconds"])

    def prompt_flops(self, tokens: int) -> float:
        """What a prompt needs: the last layer has only to cache its keys and values."""
        hidden, layers = self.config["hidden_size"], self.config["num_hidden_layers"]
        kv = hidden * self.config["num_key_value_heads"] // self.config["num_attention_heads"]
        rest = hidden * (2 * hidden + 3 * self.config["intermediate_size"]) + hidden * tokens
        return float(2 * tokens * (layers * 2 * hidden * kv + (layers - 1) * rest))

    def sweep(self) -> Iterator[Result]:
        cells = ["--policies", ",".join(SWEEP_POLICIES), "--regimes", "before-question"]
        cells += ["--budgets", ",".join(f"{percent}%" for percent in SWEEP_PERCENTS)]

        def own(tokens: int, repeats: int, *flags: object) -> float:
            timing = self.bench(tokens, *cells, "--sweep", "--repeats", repeats, *flags)["sweeps"][
                0
            ]
            assert timing["cells"] == len(ALL_CELLS)
            return float(timing["seconds"])

        native = own(PROMPT_TOKENS, self.args.repeats)
        borrowed = own(PROMPT_TOKENS, self.args.repeats, "--engine", "transformers")
        peer = self.torch.sweep(PROMPT_TOKENS, NEW_TOKENS, ALL_CELLS)
        yield Result(f"Sweep at {PROMPT_TOKENS:,}", "kvpress", native, peer, 27)
        yield Result("The same through transformers", "kvpress", borrowed, peer, 10)
        peer = self.torch.sweep(DEEP_TOKENS, NEW_TOKENS, FIVE_CELLS) / 5 * len(ALL_CELLS)
        yield Result(f"Sweep at {DEEP_TOKENS:,}", "kvpress, scaled", own(DEEP_TOKENS, 2), peer, 27)

    def prompt(self) -> Iterator[Result]:
        for tokens, must_reach in ((PROMPT_TOKENS, 1.2), (4096, 1.1), (LONG_TOKENS, 1.3)):
            is_long = tokens == LONG_TOKENS
            limit = self.limits()["flops_per_second"]
            own, peer = self.in_turn(
                functools.partial(self.reading_seconds, tokens),
                functools.partial(self.torch.read_prompt, tokens),
                repeats=1 if is_long else 0,
            )
            share = self.prompt_flops(tokens) / own / limit
            yield Result(
                f"Reading {tokens:,}",
                "PyTorch",
                own,
                peer,
                must_reach,
                "f32",
                share,
                0.75 * is_long,
            )

    def stored(self) -> Iterator[Result]:
        machine = self.kvstress("selftest", "--precision", "stored").splitlines()[0]
        if "bf16 products" not in machine:
            print("--precision stored is left out: there are no bf16 instructions", file=sys.stderr)
            return
        torch = peers.Torch(self.folder, self.args.threads, "bfloat16")
        own, in_f32, peer = self.in_turn(
            lambda: self.reading_seconds(PROMPT_TOKENS, "--kv", "bf16", "--precision", "stored"),
            lambda: self.reading_seconds(PROMPT_TOKENS, "--kv", "bf16"),
            lambda: torch.read_prompt(PROMPT_TOKENS),
        )
        yield Result(
            f"Reading {PROMPT_TOKENS:,}, `--precision stored`", "our f32", own, in_f32, 1.4
        )
        yield Result("The same", "PyTorch bf16", own, peer, 1)

    def llama_cpp(self, depth: int, cache: str) -> Callable[[], float]:
        """Times a step, with the faster of flash attention on and off. Quantised values need it."""
        variants = [
            peers.LlamaCpp(self.gguf, self.args.threads, flash_attention, depth, cache)
            for flash_attention in ([False, True] if cache == "f16" else [True])
        ]
        return lambda: min(variant.step_seconds(NEW_TOKENS - 1) for variant in variants)

    def decode(self) -> Iterator[Result]:
        timed: dict[str, Any] = {}

        def own_seconds() -> float:
            timed.update(self.bench(PROMPT_TOKENS, "--policies", "full")["cells"][0])
            return float(timed["step_seconds"])

        own, peer = self.in_turn(own_seconds, self.llama_cpp(PROMPT_TOKENS, "f16"))
        # A step reads all the weights and the whole cache once.
        share = timed["peak_bytes"] / own / self.limits()["bytes_per_second"]
        yield Result(f"Decoding at {PROMPT_TOKENS:,}", "llama.cpp", own, peer, 1.4, "memory", share)

    def narrow(self) -> Iterator[Result]:
        def step_seconds(cache: str) -> float:
            # One reading of the prompt serves many steps, as it takes far longer than they do.
            flags = ["--policies", "full", "--repeats", 1, "--kv", cache]
            return float(
                self.bench(DEEP_TOKENS, *flags, new_tokens=257)["cells"][0]["step_seconds"]
            )

        wider, wider_seconds = "f32", step_seconds("f32")
        for cache in ("bf16", "q8_0", "q4_0"):
            is_16_bit = cache == "bf16"
            own = step_seconds(cache)
            peer = self.in_turn(self.llama_cpp(DEEP_TOKENS, "f16" if is_16_bit else cache))[0]
            work = f"Decoding at {DEEP_TOKENS:,}, {cache}"
            yield Result(work, f"our {wider}", own, wider_seconds, 1.25 if is_16_bit else 1)
            yield Result("The same", "llama.cpp", own, peer, 1.6 if is_16_bit else 1)
            if is_16_bit:
                wider, wider_seconds = cache, own

    def streaming(self) -> Iterator[Result]:
        def seconds(tokens: int, policies: list[str]) -> dict[str, float]:
            flags = ["--policies", ",".join(policies), "--budgets", "50%", "--regimes", "streaming"]
            rounds = [
                self.bench(tokens, "--repeats", 1, *flags)["cells"]
                for _ in range(self.args.repeats)
            ]
            return {
                cells[0]["policy"]: statistics.median(
                    cell["first_token_seconds"] + (NEW_TOKENS - 1) * cell["step_seconds"]
                    for cell in cells
                )
                for cells in zip(*rounds, strict=True)
            }

        for tokens, targets in (
            (PROMPT_TOKENS, {"scissorhands": 1 / 1.2, "h2o": 0.5}),
            (DEEP_TOKENS, {"h2o": 1}),
        ):
            timed = seconds(tokens, list(targets))
            for policy, target in targets.items():
                work = f"Streaming {tokens:,}, `{policy}`"
                yield Result(work, "our `full`", timed[policy], timed["full"], target)

    def quest(self) -> Iterator[Result]:
        cells = ["--policies", "quest", "--budgets", "12.5%", "--regimes", "decoding"]
        # A step also reads the weights, which outweigh a single sequence's cache in 16 bits.
        for cache, batch in (("f32", 1), ("bf16", 4)):
            flags = [*cells, "--kv", cache, "--batch", batch, "--repeats", 1]
            full, own = self.bench(DEEP_TOKENS, *flags, new_tokens=257)["cells"]
            work = f"Decoding at {DEEP_TOKENS:,}, `quest`, {cache}, batch {batch}"
            yield Result(work, "our `full`", own["step_seconds"], full["step_seconds"], 1.5)

    def piqa(self) -> Iterator[Result]:
        if self.args.data_dir is None:
            print("PIQA is left out: it needs --data-dir", file=sys.stderr)
            return
        self.kvstress("bench", "--model", ZERO_SHOT_MODEL, "--lengths", 64)  # Downloads it.
        with tempfile.TemporaryDirectory() as out:
            flags = ["--model", ZERO_SHOT_MODEL, "--tasks", "piqa", "--policies", "full"]
            flags += ["--data-dir", str(self.args.data_dir), "--out", out]
            own = peers.seconds_of(self.kvstress, "run", *flags)
        peer, batch = peers.lm_eval_seconds(
            ZERO_SHOT_MODEL, "piqa", self.args.data_dir, self.args.threads
        )
        yield Result("PIQA on GPT-2", f"lm-eval, batch {batch}", own, peer, 1 / 0.7)


def main() -> int:
    parts = ["sweep", "prompt", "stored", "decode", "narrow", "streaming", "quest", "piqa"]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path, help="holds piqa/valid.jsonl and its labels")
    args = parser.parse_args()

    comparison = Comparison(args)
    limits = comparison.limits()
    print(
        f"{args.threads} threads. The machine's limits: {limits['flops_per_second'] / 1e9:.0f} "
        f"GFLOP/s in f32 and {limits['bytes_per_second'] / 1e9:.0f} GB/s.\n\n"
        "| Work | Time | Against | Speed | Target |\n|---|--:|---|--:|--:|"
    )
    all_met = True
    for part in args.only:
        for result in getattr(comparison, part)():
            print(result.row(), flush=True)
            all_met &= result.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
