"""The example jobs' scripts, around a stand-in for kvstress that exits as its baseline says."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT

yaml = pytest.importorskip("yaml", reason="the tests of the CI jobs need PyYAML")
pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="the CI jobs need git")

JOBS = ROOT / "examples/ci"
STAND_IN = """#!/bin/sh
[ "$1" = gate ] || exit 0
read -r status lacks_only_samples < "$4/verdict"
echo "\\"lacks_only_samples\\": $lacks_only_samples" > kvstress-results/gate.json
exit "$status"
"""
PASSES, FAILS, LACKS_SAMPLES, LACKS_MORE = "0 false", "1 false", "3 true", "3 false"


def shell(script, **variables):
    path = f"{Path.cwd()}/bin:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "GATE": "ci", "KVSTRESS": "kvstress", **variables}
    return subprocess.run(["bash", "-ec", script], env=environment, check=False).returncode


def write_baseline(verdict):
    Path("ci/baseline").mkdir(exist_ok=True)
    Path("ci/baseline/verdict").write_text(verdict + "\n")


def open_request(target, own):
    """Commits the target branch, and leaves the request's baseline in the working tree."""
    shutil.copytree(JOBS, "ci")
    Path("bin").mkdir()
    for name, script in (("kvstress", STAND_IN), ("apt-get", "#!/bin/sh\n")):
        Path("bin", name).write_text(script)
        Path("bin", name).chmod(0o755)
    if target:
        write_baseline(target)
    commit = "git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false commit -qm t"
    assert shell(f"git init -q; git add ci; {commit}; git remote add origin .") == 0
    write_baseline(own)


def on_github(label):
    steps = yaml.safe_load((JOBS / "github-actions.yml").read_text())["jobs"]["gate"]["steps"]
    checkout, judge = (step for step in steps if "'pull_request'" in step.get("if", ""))
    if f"'{label}'" not in checkout["if"]:
        assert shell(f"git clone -q . {checkout['with']['path']}") == 0
    labels = {name: str(f"'{label}'" in value).lower() for name, value in judge["env"].items()}
    return shell(judge["run"], GITHUB_STEP_SUMMARY="summary.md", **labels) == 0


def on_gitlab(label):
    job = yaml.safe_load((JOBS / "gitlab-ci.yml").read_text())["kvstress-gate"]
    request = {"CI_MERGE_REQUEST_LABELS": f"bug,{label}", "CI_MERGE_REQUEST_DIFF_BASE_SHA": "HEAD"}
    return shell("\n".join(job["script"]), **request) in (0, *job["allow_failure"]["exit_codes"])


@pytest.mark.parametrize("may_merge", [on_github, on_gitlab])
@pytest.mark.parametrize(
    ("target", "own", "label", "expected"),
    [
        (PASSES, FAILS, "", True),
        (FAILS, PASSES, "", False),
        (FAILS, PASSES, "accept-undecided", False),
        (FAILS, PASSES, "accept-baseline", True),
        (PASSES, FAILS, "accept-baseline", False),
        (None, PASSES, "", False),
        (None, PASSES, "accept-undecided", False),
        (None, PASSES, "accept-baseline", True),
        (LACKS_SAMPLES, PASSES, "", False),
        (LACKS_SAMPLES, PASSES, "accept-undecided", True),
        (LACKS_MORE, PASSES, "accept-undecided", False),
    ],
)
def test_a_request_is_judged_by_its_targets_baseline(may_merge, target, own, label, expected):
    open_request(target, own)
    assert may_merge(label) == expected


@pytest.mark.parametrize("folder", ["mistyped", "''"])
def test_a_missing_baseline_is_not_replaced_by_another(folder):
    open_request(PASSES, PASSES)
    assert shell("sh ci/gate.sh check") == 0
    assert shell(f"sh ci/gate.sh check {folder}") == 2
    assert "accept-baseline" in Path("kvstress-results/gate.md").read_text()
