"""Both engines and both back ends keep the same entries, and PyTorch's keeps them on its device."""

import pytest
from support import REGIMES, example, run, tiny, trace

import kvstress

torch = pytest.importorskip("torch", reason="the transformers engine's tests need torch")
engines = pytest.importorskip("check_engines")

CORE = ["scissorhands", "streamingllm", "h2o", "tova", "snapkv", "knorm", "keydiff"]
SINGLE_CUT = {"adakv", "kvzip", "criticalkv", "chunkkv", "lagkv", "compactor", "cur", "defensivekv"}
ONE_REGIME = dict.fromkeys([*SINGLE_CUT, "duo-attention"], "before-question")
ONE_REGIME["finch"] = "after-question"
POLICIES = [
    *(one for one in engines.POLICIES if one != "needle-oracle"),
    *("scissorhands:votes=recomputed", "snapkv:positions=slots:recent=4", "nucleus:ties=random"),
    *("scissorhands:ties=newer", "keydiff:kv=int4:kv-group=6", "h2o:kv=fp8_e4m3:kv-from=answer"),
    *("h2o:kv=quanto4:kv-group=4:kv-residual=2", "kvzip:plus=on:gqa=mean:chunk=24"),
    "value-norm:kv-keys=int8:kv-values=int8_per_token_head:kv-rotate=on:kv-skip=0:positions=slots",
]
ON_TORCH = {"engine": "native", "simd": "torch"}


def assert_same(found, expected):
    assert found["output_ids"] == expected["output_ids"]
    assert found["kept"] == expected["kept"]
    assert found["logprobs"] == pytest.approx(expected["logprobs"], abs=2e-3)
    assert found["cache"] == expected["cache"]


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_keeps_the_same_entries(policy):
    name = policy.split(":")[0]
    regimes = [ONE_REGIME[name]] if name in ONE_REGIME else REGIMES
    for regime in regimes:
        expected = trace(policy, regime)
        assert_same(trace(policy, regime, **ON_TORCH), expected)
    regime = regimes[POLICIES.index(policy) % len(regimes)]
    assert_same(trace(policy, regime, engine="transformers", device="cpu"), trace(policy, regime))


@pytest.mark.parametrize("name", engines.NUMBER_TYPES)
def test_every_number_type_rounds_alike(name):
    flags = {
        "policy": f"full:kv={name}" + ":kv-residual=32" * ("kivi" in name),
        "budget": None,
        "regime": None,
    }
    assert_same(trace(**flags, engine="transformers", device="cpu"), trace(**flags))
    if "kivi" in name:
        with pytest.raises(kvstress.Error, match="has no kivi"):
            trace(**flags, **ON_TORCH)
    else:
        assert_same(trace(**flags, **ON_TORCH), trace(**flags))


def test_fp8_takes_the_checkpoints_scales():
    from safetensors.torch import load_file, save_file

    tiny("llama")

    def logprobs(policy):
        flags = {"model": "model", "engine": "transformers", "device": "cpu"}
        return trace(policy, budget=None, regime=None, **flags)["logprobs"]

    unscaled = logprobs("full:kv=fp8")
    tensors = load_file("model/model.safetensors")
    for name in [name for name in tensors if name.endswith("k_proj.weight")]:
        for scale in ("k_scale", "v_scale"):
            tensors[name.replace("k_proj.weight", scale)] = torch.tensor(0.3, device="cpu")
    save_file(tensors, "model/model.safetensors", {"format": "pt"})
    assert logprobs("full:kv=fp8") == logprobs("full:kv=fp8_e4m3:kv-scale=0.3") != unscaled
    assert logprobs("full:kv=fp8_e4m3") == unscaled


def test_a_python_policy_sees_the_same_layer():
    for name in ("h2o", "knorm"):
        assert_same(
            trace(example(name), "before-question", **ON_TORCH),
            trace(example(name), "before-question"),
        )


def test_the_back_end_passes_the_self_test():
    from kvstress._words import call

    assert "\n0 of 35 checks failed" in call("selftest", {"simd": "torch"}, notice=print).decode()


def test_nothing_that_grows_with_the_context_crosses_to_the_host(monkeypatch):
    from kvstress._torch import backend

    def crossing(length):
        sizes = []
        monkeypatch.setattr(
            backend, "to_host", lambda tensor: sizes.append(tensor.numel()) or tensor
        )
        run(
            policies=[f"{name}:drop=B/2" for name in CORE],
            regimes=REGIMES,
            lengths=length,
            samples=1,
            out=f"run{length}",
            engine="transformers",
            simd="torch",
        )
        return sum(sizes), max(sizes)

    short, long = crossing(400), crossing(800)
    assert 0 < long[1] <= short[1] and long[0] <= 1.1 * short[0]


def test_evicted_memory_is_freed():
    from kvstress._torch.backend import Backend
    from kvstress._torch.cache import Cache, Shape, Spec
    from kvstress._torch.formats import Format
    from kvstress._torch.hooks import tensors_in

    backend = Backend("cpu", False, 1)

    def rows(count, width):
        return (*backend.keep(torch.rand(count, width, device="cpu")), width)

    cache = Cache(
        backend,
        Shape(2, 1, 64, 1, None, None, "f32", 0, []),
        Spec(0, False, False, None, *[Format(64, 16, floats=1)] * 2),
    )
    cache.attend(rows(100, 6 * 64), rows(100, 2 * 64))
    cache.evict(rows(2, 100), [10, 30], 0, 0, 0, 0, 0)
    held = sum(tensor.untyped_storage().nbytes() for _, tensor in tensors_in(cache._groups))
    assert held == 40 * (2 * 64 * 2 + 4)
