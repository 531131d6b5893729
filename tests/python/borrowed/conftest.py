"""These tests run with `meta` as the default device, where a tensor made on no named one fails."""

import sys

import pytest
from support import ROOT

sys.path.insert(0, str(ROOT / "bench"))


@pytest.fixture(autouse=True)
def on_meta():
    torch = pytest.importorskip("torch", reason="the transformers engine's tests need torch")
    with torch.device("meta"):
        yield
