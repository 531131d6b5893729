"""Python policies against the built-in ones, which are held against kvpress elsewhere."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import REGIMES, example, records, run, trace, write_policy

import kvstress


def assert_same(policy, built_in, regime="streaming", seed=0):
    # A reply repeats tokens, whose keys in the first layer differ in length only by rounding.
    is_tied = built_in.startswith("knorm") and regime == "streaming"
    flags = {"seed": seed, "max_new_tokens": 1 if is_tied else 6}
    found, expected = trace(policy, regime, **flags), trace(built_in, regime, **flags)
    assert expected["evicted"] > 0
    for key in ("kept", "evicted", "output_ids", "logprobs"):
        assert found[key] == expected[key]
    return found, expected


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("name", ["knorm", "h2o"])
@pytest.mark.parametrize(
    "keys",
    [
        "",
        ":sinks=3:recent=5:drop=7",
        ":kv=int8",
        ":kv=int4:kv-from=answer",
        ":positions=slots",
        ":slope=0.5",
    ],
)
def test_the_examples_are_the_built_in_policies(name, regime, keys):
    for seed in range(3):
        found, expected = assert_same(example(name) + keys, name + keys, regime, seed)
        assert found["cache"] == expected["cache"]


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("name", ["knorm", "h2o"])
def test_the_examples_are_the_built_in_policies_past_a_sliding_window(name, regime):
    shutil.copytree("tiny", "windowed")
    config = json.loads(Path("tiny/config.json").read_text())
    config |= {"model_type": "mistral", "sliding_window": 40}
    Path("windowed/config.json").write_text(json.dumps(config))
    found, expected = (trace(spec, regime, model="windowed") for spec in (example(name), name))
    assert expected["evicted"] > 0
    assert min(min(head) for layer in expected["kept"] for head in layer) >= 75 - 39
    for key in ("kept", "evicted", "logprobs"):
        assert found[key] == expected[key]


def test_heads_can_compete_on_python_scores():
    assert_same(example("knorm") + ":scope=layer", "adakv:base=knorm", "before-question")


TWINS = {
    "knorm": ("keys=True", "return -np.linalg.norm(layer.keys, axis=-1)"),
    "streamingllm": ("sinks=4", "return layer.positions"),
    "tova": (
        "keys=True, queries=1, recent=1",
        "return layer.attention().mean((0, 1, 2)) + np.zeros(layer.positions.shape)",
    ),
    "scissorhands:history=9:recent=2:drop=3:votes=recomputed": (
        "keys=True, queries=9, recent=2, drop=3",
        "return (layer.attention().mean(1) >= 1 / layer.tokens_seen).sum(1)",
    ),
}


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("keys", ["", ":positions=slots"])
@pytest.mark.parametrize("name", TWINS)
def test_other_policies_can_be_written_from_the_arrays(name, keys, regime):
    declared, body = TWINS[name]
    assert_same(write_policy(body, declared) + keys, name + keys, regime)


def test_values_and_unrotated_keys_are_those_of_the_first_layers_weights():
    spec = write_policy(
        """
        if layer.index == 0:
            np.savez("seen", t=layer.tokens, k=layer.unrotated_keys, v=layer.values)
        return layer.rng().random(layer.positions.shape)
        """,
        "tokens=True, unrotated_keys=True, values=True",
    )
    trace(spec, kv="f32")
    raw = Path("tiny/model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")

    def weight(name):
        entry = json.loads(raw[8:start])[f"model.{name}.weight"]
        begin, end = entry["data_offsets"]
        halves = np.frombuffer(raw[start + begin : start + end], "<u2")
        return (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])

    seen = np.load("seen.npz")
    x = weight("embed_tokens")[seen["t"]]
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight("layers.0.input_layernorm")
    for name in "kv":
        by_head = weight(f"layers.0.self_attn.{name}_proj").reshape(2, 8, 32)
        np.testing.assert_allclose(seen[name], x @ by_head.swapaxes(1, 2), atol=1e-4)


FOLLOWS = """
    assert (np.diff(layer.positions) > 0).all()
    old = layer.positions.shape[1] - layer.new
    assert (layer.state[:, old:] == 0).all()
    assert (layer.state[:, :old, 0] == layer.positions[:, :old] + 1000 * layer.index).all()
    assert (layer.state[:, :old, 1] == layer.tokens[:, :old]).all()
    layer.state[..., 0] = layer.positions + 1000 * layer.index
    layer.state[..., 1] = layer.tokens
    return layer.rng().random(layer.positions.shape)
"""


@pytest.mark.parametrize("drop", [1, 5])
def test_state_follows_its_entries_and_counts_as_memory(drop):
    found = trace(write_policy(FOLLOWS, "state=2, tokens=True") + f":drop={drop}")
    # Layers, heads, entries before an eviction, floats, bytes.
    assert found["cache"]["policy_bytes"] == 2 * 2 * 25 * 2 * 4


def test_each_choice_of_an_item_goes_on_with_its_own_copy_of_the_state():
    item = {
        "goal": "Open the door of the long hall",
        "sol1": "push it",
        "sol2": "a key",
        "label": 0,
    }
    Path("data/piqa").mkdir(parents=True)
    Path("data/piqa/validation.jsonl").write_text(json.dumps(item) + "\n")
    spec = write_policy(FOLLOWS, "state=2, tokens=True")
    result = run(tasks="piqa", lengths=None, samples=1, data_dir="data", policies=spec)
    assert result.samples()[1]["evicted"] > 0


def test_records_do_not_depend_on_threads_shards_or_other_cells():
    spec = write_policy(
        """
        layer.state[..., 0] += layer.rng().random(layer.positions.shape)
        return layer.state[..., 0] + layer.attention_sums
        """,
        "state=1, attention_sums=True",
    )
    grid = {"samples": 4, "budgets": "50%,30%", "regimes": REGIMES}
    alone = run(policies=spec, out="alone", **grid).samples()
    crowded = run(policies=[spec, "snapkv", example("knorm")], threads=2, **grid).samples()
    assert [r for r in crowded if r["policy"] in ("full", spec)] == alone
    shard = run(policies=spec, out="shard", shard="1/2", **grid).samples()
    assert shard == [r for r in alone if r["sample"] % 2 == 1]


@pytest.mark.parametrize("keys", ["", ":drop=4", ":kv=f16", ":sinks=20:recent=4:drop=9"])
@pytest.mark.parametrize("budget", ["1t", "24t", "63t"])
def test_entrywise_changes_nothing_but_the_number_of_calls(keys, budget):
    body = """
        print(layer.positions.shape[1], file=open("calls", "a"))
        parts = layer.keys * layer.values + 0.5 * layer.unrotated_keys
        return parts.sum(-1) + np.sin(layer.tokens + layer.positions / 7)
    """
    declared = "keys=True, values=True, unrotated_keys=True, tokens=True"
    expected = trace(write_policy(body, declared) + keys, budget=budget)
    Path("calls").unlink()
    assert (
        trace(write_policy(body, declared + ", entrywise=True") + keys, budget=budget) == expected
    )
    if (keys, budget) == ("", "24t"):
        # In each layer: the first eviction with its two trials, the prompt's three tiles, and five
        # steps of the reply.
        assert sorted(Path("calls").read_text().split()) == ["25"] * 2 * 3 + ["32"] * 2 * (3 + 5)


@pytest.mark.parametrize(
    "body",
    [
        "return -(layer.keys * layer.keys.mean(1, keepdims=True)).sum(-1)",
        "return (layer.positions - layer.positions.mean()) / 100",
        "return layer.keys.sum(-1).argsort().argsort()",
        "scores = layer.keys.sum(-1); scores[:, :4] = np.inf; return scores",
        "scores = layer.keys.sum(-1); scores[:, -1] = 1e30; return scores",
        "return np.random.default_rng().random(layer.positions.shape)",
    ],
)
def test_a_false_promise_of_entrywise_scores_is_refused(body):
    with pytest.raises(kvstress.Error, match=r"(?s)layer 0.*declares entrywise=True, but head"):
        trace(write_policy(body, "keys=True, entrywise=True"))


def test_entrywise_scores_may_be_infinite_and_may_change_their_arrays():
    body = "layer.positions += 1; return np.where(layer.positions <= 4, np.inf, layer.positions)"
    kept = trace(write_policy(body, "entrywise=True"))["kept"]
    assert kept == trace("window:sinks=4")["kept"]


def test_entrywise_products_do_not_depend_on_the_batch():
    top = "MIX = np.random.default_rng(0).random((8, 8), np.float32)"
    spec = write_policy(
        "return (layer.values @ MIX).sum(-1)", "values=True, entrywise=True", top=top
    )
    crowded = run(policies=["h2o", spec], budgets="30%,50%", samples=3, threads=2).samples()
    alone = run(policies=spec, samples=1, out="alone").samples()
    assert alone[1] in crowded


def test_arrays_may_be_changed_and_kept():
    body = """
        for array, copy in held:
            assert (array == copy).all()
        scores = -np.linalg.norm(layer.keys, axis=-1)
        layer.keys[:] = layer.tokens_seen
        layer.positions[:] = 0
        held.append((layer.keys, layer.keys.copy()))
        return scores
    """
    assert_same(write_policy(body, "keys=True", top="held = []"), "knorm")


def test_heads_get_the_budgets_that_the_function_deals():
    body = "return layer.positions, [layer.budget - 10, layer.budget + 10]"
    spec = write_policy(body, "head_budgets=True, sinks=2")
    for layer in trace(spec, "after-question", max_new_tokens=1)["kept"]:
        assert layer == [[0, 1, *range(58, 70)], [0, 1, *range(38, 70)]]
    assert trace(spec, "after-question", "100%")["logprobs"] == trace("full")["logprobs"]
    result = run(policies=spec, regimes="streaming,before-question", budgets="50%,20%")
    assert {cell["regime"] for cell in result.report["not_applicable"]} == {"streaming"}
    assert len({cell["cache.mean_bytes"] for cell in result.cells()}) == 3


def test_keys_of_the_spec_become_typed_parameters():
    spec = write_policy(
        """
        assert (history, gain, on, name, other) == (3, 0.5, False, "7", 2)
        assert layer.queries.shape == (2, 2, 3, 8)
        return layer.positions
        """,
        'queries="history"',
        "history: int, gain=1, on=True, name='', other=2",
    )
    assert trace(spec + ":history=3:gain=0.5:on=off:name=7")["evicted"] > 0
    for keys, message in {
        "": "history has no default",
        ":history=x": 'history must be a whole number, not "x"',
        ":history=0": "history must be a whole number from 1",
        ":history=3:on=2": "on must be on or off",
        ":history=3:gian=1": 'unknown key "gian".*history, gain',
        ":fn=scor": "no function scor; fn may be: score",
    }.items():
        with pytest.raises(kvstress.Error, match=message):
            trace(spec + keys)
    with pytest.raises(kvstress.Error, match="rename the parameter beta"):
        trace(write_policy("return layer.positions", parameters="beta=2"))


@pytest.mark.parametrize(
    ("body", "declared", "message"),
    [
        ("return 1 / 0", "", r'mine.py", line 6, in score\n    return 1 / 0.*ZeroDivisionError'),
        ("raise SystemExit(0)", "", "SystemExit"),
        ("return layer.keys", "", r"layer.keys needs @kvstress.policy\(keys=True\)"),
        ("return layer.rng()", "entrywise=True", "entrywise scores cannot depend"),
        ("return layer.positions * np.nan", "", 'mine.py", line 4.*50 of the scores are NaN'),
        ("return layer.positions[0]", "", r"shape \(25,\), not \(2, 25\)"),
        ("return layer.positions.T", "", r"shape \(25, 2\)"),
        ("pass", "", "real numbers, not NoneType"),
        ("return layer.positions * 1j", "", "not complex"),
        ("return [[1], [1, 2]]", "", "the scores"),
        ("return layer.positions, [1, 1]", "", "declare head_budgets=True"),
        ("layer.state = 0; return layer.positions", "state=1", "layer.state have the shape"),
    ],
)
def test_a_fault_names_its_layer_and_its_cause(body, declared, message):
    with pytest.raises(kvstress.Error, match=f"(?s)failed in layer 0, after 25 tokens.*{message}"):
        trace(write_policy(body, declared))


@pytest.mark.parametrize(
    ("budgets", "message"),
    [("[25, 24]", "add up to 49"), ("[0, 3]", "from 1"), ("[1.5, 3]", "whole"), ("[3]", "shape")],
)
def test_bad_budgets_are_refused(budgets, message):
    spec = write_policy(f"return layer.positions, {budgets}", "head_budgets=True")
    with pytest.raises(kvstress.Error, match=message):
        trace(spec, "before-question")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_fault_keeps_the_finished_samples(threads):
    body = "assert layer.tokens_seen < 450 or Path('mended').exists(); return layer.positions"
    spec = write_policy(body, top="from pathlib import Path")
    grid = {"policies": spec, "lengths": [400, 500], "samples": 4, "threads": threads}
    with pytest.raises(kvstress.Error, match="finished samples are kept") as caught:
        run(**grid)
    assert isinstance(caught.value.__cause__, AssertionError)
    stopped = kvstress.load("run")
    assert not stopped.finished
    assert len(stopped.samples()) == 8
    Path("mended").touch()
    assert records(run(**grid)) == records(run(out="whole", **grid))


def test_a_file_that_cannot_be_loaded_says_why():
    for text, message in {
        "def score(:": "(?s)mine.py.*SyntaxError",
        "import no_such_module": "(?s)line 1.*ModuleNotFoundError",
        "import kvstress; kvstress.probes()": "__main__",
    }.items():
        Path("mine.py").write_text(text)
        with pytest.raises(kvstress.Error, match=message):
            run(policies="py:file=mine.py")
    with pytest.raises(kvstress.Error, match="cannot read .*absent.py"):
        run(policies="py:file=absent.py")
    assert not Path("run/report.json").exists()
