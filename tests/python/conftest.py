"""Every test works offline, in a folder of its own, where `tiny` leads to the tiny Llama."""

from pathlib import Path

import pytest
from support import ROOT

import kvstress


@pytest.fixture(autouse=True)
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "tiny").symlink_to(ROOT / "tests/fixtures/models/llama")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Child processes get the package under test, even if it was found by a relative path.
    monkeypatch.setenv("PYTHONPATH", str(Path(kvstress.__file__).parents[1]), prepend=":")
