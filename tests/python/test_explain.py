"""`explain` on a policy that is written in Python."""

import pytest
from support import run, write_policy

import kvstress


def test_a_python_policy_is_replayed_and_protected_until_its_code_changes():
    newest = write_policy("return layer.positions")
    result = run(policies=[newest, "window"], budgets="100t", samples=1, chat="off")
    found = kvstress.explain(result, policy=newest)
    assert found["replay"]["identical"]
    assert found["cell"]["needle_survival"] == 0
    assert found["protected"]["needle_survival"] == 1
    assert found["protected"]["entries_per_head"] == 100
    assert found["heads"] == kvstress.explain(result, policy="window")["heads"]

    write_policy("return -layer.positions")
    with pytest.raises(kvstress.Error, match="has changed"):
        kvstress.explain(result, policy=newest)
