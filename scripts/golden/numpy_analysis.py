#!/usr/bin/env python3
"""What `kvstress analyze` should find, in NumPy on transformers' attention and hidden states.

As a program it writes tests/fixtures/analysis. Needs torch, transformers, numpy and scipy.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from scipy import stats
from transformers import AutoConfig, AutoModelForCausalLM

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
# Grouped heads, learned positions, post-norm, parallel, one KV head, and a sliding window.
TINY_MODELS = ["llama", "gpt2", "opt-350m", "neox", "falcon-7b", "mistral"]
SINKS = 4

Array = Any
Figures = dict[str, Any]


@dataclass
class Pass:
    """Lists are by layer."""

    attention: list[Array]
    outputs: list[Array]  # Of the heads, before the output projection.
    masked_outputs: list[Array]  # The same inputs, attending under `probe`.
    before_mlp: list[Array]
    mlp: list[Array]
    after_layer: list[Array]
    logprobs: Array


def load(model: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager"
    ).eval()


def initialise(model: str, seed: int) -> Any:
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(
        AutoConfig.from_pretrained(model), dtype=torch.float32, attn_implementation="eager"
    ).eval()


def child(module: Any, *names: str) -> Any:
    return next(getattr(module, name) for name in names if hasattr(module, name))


def array(value: Any) -> Array:
    tensor = value[0] if isinstance(value, tuple) else value
    return tensor.reshape(-1, tensor.shape[-1]).double().numpy()


def read(model: Any, ids: list[int], seen: Array | None = None, probe: Array | None = None) -> Pass:
    """Query i sees key j only where seen[i, j]."""
    found = Pass([], [], [], [], [], [], None)
    inputs: list[Array] = []
    post_norm = not getattr(model.config, "do_layer_norm_before", True)

    def masked(kwargs: dict[str, Any], visible: Array) -> dict[str, Any]:
        hidden = torch.from_numpy(~visible)
        return kwargs | {"attention_mask": kwargs["attention_mask"].masked_fill(hidden, -1e30)}

    def before_attention(module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if probe is not None:
            module.forward(*args, **masked(kwargs, probe))
            found.masked_outputs.append(found.outputs.pop())
        return args, kwargs if seen is None else masked(kwargs, seen)

    def after_attention(_module: Any, _args: Any, output: Any) -> None:
        found.attention.append(output[1][0].double().numpy())
        if not post_norm:
            found.before_mlp.append(inputs[-1] + array(output))

    def keep_input(values: list[Array]) -> Callable[..., None]:
        return lambda _module, args: values.append(array(args[0]))

    def keep_output(values: list[Array]) -> Callable[..., None]:
        return lambda _module, _args, output: values.append(array(output))

    hooks = []
    for name, layer in model.named_modules():
        if not re.search(r"\.(layers|h)\.\d+$", name):
            continue
        attention = child(layer, "self_attn", "attn", "attention", "self_attention")
        projection = child(attention, "o_proj", "c_proj", "out_proj", "dense")
        hooks += [
            layer.register_forward_pre_hook(keep_input(inputs)),
            attention.register_forward_pre_hook(before_attention, with_kwargs=True),
            projection.register_forward_pre_hook(keep_input(found.outputs)),
            attention.register_forward_hook(after_attention),
            child(layer, "mlp", "fc2").register_forward_hook(keep_output(found.mlp)),
            layer.register_forward_hook(keep_output(found.after_layer)),
        ]
        if post_norm:
            norm = layer.self_attn_layer_norm
            hooks.append(norm.register_forward_hook(keep_output(found.before_mlp)))
    with torch.no_grad():
        logits = model(torch.tensor([ids]), use_cache=False, output_attentions=True).logits
    for hook in hooks:
        hook.remove()
    found.logprobs = logits[0].double().log_softmax(-1).numpy()
    return found


def mean(values: list[Any], least: float = 0, most: float = np.inf) -> Figures | None:
    """Over the passages that have a value."""
    known = [float(value) for value in values if not np.isnan(value)]
    if not known:
        return None
    value = float(np.mean(known))
    if len(known) == 1:
        return {"value": value, "n": 1}
    half = stats.t.ppf(0.975, len(known) - 1) * stats.sem(known)
    low, high = max(value - half, least), min(value + half, most)
    return {"value": value, "low": low, "high": high, "n": len(known)}


def set_sizes(attention: Array, threshold: str, scale: float = 1) -> Array:
    """|S1|, |S2| and that of their intersection, from [..., query, key]."""
    length = attention.shape[-1]
    t = length // 2
    level = 1 / t if threshold == "1/t" else 1 / np.arange(1, length + 1)[:, None]
    above = (attention > scale * level)[..., :t]
    if threshold == "1/i":
        above[..., 0, :] = False  # Nothing is above 1.
    first, second = above[..., :t, :].any(-2), above[..., t:, :].any(-2)
    return np.stack([first.sum(-1), second.sum(-1), (first & second).sum(-1)], -1)


def head_attention(found: Pass, heads: int) -> Array:
    """[layer, head, query, key], averaged within each of `heads` groups."""
    layers = np.stack(found.attention)
    return layers.reshape(len(layers), heads, -1, *layers.shape[2:]).mean(2)


def persistence_figures(sizes: Array, t: int) -> Figures:
    """From [passage, head, 3]."""
    counted = [heads[heads[:, 1] > 0] for heads in sizes]
    ratios = np.array([np.mean(c[:, 2] / c[:, 1]) if len(c) else np.nan for c in counted])
    chances = np.array([np.mean(c[:, 0] / t) if len(c) else np.nan for c in counted])
    return {
        "ratio": mean(list(ratios), 0, 1),
        "pivotal_share": mean(list(sizes[..., 0].mean(-1) / t), 0, 1),
        "chance": mean(list(chances), 0, 1),
        "above_chance": mean(list(ratios - chances), -1, 1),
        "heads_left_out": int((sizes[..., 1] == 0).sum()),
    }


def head_counts(config: Any) -> dict[str, int]:
    heads = config.num_attention_heads
    kv = 1 if getattr(config, "multi_query", False) else getattr(config, "num_key_value_heads", 0)
    return {"query": heads} | ({"kv": kv} if 0 < kv < heads else {})


def persistence(passes: list[Pass], config: Any, scale: float = 1) -> list[Figures]:
    variants = []
    t = len(passes[0].logprobs) // 2
    for name, heads in head_counts(config).items():
        for threshold in ["1/t", "1/i"]:
            sizes = np.stack(
                [set_sizes(head_attention(p, heads), threshold, scale) for p in passes]
            )
            variants.append(
                {
                    "threshold": threshold,
                    "heads": name,
                    "all_layers": persistence_figures(sizes.reshape(len(passes), -1, 3), t),
                    "layers": [persistence_figures(layer, t) for layer in sizes.swapaxes(0, 1)],
                }
            )
    return variants


def length(vectors: Any) -> Array:
    return np.linalg.norm(np.asarray(vectors), axis=-1)


def mlp(passes: list[Pass]) -> Figures:
    x = np.array([p.before_mlp for p in passes])  # [passage, layer, token, hidden]
    out = np.array([p.after_layer for p in passes])
    by_token = {
        "cosine": (x * out).sum(-1) / length(x) / length(out),
        "input_length": length(x),
        "mlp_length": length([p.mlp for p in passes]),
        "output_length": length(out),
    }

    def figures(layers: slice) -> Figures:
        return {
            name: mean(list(values[:, layers].mean((1, 2))), *((-1, 1) if name == "cosine" else ()))
            for name, values in by_token.items()
        }

    layers = [figures(slice(layer, layer + 1)) for layer in range(x.shape[1])]
    return {"all_layers": figures(slice(None)), "layers": layers}


def map_row(found: Pass, layer: int, head: int | None, position: int) -> Figures:
    rows = found.attention[layer][:, position, : position + 1]
    attention = rows.mean(0) if head is None else rows[head]
    return {"layer": layer, "head": head, "position": position, "attention": attention.tolist()}


def streamingllm(tokens: int, budget: int, regime: str, window: int | None) -> tuple[Array, int]:
    """What each query sees, and the first query that misses something."""
    query, key = np.arange(tokens)[:, None], np.arange(tokens)
    cut = query if regime == "streaming" else tokens // 2
    # A sink that has left the sliding window gives up its place.
    sinks = (np.arange(SINKS) > cut - (window or np.inf)).sum(-1, keepdims=True)
    kept = (key < SINKS) | (key >= cut - (budget - sinks))
    if regime == "streaming":
        return (key <= query) & kept, budget + 1
    return (key <= query) & ((query < cut) | kept), tokens // 2


def errors(model: Any, passages: list[list[int]], budget: int, regime: str, step: int) -> Figures:
    """Of streamingllm, as a mask."""
    tokens = len(passages[0])
    window = getattr(model.config, "sliding_window", None)
    visible, first = streamingllm(tokens, budget, regime, window)
    by_token: dict[str, list[Array]] = {
        name: [] for name in ["kl_divergence", "top_token_agreement", "error", "own_error"]
    }
    for ids in passages:
        full, cell = read(model, ids, probe=visible), read(model, ids, seen=visible)
        divergence = np.exp(full.logprobs) * (full.logprobs - cell.logprobs)
        by_token["kl_divergence"].append(divergence.sum(-1)[None])
        same = full.logprobs.argmax(-1) == cell.logprobs.argmax(-1)
        by_token["top_token_agreement"].append(same[None])
        for name, outputs in [("error", cell.outputs), ("own_error", full.masked_outputs)]:
            by_token[name].append(length(np.array(outputs) - full.outputs) / length(full.outputs))
    values = {name: np.array(each) for name, each in by_token.items()}  # [passage, layer, token]
    starts = range(0, tokens, step)

    def stretch(begin: int, end: int) -> Figures:
        return {"first": begin, "last": end - 1} | {
            name: mean(list(v[..., begin:end].mean((1, 2))), 0, 1 if "top" in name else np.inf)
            for name, v in values.items()
        }

    def layer(index: int) -> Figures:
        figures: Figures = {}
        for name in ["error", "own_error"]:
            own = values[name][:, index]
            figures[name] = mean(list(own[:, first:].mean(-1)))
            figures[f"{name}_by_position"] = [own[:, s : s + step].mean() for s in starts]
        return figures

    return {
        "overall": stretch(first, tokens),
        "positions": [stretch(start, min(start + step, tokens)) for start in starts],
        "layers": [layer(index) for index in range(values["error"].shape[1])],
    }


def golden(name: str, seed: int = 0) -> Figures:
    model = load(str(FIXTURES / "models" / name))
    # An odd length, and where the model allows it more than one block of queries.
    tokens = min(model.config.max_position_embeddings - 1, 203)
    passages = np.random.default_rng(seed).integers(model.config.vocab_size, size=(3, tokens))
    passes = [read(model, ids) for ids in passages.tolist()]
    if persistence(passes, model.config, 1 - 5e-5) != persistence(passes, model.config, 1 + 5e-5):
        return golden(name, seed + 1)  # Rounding could move a token into a set.
    return {
        "passages": passages.tolist(),
        "persistence": persistence(passes, model.config),
        "mlp": mlp(passes),
        "maps": [map_row(passes[0], 0, None, 9), map_row(passes[0], 1, 1, tokens - 2)],
        "streaming": errors(model, passages.tolist(), 9, "streaming", 70),
        "before-question": errors(model, passages.tolist(), 9, "before-question", 70),
    }


def main() -> None:
    transformers.logging.disable_progress_bar()
    folder = FIXTURES / "analysis"
    folder.mkdir(exist_ok=True)
    for name in TINY_MODELS:
        text = json.dumps({"transformers": transformers.__version__} | golden(name))
        short = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
        (folder / f"{name}.json").write_text(json.dumps(short, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
