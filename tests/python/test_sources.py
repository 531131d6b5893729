"""A run knows which code made a Python policy's cells."""

import functools
import sys
from pathlib import Path

import pytest
from support import PLAIN, SMALL_FLAGS, command, outputs, records, run, trace, write_policy

import kvstress


def samples_run(**settings):
    told = []
    run(progress=told.append, **settings)
    return told[-1].samples_done - told[0].samples_done if told else 0


def test_only_the_cells_of_a_changed_source_run_again():
    mine = write_policy("return layer.positions")
    other = write_policy("Path('called').touch(); return layer.positions", file="other.py",
                         top="from pathlib import Path")  # fmt: skip
    policies = [mine, other, "h2o"]
    before = outputs(run(policies=policies), mine)
    Path("called").unlink()
    assert samples_run(policies=policies) == 0

    write_policy("return -layer.positions")
    untouched = records("run")
    estimate = command(f"run {SMALL_FLAGS} --policies {mine} --out run --dry-run")
    assert "has changed" in estimate.stderr
    assert records("run") == untouched
    notices = []
    after = run(policies=policies, notice=notices.append)
    assert f"The source of {mine} has changed, so its cells run again" in notices
    assert not Path("called").exists()
    assert outputs(after, mine) != before
    fresh = run(policies=policies, out="fresh")
    assert (records(after), after.cells()) == (records(fresh), fresh.cells())
    assert samples_run(policies=policies) == 0


def test_the_default_folder_stays_when_the_source_changes():
    first = run(policies=write_policy("return layer.positions"), out=None)
    assert run(policies=write_policy("return -layer.positions"), out=None).folder == first.folder


@pytest.mark.parametrize(
    ("module", "top", "body"),
    [
        ("helper.py", "from helper import SIGN", ""),
        ("helper.py", "", "from helper import SIGN"),
        ("pack/deep.py", "from pack.front import SIGN", ""),
        ("pack/deep.py", "from pack import deep; SIGN = deep.SIGN", ""),
        ("elsewhere/far.py", "from far import SIGN", ""),
        ("lib/added.py", "import sys; sys.path.insert(0, 'lib'); from added import SIGN", ""),
        ("lib/added.py", "import sys; sys.path.append('lib')", "from added import SIGN"),
        ("lib/added.py", "from pack.paths import SIGN", ""),
    ],
)
def test_the_users_own_modules_are_part_of_the_source(module, top, body, monkeypatch):
    for folder in ("pack", "elsewhere", "lib"):
        Path(folder).mkdir()
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    Path("pack/front.py").write_text("from .deep import SIGN")
    Path("pack/paths.py").write_text("import sys; sys.path.append('lib'); from added import SIGN")
    spec = write_policy(f"{body}\nreturn SIGN * layer.positions", top=top)
    Path(module).write_text("SIGN = -1")
    oldest = outputs(run(policies=[spec, "window"]), spec)
    Path("unrelated.py").write_text("SIGN = 0")
    assert samples_run(policies=spec) == 0
    # Of the same size, and within the same second, which a .pyc file would not notice.
    Path(module).write_text("SIGN = +1")
    result = run(policies=spec)
    assert outputs(result, spec) == outputs(result, "window") != oldest


def test_installed_packages_are_not_part_of_it_and_the_callers_modules_stay(monkeypatch):
    Path("target/library-1.dist-info").mkdir(parents=True)
    Path("target/library.py").write_text("")
    Path("shared_helper.py").write_text("")
    monkeypatch.syspath_prepend(Path("target").absolute())
    monkeypatch.syspath_prepend(Path.cwd())
    import shared_helper

    spec = write_policy("return layer.positions", top="import library, shared_helper")
    run(policies=spec)
    assert sys.modules["shared_helper"] is shared_helper
    Path("target/library.py").write_text("VERSION = 2")
    assert samples_run(policies=spec) == 0


def test_declared_files_and_path_parameters_are_part_of_the_source():
    parameters = "table: Path"
    spec = write_policy(
        "return layer.positions", 'files="a.txt"', parameters, top="from pathlib import Path"
    )
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("1")
    run(policies=spec + ":table=b.txt")
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("2")
        assert samples_run(policies=spec + ":table=b.txt") == 2


def test_an_edit_during_a_run_waits_for_the_next():
    Path("helper.py").write_text("SIGN = 1")
    spec = write_policy("from helper import SIGN; return SIGN * layer.positions")

    def edit(_):
        write_policy("raise ValueError")
        Path("helper.py").write_text("SIGN = -1")

    result = run(policies=[spec, "window"], lengths=[400, 420], notice=edit)
    assert outputs(result, spec) == outputs(result, "window")


def test_two_policies_keep_their_own_modules_of_one_name():
    specs = []
    for folder, sign in (("a", 1), ("b", -1)):
        body = "return helper.SIGN * layer.positions"
        specs.append(write_policy(body, file=f"{folder}/p.py", top="import helper"))
        Path(folder, "helper.py").write_text(f"SIGN = {sign}")
    result = run(policies=[*specs, "window"])
    assert outputs(result, specs[0]) == outputs(result, "window") != outputs(result, specs[1])
    write_policy("import helper", file="a/p.py")
    with pytest.raises(kvstress.Error, match="different modules named helper"):
        run(policies=specs)


def test_the_plain_program_reads_merges_and_gates_without_the_file():
    spec = write_policy("return layer.positions")
    whole = run(policies=spec, out="whole")
    for index in range(2):
        run(policies=spec, out=f"s{index}", shard=f"{index}/2")
    write_policy("return -layer.positions")
    run(policies=spec, out="changed", shard="1/2")
    Path("mine.py").write_text("open('executed', 'w')")

    refused = command("merge s0 changed --allow-mixed --out bad", PLAIN)
    assert (refused.returncode, "another source" in refused.stderr) == (2, True)
    assert command("merge s0 s1 --out merged", PLAIN).returncode == 0
    assert records("merged") == records(whole)
    merged = kvstress.load("merged")
    sources = whole.report["environment"]["policy_sources"]
    assert merged.report["environment"]["policy_sources"] == sources
    assert spec in command("report merged --format csv").stdout
    verdict = kvstress.gate(merged, max_drop=0, baseline=whole, observed=True, min_reference=0)
    assert spec in [check["policy"] for check in verdict.checks]
    assert not Path("executed").exists()

    refused = command(f"run {SMALL_FLAGS} --policies {spec}", PLAIN)
    assert (refused.returncode, "python -m kvstress" in refused.stderr) == (2, True)


def test_a_function_can_stand_for_its_spec(monkeypatch):
    write_policy("return layer.positions", file="by_object.py")
    monkeypatch.syspath_prepend(Path.cwd())
    from by_object import score

    assert trace(score)["kept"] == trace("window")["kept"]
    assert run(policies=[score]).cells()[-1]["policy"] == "py:file=by_object.py:fn=score"
    with pytest.raises(kvstress.Error, match="not a function at the top of a file"):
        trace(lambda layer: layer.positions)
    with pytest.raises(kvstress.Error, match="but a wrapper"):
        trace(functools.wraps(score)(lambda layer: -score(layer)))


def test_policies_that_extend_the_path_get_their_own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    specs = []
    for folder, sign in (("old", -1), ("new", 1)):
        Path(folder).mkdir()
        Path(folder, "added.py").write_text(f"SIGN = {sign}")
        top = f"import sys; sys.path.insert(0, '{folder}'); from added import SIGN"
        specs.append(write_policy("return SIGN * layer.positions", file=f"{folder}.py", top=top))
    result = run(policies=[*specs, "window"])
    assert outputs(result, specs[0]) != outputs(result, specs[1]) == outputs(result, "window")
