"""A Llama with random bf16 weights in plain PyTorch, to time our own engine against."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional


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
        speeds = 500_000 ** (-torch.arange(0, self.head_dim, 2) / self.head_dim)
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
        rows = slice(cache.held, end)
        turned = turned * self.cosines[rows] + torch.cat((-second, first), -1) * self.sines[rows]
        entries[0, :, :, cache.held : end] = turned[:, self.heads :]
        entries[1, :, :, cache.held : end] = values
        out = functional.scaled_dot_product_attention(
            turned[:, : self.heads],
            *entries[:, :, :, :end],
            is_causal=cache.held == 0,
            enable_gqa=True,
        )
        return out.transpose(1, 2).reshape(count, -1)

    def feed(self, ids: Any, cache: Cache) -> Any:
        """Takes a prompt, or one more token. Returns the next one's id, as a tensor of one."""
        x = self.embedding[ids]
        for (qkv, out, mlp_in, mlp_out), entries in zip(self.layers, cache.entries, strict=True):
            x = torch.addmm(x, self.attend(self.norm(x) @ qkv.T, entries, cache), out.T)
            gate, up = (self.norm(x) @ mlp_in.T).chunk(2, dim=-1)
            x = torch.addmm(x, functional.silu(gate) * up, mlp_out.T)
        cache.held += len(ids)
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
