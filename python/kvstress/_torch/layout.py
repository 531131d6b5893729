"""What a model's attention and cache are like, found by watching it read a few tokens.

No config key is trusted to mean what it says. For a config alone, the model runs without weights.
"""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import Error
from . import loading
from .formats import DTYPES
from .hooks import Driver, entries_in, state_in

_IMPLEMENTED = {"scaling", "sliding_window", "softcap", "s_aux", "is_causal"}
# Models pass these on to every layer. They say nothing about attention.
_IDLE = {
    *("position_ids", "cache_position", "use_cache", "return_dict", "logits_to_keep"),
    *("output_attentions", "output_hidden_states", "output_router_logits", "deterministic"),
    *("past_key_values", "cache", "position_embeddings"),
}
_FAR = 1 << 21
"""A position at which to read a mask. A longer window counts as none."""
_UNSTATED_POSITIONS = 2048


@dataclass(frozen=True)
class Layer:
    module: Any = dataclasses.field(compare=False)
    heads: tuple[int, int, int, int]
    """How many for queries and for keys, and the size of a key and of a value."""
    scale: float
    window: int | None
    soft_cap: float
    sink_logits: list[float] = dataclasses.field(compare=False)


@dataclass
class Sizes:
    """The engine's ModelConfig."""

    model_type: str
    vocab_size: int
    hidden_size: int
    mlp_size: int
    max_positions: int
    query_heads: int
    kv_heads: int
    head_dim: int
    layers: list[Layer]
    is_rotary: bool
    stop_ids: list[int]
    stated_type: str
    compute_type: str
    weight_bytes: int
    state_bytes: int
    refusal: str | None
    spreads: bool = False


def probe_ids(model: Any, count: int) -> list[int]:
    """Ordinary tokens: special ones lie at either end of a vocabulary."""
    size = model.config.get_text_config(decoder=True).vocab_size
    return [size // 8 + (index * 7919 + index * index * 31) % (size // 2) for index in range(count)]


def self_attention(
    _: Any, query: torch.Tensor, __: Any, value: torch.Tensor, *___: Any
) -> torch.Tensor:
    """Each token sees only itself."""
    own = value[:, :, -query.shape[2] :].repeat_interleave(query.shape[1] // value.shape[1], 1)
    return own.transpose(1, 2).contiguous()


# Many layers share one mask.
@functools.lru_cache(maxsize=8)
def _window_of(allows: Any) -> int | None:
    def span(position: int) -> int:
        with torch.device("cpu"):
            keys, first = torch.arange(position + 3), torch.tensor(0)
            seen = allows(first, first, torch.tensor(position), keys).flatten().nonzero()[:, 0]
        if seen[-1] != position or len(seen) != position + 1 - seen[0]:
            raise Error("its attention is not causal")
        return len(seen)

    window = span(_FAR)
    if window > _FAR:
        return None
    if window != span(_FAR + 1):
        raise Error("its attention is chunked, which kvstress does not implement")
    return window


def _watch(driver: Driver, tokens: int) -> tuple[list[Layer], Any, int]:
    calls = []
    masks: list[tuple[torch.Tensor, Any]] = []

    def make_mask(allows: Any) -> torch.Tensor:
        masks.append((torch.zeros(1, 1, 1, 1, device=driver.device), allows))
        return masks[-1][0]

    def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, more: Any) -> torch.Tensor:
        calls.append((module, query.shape, key.shape, value.shape, mask, more))
        return self_attention(module, query, key, value)

    with driver.attending(attend, make_mask):
        logits, cache = driver(
            [probe_ids(driver.model, tokens)], [list(range(tokens))], use_cache=True
        )
    if not calls:
        raise Error("it has no attention that goes through transformers' AttentionInterface")
    return [_layer_of(*call, masks, tokens) for call in calls], cache, logits.shape[1]


def _layer_of(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    more: dict[str, Any],
    masks: Any,
    tokens: int,
) -> Layer:
    given = {name: one for name, one in more.items() if one is not None and name not in _IDLE}
    if unknown := sorted(given.keys() - _IMPLEMENTED):
        raise Error(f"it passes attention {', '.join(unknown)}, which kvstress does not implement")
    if not given.get("is_causal", getattr(module, "is_causal", True)):
        raise Error("its attention is not causal")
    if (query[0], query[2], key[2]) != (1, tokens, tokens):
        raise Error("its attention does not have one query and one key for each token")
    window = given.get("sliding_window")
    if mask is not None:
        # accelerate copies it to each GPU, where it can no longer be told from the others.
        own = [allows for made, allows in masks if made is mask]
        if not own and (mask.numel() > 1 or mask.device == masks[0][0].device):
            raise Error("it gives attention a mask of its own, which kvstress does not implement")
        window = _window_of(own[0]) if own else window
    sinks = given.get("s_aux")
    return Layer(
        module,
        (query[1], key[1], key[3], value[3]),
        float(given.get("scaling", query[3] ** -0.5)),
        window,
        float(given.get("softcap", 0)),
        [] if sinks is None or sinks.is_meta else sinks.flatten().tolist(),
    )


def _state_bytes(cache: Any) -> int:
    return sum(tensor.nbytes for _, tensor in state_in(cache))


def _max_positions(text: Any) -> int:
    given = (
        getattr(text, key, None) for key in ("max_position_embeddings", "max_target_positions")
    )
    stated = next(filter(None, given), _UNSTATED_POSITIONS)
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") != "yarn":
        return int(stated)
    original = rope.get("original_max_position_embeddings") or stated
    return int(max(stated, original * (rope.get("factor") or 1)))


def _weight_bytes(model: Any) -> int:
    total = sum(parameter.nbytes for parameter in model.parameters())
    quantised = getattr(model.config, "quantization_config", None)
    # On the CPU, where f32 is the default, transformers unpacks most kinds.
    if not isinstance(quantised, dict) or model.dtype == torch.float32:
        return int(total)
    method = str(quantised.get("quant_method"))
    bits = quantised.get("bits") or (4 if "fp4" in method or quantised.get("load_in_4bit") else 8)
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    plain = sum(table.nbytes for table in tables)
    return int(plain + (total - plain) * bits / (8 * model.dtype.itemsize))


def measure(driver: Driver, folder: Path) -> Sizes:
    model = driver.model
    if model.config.is_encoder_decoder:
        raise Error("it has an encoder, whose cache kvstress would not count")
    layers, cache, vocab_size = _watch(driver, 24)
    if _state_bytes(cache) != _state_bytes(_watch(driver, 40)[1]):
        raise Error("beside keys and values, its cache has something that grows with the context")
    keys, values = entries_in(cache)
    if len(keys) != len(layers) or len(values) != len(layers):
        raise Error(
            f"it attends {len(layers)} times for each token, but caches keys in {len(keys)} "
            "layers, so kvstress would count its cache wrongly"
        )
    sliding = {getattr(layer, "sliding_window", None) for layer in getattr(cache, "layers", ())}
    if sliding - {None} - {layer.window for layer in layers}:
        raise Error("its cache has a sliding window that its attention has not")
    cached = {(k.shape[1], k.shape[-1], v.shape[-1]) for k, v in zip(keys, values, strict=True)}
    if len(cached) > 1 or len({layer.heads for layer in layers}) > 1:
        raise Error("its layers' heads differ in number or size, which kvstress does not implement")
    kv_heads, key_size, value_size = cached.pop()
    refusal = None
    if layers[0].heads[1:] != (kv_heads, key_size, value_size):
        refusal = (
            f"{model.config.model_type} does not cache the keys and values that it attends to, as "
            "with latent attention, so kvstress would count its cache wrongly"
        )
    elif key_size != value_size:
        refusal = (
            f"{model.config.model_type} has keys of {key_size} numbers and values of "
            f"{value_size}, and kvstress's cache has one size for both"
        )

    text = model.config.get_text_config(decoder=True)
    names = {dtype: name for name, dtype in DTYPES.items()}
    hidden = model.get_input_embeddings().weight.shape[1]
    mlp = getattr(text, "intermediate_size", None)
    return Sizes(
        model_type=model.config.model_type,
        vocab_size=vocab_size,
        hidden_size=hidden,
        mlp_size=mlp if isinstance(mlp, int) else 3 * hidden,
        max_positions=_max_positions(text),
        query_heads=layers[0].heads[0],
        kv_heads=kv_heads,
        head_dim=(key_size + value_size + 1) // 2,
        layers=layers,
        is_rotary=any("inv_freq" in name for name, _ in model.named_buffers()),
        stop_ids=[one for one in loading.stop_ids(folder, model.config) if 0 <= one < vocab_size],
        stated_type="f32",
        compute_type=names[keys[0].dtype],
        weight_bytes=_weight_bytes(model),
        state_bytes=_state_bytes(cache),
        refusal=refusal,
    )


class _ZerosForWeights(TorchDispatchMode):
    """Runs a model whose weights are on `meta`: what is computed from them comes out as zeros.

    Unlike on `meta` alone, code that looks at values, as a router does, still runs.
    """

    _MOST_NUMBERS = 1 << 24

    def __init__(self) -> None:
        super().__init__()
        # Shapes are worked out slowly, and every layer asks for the same ones.
        self._results: dict[str, Any] = {}

    def __torch_dispatch__(self, operation: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        named = named or {}
        leaves = _pytree.tree_leaves((given, named))
        if operation.is_view or not any(getattr(one, "is_meta", False) for one in leaves):
            return operation(*given, **named)
        if operation._schema.is_mutable:
            return given[0]
        if operation is torch.ops.aten._local_scalar_dense.default:
            return torch.zeros((), dtype=given[0].dtype, device="cpu").item()
        traits = [
            (one.shape, one.stride(), one.dtype) if isinstance(one, torch.Tensor) else one
            for one in leaves
        ]
        if (key := repr((operation, traits))) not in self._results:
            given, named = _pytree.tree_map_only(
                torch.Tensor, lambda one: one.to("meta"), (given, named)
            )
            if "device" in named:
                named["device"] = torch.device("meta")
            self._results[key] = operation(*given, **named)
        return _pytree.tree_map_only(torch.Tensor, self._zeros_like, self._results[key])

    def _zeros_like(self, tensor: torch.Tensor) -> torch.Tensor:
        is_weights = tensor.numel() > self._MOST_NUMBERS
        return torch.zeros_like(tensor, device="meta" if is_weights else "cpu")


def describe(request: loading.Request) -> Sizes:
    config = loading.read_config(request)
    folder = Path(request.folder)
    return _describe(request, config.to_json_string(), *loading.stop_ids(folder, config))


@functools.lru_cache(maxsize=1)
def _describe(request: loading.Request, *_content: object) -> Sizes:
    """A command asks when it plans, and again when it loads."""
    stated = loading.stated_type(loading.read_config(request))
    model = loading.build_without_weights(request)
    path = Path(request.folder)
    try:
        with _ZerosForWeights():
            sizes = measure(
                Driver(model, torch.device("cpu")), path.parent if path.is_file() else path
            )
    except Error as error:
        raise Error(f"{model.config.model_type} is not supported: {error}") from None
    except Exception as error:
        raise Error(
            f"{model.config.model_type} is not supported: it fails with another attention than "
            f"its own ({type(error).__name__}: {error})"
        ) from error
    sizes.stated_type = next(name for name, dtype in DTYPES.items() if dtype == stated)
    elsewhere = sum(loading.room_on_other_gpus(request, sizes.weight_bytes).values())
    sizes.spreads = elsewhere > 0
    sizes.weight_bytes = max(0, sizes.weight_bytes - elsewhere)
    return sizes
