"""The GPU check's runner, on steps that stand in for its own."""

import importlib.util
import sys
import tarfile
from pathlib import Path

from support import ROOT

spec = importlib.util.spec_from_file_location("gpu_check", ROOT / "bench/gpu/run.py")
check = sys.modules["gpu_check"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(check)

PASSING = check.Step("passing", 60, [["echo", "all is well"]], must_print="is well\n")


def step(name, script, seconds=60, **more):
    return check.Step(name, seconds, [["sh", "-c", script]], **more)


def run(steps, chosen=None, subject="a GPU", seconds=60):
    results = check.Results(steps, subject, Path("work"), Path("out.tar.gz"))
    status = check.run_steps(steps if chosen is None else chosen, results, seconds)
    return status, [verdict for verdict, _ in results.verdicts.values()]


def test_a_failing_step_neither_stops_the_check_nor_passes():
    steps = [
        check.Step("failing", 60, [["false"], ["touch", "went-on"]]),
        step("crashing", "kill -SEGV $$"),
        step("hanging", "sleep 60", seconds=0.05),
        step("warning", "echo $((1 + 1)) hazards", must_print="0 hazards"),
        check.Step("missing", 60, [["./no-such-program"]]),
        PASSING,
    ]
    assert run(steps) == (1, ["FAILED"] * 5 + ["ok"])
    assert Path("went-on").exists()
    with tarfile.open("out.tar.gz") as archive:
        assert b"2 hazards" in archive.extractfile("gpu-check-results/warning.log").read()
        summary = archive.extractfile("gpu-check-results/summary.txt").read()
    assert summary.count(b"FAILED") == 5


def test_the_check_passes_only_once_every_step_has_on_the_same_subject():
    steps = [PASSING, step("second", "true")]
    assert run(steps, seconds=0) == (3, ["NOT RUN", "NOT RUN"])
    assert run(steps, steps[:1]) == (3, ["ok", "NOT RUN"])
    assert run(steps, steps[1:]) == (0, ["ok", "ok"])
    assert run(steps, steps[1:], subject="another GPU") == (3, ["NOT RUN", "ok"])
    assert not Path("work/passing.log").exists()
    assert run([step("slow", "exit 3")], subject="speed") == (3, ["MISSED"])
    assert run([step("tool", "true", why_not="it is missing")], subject="tool") == (3, ["NOT RUN"])
