"""`search`, `analyze` and `memory` return what the program prints."""

import json
import signal
import time

import pytest
from support import PLAIN, command, write_policy

import kvstress


def test_memory_and_analyze_return_the_commands_documents():
    sized = kvstress.memory(model="tiny", lengths=[64, 128], kv=["f16", "int4"])
    printed = command("memory --model tiny --lengths 64,128 --kv f16,int4 --json", PLAIN)
    assert sized == json.loads(printed.stdout)

    analysed = kvstress.analyze(model="tiny", lengths=32, samples=2)
    printed = command("analyze --model tiny --lengths 32 --samples 2 --json", PLAIN)
    assert analysed["results"] == json.loads(printed.stdout)["results"]

    told: list[str] = []
    kvstress.analyze(model="tiny", lengths=32, samples=1, name="unused", notice=told.append)
    assert any("--name has no effect" in text for text in told)

    with pytest.raises(kvstress.Error, match="--batch"):
        kvstress.memory(model="tiny", batch=0)


def test_an_undecided_search_of_a_python_policy_is_a_result():
    newest = write_policy("return layer.positions")
    grid = {"tasks": "passkey", "lengths": 400, "policies": newest, "budgets": ["2x", "4x"]}
    found = kvstress.search(max_drop=0.5, model="tiny", samples=12, **grid)
    assert [search["verdict"] for search in found["searches"]] == ["undecided"]
    assert found["searches"][0]["rungs"][0]["n"] > 0


def test_a_search_leaves_the_hosts_signals_and_streams_alone(capfd):
    notices = []
    grid = {"tasks": "passkey", "lengths": 400, "policies": "knorm", "budgets": ["2x"]}
    kvstress.search(max_drop=0.5, model="tiny", samples=12, notice=notices.append, **grid)
    assert notices
    assert capfd.readouterr().err == ""
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
        time.sleep(1)
