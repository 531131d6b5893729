"""Times PyTorch on the work that `kvstress bench` did, and prints the ratios against the targets.

The model is a Llama with random bf16 weights. Exits 3 if a target is missed or cannot be judged.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional

QUESTION_TOKENS = 16
REPEATS = 3
PRESSES = {
    "streamingllm": "StreamingLLMPress",
    "tova": "TOVAPress",
    "snapkv": "SnapKVPress",
    "knorm": "KnormPress",
    "keydiff": "KeyDiffPress",
}


def seconds_of(work: Callable[..., object], *arguments: object, **options: object) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    work(*arguments, **options)
    wait()
    return time.perf_counter() - start


@dataclass
class Cache:
    entries: Any  # [layer][keys, values][1][KV head][slot][component], allocated once.
    held: int = 0
    seen: int = 0


class PlainLlama:
    """Eager PyTorch with SDPA and fused projections. It needs nothing but torch."""

    def __init__(self, config: dict[str, Any], length: int) -> None:
        hidden, mlp = config["hidden_size"], config["intermediate_size"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_dim = hidden // self.heads
        self.length = length
        qkv = (self.heads + 2 * self.kv_heads) * self.head_dim

        def matrix(outputs: int, inputs: int) -> Any:
            return torch.randn(outputs, inputs, dtype=torch.bfloat16).mul_(inputs**-0.5)

        shapes = [(qkv, hidden), (hidden, hidden), (2 * mlp, hidden), (hidden, mlp)]
        self.layers = [[matrix(*s) for s in shapes] for _ in range(config["num_hidden_layers"])]
        self.embedding = matrix(config["vocab_size"], hidden)
        self.head = matrix(config["vocab_size"], hidden)
        self.scale = torch.ones(hidden, dtype=torch.bfloat16)
        speeds = config["rope_theta"] ** (-torch.arange(0, self.head_dim, 2) / self.head_dim)
        angles = torch.outer(torch.arange(length), speeds).repeat(1, 2)
        self.cosines, self.sines = angles.cos().bfloat16(), angles.sin().bfloat16()

    def new_cache(self) -> Cache:
        shape = (len(self.layers), 2, 1, self.kv_heads, self.length, self.head_dim)
        return Cache(self.scale.new_empty(shape))

    def random_ids(self, count: int) -> Any:
        return torch.randint(len(self.embedding), (count,), device=self.scale.device)

    def norm(self, x: Any) -> Any:
        return functional.rms_norm(x, self.scale.shape, self.scale, 1e-5)

    def attend(self, qkv: Any, entries: Any, cache: Cache) -> Any:
        count, end = len(qkv), cache.held + len(qkv)
        heads = qkv.view(1, count, -1, self.head_dim).transpose(1, 2)
        turned, values = heads.split([self.heads + self.kv_heads, self.kv_heads], dim=1)
        first, second = turned.chunk(2, dim=-1)
        rows = slice(cache.seen, cache.seen + count)
        turned = turned * self.cosines[rows] + torch.cat((-second, first), -1) * self.sines[rows]
        entries[0, :, :, cache.held : end] = turned[:, self.heads :]
        entries[1, :, :, cache.held : end] = values
        # is_causal aligns its triangle with the first key, so a question needs a mask.
        is_question = cache.held > 0 and count > 1
        mask = qkv.new_ones(count, end, dtype=torch.bool).tril(cache.held) if is_question else None
        out = functional.scaled_dot_product_attention(
            turned[:, : self.heads],
            *entries[:, :, :, :end],
            attn_mask=mask,
            is_causal=cache.held == 0,
            enable_gqa=True,
        )
        return out.transpose(1, 2).reshape(count, -1)

    def feed(self, ids: Any, cache: Cache) -> Any:
        """Returns the next token's id, as a tensor of one."""
        x = self.embedding[ids]
        for (qkv, out, mlp_in, mlp_out), entries in zip(self.layers, cache.entries, strict=True):
            x = torch.addmm(x, self.attend(self.norm(x) @ qkv.T, entries, cache), out.T)
            gate, up = (self.norm(x) @ mlp_in.T).chunk(2, dim=-1)
            x = torch.addmm(x, functional.silu(gate) * up, mlp_out.T)
        cache.held += len(ids)
        cache.seen += len(ids)
        return (self.norm(x[-1:]) @ self.head.T).argmax(-1)

    def decode(self, cache: Cache, steps: int) -> None:
        token = self.random_ids(1)
        for _ in range(steps):
            token = self.feed(token, cache)
            token.item()  # A real reply checks each token for its end.

    def serve(self, new_tokens: int) -> tuple[float, float]:
        """The seconds of the prompt, and of one step."""
        cache = self.new_cache()
        prompt = seconds_of(self.feed, self.random_ids(self.length - new_tokens), cache)
        return prompt, seconds_of(self.decode, cache, new_tokens - 1) / (new_tokens - 1)

    def run_cell(self, share: float, new_tokens: int) -> None:
        """Reads the prompt anew, as kvpress does for each cell. Its cut costs nothing."""
        cache = self.new_cache()
        self.feed(self.random_ids(self.length - new_tokens - QUESTION_TOKENS), cache)
        cache.held = int(cache.held * share)
        self.feed(self.random_ids(QUESTION_TOKENS), cache)
        self.decode(cache, new_tokens - 1)


def kvpress_sweep(
    config: dict[str, Any],
    length: int,
    new_tokens: int,
    cells: list[tuple[str, float]],
    device: Any,
) -> float:
    import kvpress
    from transformers import AutoModelForCausalLM, LlamaConfig

    with device:
        model = AutoModelForCausalLM.from_config(
            LlamaConfig(**config), dtype=torch.bfloat16, attn_implementation="sdpa"
        ).eval()
    model.generation_config.eos_token_id = None  # Replies never stop early.
    # The pipeline is given ids, and its reply is not read.
    tokenizer = SimpleNamespace(model_max_length=length, decode=lambda *_, **__: "")
    pipeline = kvpress.KVPressTextGenerationPipeline(model, tokenizer, device=model.device)
    ids = torch.randint(config["vocab_size"], (1, length - new_tokens))
    sample = {"context_ids": ids[:, QUESTION_TOKENS:], "questions_ids": [ids[:, :QUESTION_TOKENS]]}
    presses = [getattr(kvpress, PRESSES[name])(compression_ratio=1 - kept) for name, kept in cells]
    pipeline.forward(sample, max_new_tokens=2)
    return sum(
        seconds_of(pipeline.forward, sample, press=press, max_new_tokens=new_tokens)
        for press in [None, *presses]
    )


def has_kvpress() -> bool:
    try:
        import kvpress  # noqa: F401
    except ImportError as error:
        print(f"kvpress is not used ({error}), so its target is not judged.")
        return False
    return True


def report(work: str, own: float, peer: float, target: float | None) -> bool:
    is_met = target is not None and peer / own >= target
    verdict = "-" if target is None else f"{target:g}x, {'met' if is_met else 'MISSED'}"
    print(f"{work:<36}{own:>10.4g} s{peer:>10.4g} s{peer / own:>9.2f}x  {verdict}", flush=True)
    return is_met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("serving", type=Path, help="the JSON of bench --policies full:kv=bf16")
    parser.add_argument("sweep", type=Path, help="the JSON of bench --sweep")
    parser.add_argument("--model", type=Path, required=True, help="a folder with config.json")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--policies", required=True, help=f"the sweep's, of {','.join(PRESSES)}")
    parser.add_argument("--budgets", required=True, help="the sweep's, in per cent")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    config = json.loads((arguments.model / "config.json").read_text())
    serving = json.loads(arguments.serving.read_text())
    (own,) = (cell for cell in serving["cells"] if cell["policy"] == "full:kv=bf16")
    (sweep,) = json.loads(arguments.sweep.read_text())["sweeps"]
    length, new_tokens = own["length"], serving["max_new_tokens"]
    shares = [float(budget.rstrip("%")) / 100 for budget in arguments.budgets.split(",")]
    cells = [(policy, share) for policy in arguments.policies.split(",") for share in shares]
    if (sweep["length"], sweep["cells"]) != (length, len(cells) + 1):
        sys.exit(f"{arguments.sweep} is not a sweep of {len(cells) + 1} cells at length {length}")

    device = torch.device("cuda:0" if arguments.device == "cuda" else arguments.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    print(f"{serving['simd']}; PyTorch {torch.__version__}; {length} tokens")
    uses_kvpress = has_kvpress()
    with device:  # Only here: a default device would slow each of the calls that are timed.
        model = PlainLlama(config, length)
    model.serve(new_tokens)
    prompts, steps = zip(*(model.serve(new_tokens) for _ in range(REPEATS)), strict=True)
    print(f"{'':<36}{'kvstress':>12}{'peer':>12}{'speed':>10}  target")
    met = [
        report("prompt, bf16 SDPA", own["first_token_seconds"], statistics.median(prompts), 1),
        report("decoding step, bf16 SDPA", own["step_seconds"], statistics.median(steps), 2),
    ]
    work = f"sweep of {sweep['cells']} cells"
    if uses_kvpress:
        del model
        peer = kvpress_sweep(config, length, new_tokens, cells, device)
        met.append(report(f"{work}, kvpress", sweep["seconds"], peer, 10))
    else:
        peer = sum(seconds_of(model.run_cell, kept, new_tokens) for _, kept in [("", 1), *cells])
        met.append(report(f"{work}, plain PyTorch", sweep["seconds"], peer, None))
    return 0 if all(met) else 3


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
