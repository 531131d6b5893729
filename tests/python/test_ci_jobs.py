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
[ "$7" = --out ] || { echo "It would exit $status"; exit "$status"; }
echo "\\"lacks_only_samples\\": $lacks_only_samples" > kvstress-results/gate.json
exit "$status"
"""
PASSES, FAILS, LACKS_SAMPLES, LACKS_MORE = "0 false", "1 false", "3 true", "3 false"


def shell(script, **variables):
    path = f"{Path.cwd()}/bin:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "GATE": "ci", "KVSTRESS": "kvstress", **variables}
    return subprocess.run(["bash", "-ec", script], env=environment, check=False).returncode


def open_request(target, own):
    """The request is the main branch of a fork, and the target has moved on since it was forked."""
    shutil.copytree(JOBS, "ci")
    Path("bin").mkdir()
    for name, script in (("kvstress", STAND_IN), ("apt-get", "#!/bin/sh\n")):
        Path("bin", name).write_text(script)
        Path("bin", name).chmod(0o755)
    Path("ci/baseline").mkdir()
    Path("ci/baseline/verdict").write_text(own + "\n")
    git = "git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false"
    start = f"git init -qb main; git add ci; {git} commit -qm fork; git remote add origin ."
    assert shell(f"{start}; git clone -q . target.git") == 0
    if target:
        Path("target.git/ci/baseline/verdict").write_text(target + "\n")
    else:
        shutil.rmtree("target.git/ci/baseline")
    assert shell(f"cd target.git; {git} commit -qam target --allow-empty") == 0


def on_github(label):
    steps = yaml.safe_load((JOBS / "github-actions.yml").read_text())["jobs"]["gate"]["steps"]
    checkout, judge = (step for step in steps if "'pull_request'" in step.get("if", ""))
    source = "target.git" if checkout["with"].get("ref") == "${{ github.base_ref }}" else "."
    assert shell(f"git clone -q {source} {checkout['with']['path']}") == 0
    labels = {name: str(f"'{label}'" in value).lower() for name, value in judge["env"].items()}
    return shell(judge["run"], GITHUB_STEP_SUMMARY="summary.md", **labels) == 0


def on_gitlab(label):
    job = yaml.safe_load((JOBS / "gitlab-ci.yml").read_text())["kvstress-gate"]
    # Git takes this folder for the server, and may reach nothing else.
    assert shell("git config url../.insteadOf https://gitlab-ci-token:token@server.invalid/") == 0
    request = {
        "GIT_ALLOW_PROTOCOL": "file",
        "CI_JOB_TOKEN": "token",
        "CI_SERVER_FQDN": "server.invalid",
        "CI_MERGE_REQUEST_PROJECT_PATH": "target",
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        "CI_MERGE_REQUEST_LABELS": f"bug,{label}",
    }
    return shell("\n".join(job["script"]), **request) in (0, *job["allow_failure"]["exit_codes"])


@pytest.mark.parametrize("may_merge", [on_github, on_gitlab])
@pytest.mark.parametrize(
    ("target", "own", "label", "expected"),
    [
        (PASSES, PASSES, "", True),
        (FAILS, FAILS, "", False),
        (PASSES, PASSES + "\nlower scores", "", False),
        (FAILS, PASSES, "", False),
        (FAILS, PASSES, "accept-undecided", False),
        (FAILS, PASSES, "accept-baseline", True),
        (PASSES, FAILS, "accept-baseline", False),
        (None, PASSES, "", False),
        (None, PASSES, "accept-undecided", False),
        (None, PASSES, "accept-baseline", True),
        (LACKS_SAMPLES, LACKS_SAMPLES, "", False),
        (LACKS_SAMPLES, LACKS_SAMPLES, "accept-undecided", True),
        (LACKS_MORE, LACKS_MORE, "accept-undecided", False),
    ],
)
def test_only_a_label_changes_the_baseline_or_waives_samples(
    may_merge, target, own, label, expected
):
    open_request(target, own)
    assert may_merge(label) == expected
    # Whoever accepts a loss must be shown it.
    shows_loss = "> It would exit 1" in Path("kvstress-results/gate.md").read_text()
    assert shows_loss == ((target, own) == (FAILS, PASSES))


@pytest.mark.parametrize("folder", ["mistyped", "''"])
def test_a_missing_baseline_is_not_replaced_by_another(folder):
    open_request(PASSES, PASSES)
    assert shell("sh ci/gate.sh check") == 0
    assert shell(f"sh ci/gate.sh check {folder}") == 2
    assert "accept-baseline" in Path("kvstress-results/gate.md").read_text()
