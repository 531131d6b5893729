"""The functions and the command, against the plain program."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import PACKAGE, PLAIN, SMALL, SMALL_FLAGS, command, records, run, trace, write_policy

import kvstress

PROBES = {"model": "tiny", "lengths": 400, "samples": 6}


def test_the_package_has_the_build_and_the_bits_of_the_program():
    version = f"kvstress {kvstress.__version__} (build {kvstress.__build__})\n"
    assert command("--version").stdout == command("--version", PLAIN).stdout == version
    line = f"run {SMALL_FLAGS} --policies h2o,snapkv --out "
    # The last line is the next command, which names the program and the folder.
    shown = command(line + "a").stdout.splitlines()[:-1]
    assert shown == command(line + "b", PLAIN).stdout.splitlines()[:-1] != []
    assert records("a") == records("b") == records(run(policies=["h2o", "snapkv"]))
    assert command("run --budgets 3").returncode == 2


def test_what_a_policy_prints_stays_out_of_the_results():
    spec = write_policy("print('hello'); return layer.positions")
    Path("in.json").write_text('{"context_ids": [5, 6, 7, 8], "question_ids": []}')
    done = command(f"trace --model tiny --input in.json --policy {spec} --budget 2t")
    assert json.loads(done.stdout)["evicted"] > 0
    assert "hello" in done.stderr


def test_cells_of_format_1_keep_no_difference_from_another_programs_full():
    folder = run(policies="knorm", budgets="50%", samples=2).folder
    report = json.loads((folder / "report.json").read_text())
    report.update(schema_version=1, mixed=True)

    def last_cell():
        (folder / "report.json").write_text(json.dumps(report))
        return kvstress.load(folder).cells()[-1]

    assert last_cell()["vs_full.n"] == 2
    # As predictions were stored.
    report["cells"][-1]["cache"]["evicted"] = report["cells"][-1]["generation"] = None
    cell = last_cell()
    assert cell["reference"] == "full@unknown"
    assert "vs_full.n" not in cell
    assert cell["cache.ratio_to_full"] is None


def test_a_run_loads_as_flat_records():
    pandas = pytest.importorskip("pandas", reason="pandas is not installed")
    result = run(policies="knorm", budgets=["50%", "5x"], samples=3)
    cells, samples = pandas.DataFrame(result.cells()), pandas.DataFrame(result.samples())
    assert list(cells[cells.is_main].budget.fillna("")) == ["", "50%", "5x"]
    # 80 entries and the newest take six pages of 16.
    assert cells["cache.ratio_to_full"].min() == pytest.approx(96 / 400)
    assert len(samples) == 9
    peak = samples[samples.budget == "5x"]["cache.peak_bytes"].max()
    assert set(cells[cells.budget == "5x"]["cache.peak_bytes"]) == {peak}
    assert "scores.exact_match" in samples
    assert kvstress.load("run/report.json") == result
    assert result.table("latex") == command("report run --format latex", PLAIN).stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budgets": 0.2}, "unit"),
        ({"polices": "h2o"}, "no flag --polices"),
        ({"policies": []}, "--policies"),
        ({"policies": "h3o"}, "unknown policy"),
        ({"filler": os.fsdecode(b"absent\xff.txt")}, "absent"),
        ({"dry_run": True}, "dry-run"),
    ],
)
def test_errors_are_exceptions(settings, message):
    with pytest.raises(kvstress.Error, match=message):
        run(**settings)


def test_loading_what_is_no_run_says_so():
    with pytest.raises(kvstress.Error, match="report.json"):
        kvstress.load(".")


def test_probes_score_and_gate():
    probes = kvstress.probes(**PROBES)
    printed = command("probes --model tiny --lengths 400 --samples 6", PLAIN).stdout
    assert probes == [json.loads(line) for line in printed.splitlines()]
    right = {probe["id"]: probe["answer"][0] for probe in probes}
    wrong = [{"id": key, "prediction": "no"} for key in right]
    good = kvstress.score(probes, {"full:bytes=9M": right, "same:bytes=2M": right}, out="good")
    unseen = kvstress.score(probes, {"full": right, "same": right}, out="unseen")
    assert kvstress.gate(unseen, max_drop=0, observed=True).verdict == "undecided"
    bad = kvstress.score(probes, {"full": right, "mine:budget=20%": wrong}, out="bad")
    assert [cell["value"] for cell in bad.cells() if cell["is_main"]] == [1, 0]
    assert kvstress.gate(good, max_drop=0, observed=True)
    Path("rules.json").write_text('{"max_drop": 0.01, "observed": true}')
    assert kvstress.gate(good, config="rules.json")
    assert kvstress.gate(good, config="rules.json", observed=False).verdict == "undecided"
    with pytest.raises(kvstress.Error, match="has no flag --no-junit"):
        kvstress.gate(good, config="rules.json", junit=False)
    for result, verdict in ((good, "undecided"), (bad, "fail")):
        judged = kvstress.gate(result, max_drop=0.01)
        assert (judged.verdict, bool(judged)) == (verdict, False)


def test_a_subset_of_the_probes_keeps_its_numbers():
    probes = kvstress.probes(**PROBES)

    def score(numbers, out):
        some = [probes[number] for number in numbers]
        return kvstress.score(some, {"full": {p["id"]: p["answer"][0] for p in some}}, out=out)

    whole, part = score(range(6), "whole"), score([4, 1], "part")
    assert part.finished
    assert [record["sample"] for record in part.samples()] == [1, 4]
    (check,) = kvstress.gate(part, baseline=whole, max_drop=0, observed=True).checks
    assert (check["n"], check["reason"]) == (2, "the run lacks 4 of the 6 samples of the baseline")
    assert score([5, 0], "part").finished
    assert records(score([2, 3], "part")) == records(whole)


def test_other_threads_go_on_during_a_run():
    # Without a forced switch, a thread gets the interpreter only if the other lets go of it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    is_inside, seen = [], []
    worker = threading.Thread(target=run, kwargs={"samples": 20, "progress": is_inside.append})
    try:
        worker.start()
        while worker.is_alive():
            if is_inside and is_inside[-1].fraction < 1:
                seen.append(True)
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert seen


def test_runs_on_several_threads_do_not_mix():
    found = {}

    def work(sign):
        spec = write_policy(f"return {sign} * layer.positions", file=f"p{sign}.py")
        found[sign] = trace(spec)["kept"]

    workers = [threading.Thread(target=work, args=(sign,)) for sign in (1, -1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert found[1] == trace("window")["kept"]
    assert found[-1][0][0] == list(range(24))


def interrupt(words, is_ready):
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        while process.poll() is None and not is_ready():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    return process.returncode, errors


@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize("as_command", [False, True])
def test_ctrl_c_stops_a_run_and_keeps_its_samples(as_command, in_python):
    policy = write_policy("return layer.positions") if in_python else "window"
    settings = {**SMALL, "policies": policy, "samples": 2000, "out": "run"}
    words = [sys.executable, "-c", f"import kvstress; kvstress.run(**{settings})"]
    if as_command:
        words = [*PACKAGE, "run", *(f"--{name}={value}" for name, value in settings.items())]
    journal = Path("run/samples.jsonl")
    code, errors = interrupt(words, lambda: journal.exists() and journal.stat().st_size > 0)
    assert code == (2 if as_command else -signal.SIGINT)
    assert ("interrupted" if as_command else "KeyboardInterrupt") in errors
    stopped = kvstress.load("run")
    assert not stopped.finished
    assert 2 * stopped.cells()[0]["n"] == len(stopped.samples()) > 0


@pytest.mark.parametrize(
    "call",
    [
        "probes(model='tiny', lengths=4000, samples=10**6)",
        "trace({'context_ids': [5], 'question_ids': []}, model='tiny', max_new_tokens=10**6, "
        "ignore_stop=True, beyond_window=True, threads=1)",
    ],
)
def test_ctrl_c_stops_other_long_work(call):
    # The timer's thread writes the file, which it can only once the call has let go of the lock.
    script = (
        "import kvstress, pathlib, threading\n"
        "threading.Timer(0.5, pathlib.Path('ready').touch).start()\n"
        f"kvstress.{call}"
    )
    code, errors = interrupt([sys.executable, "-c", script], Path("ready").exists)
    assert (code, "KeyboardInterrupt" in errors) == (-signal.SIGINT, True)
