"""Every test works offline, in a folder of its own, where `tiny` leads to the tiny Llama."""

import os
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


def pytest_sessionfinish(session: pytest.Session) -> None:
    """As skip() in tests/support/support.h: CTest shows a skip, and in CI it is a failure."""
    skips = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    if skips and "KVSTRESS_REQUIRE_DATA" in os.environ:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    with open(os.environ.get("KVSTRESS_SKIPS", os.devnull), "a") as file:
        for report in skips:
            print("skipped:", report.longrepr[2].removeprefix("Skipped: "), file=file)
