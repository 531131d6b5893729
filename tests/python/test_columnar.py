"""The package reads Parquet and Arrow files through pyarrow."""

import json
import os
from pathlib import Path

import pytest
from support import ROOT, command, records, run

import kvstress
from kvstress import _columnar

pa = pytest.importorskip("pyarrow", reason="pyarrow is not installed")
pq = pytest.importorskip("pyarrow.parquet")
DATA = ROOT / "tests/fixtures/datasets"


def task_for(data):
    task = {"data": str(data), "prompt": "{{question}}", "answers": "choices.label"}
    Path("quiz.json").write_text(json.dumps(task))
    return "custom:file=quiz.json"


def records_from(data, out):
    run(tasks=task_for(data), policies="full", samples=3, out=out)
    return records(out)


def test_types_are_read_as_json_lines_would_hold_them():
    found = list(_columnar.rows(os.fsencode(DATA / "types.parquet"), "parquet"))
    assert found == (DATA / "types.jsonl").read_text().splitlines()


@pytest.mark.parametrize("name", ["quiz.parquet", "quiz.arrow", "quiz.feather"])
def test_a_run_has_the_records_that_json_lines_give(name):
    expected = records_from(DATA / "quiz.jsonl", "lines")
    assert len(expected.splitlines()) == 3
    assert records_from(DATA / name, "columns") == expected


@pytest.mark.parametrize("name", ["quiz.parquet", "quiz.arrow", "quiz.feather"])
def test_a_file_that_is_cut_off_is_refused(name):
    Path(name).write_bytes((DATA / name).read_bytes()[:900])
    with pytest.raises(kvstress.Error, match=f"cannot read .*{name}"):
        records_from(name, "run")


def test_a_bad_record_is_named_by_its_row():
    table = pa.table({"question": ["a", None], "choices": [{"label": ["A"]}] * 2})
    pq.write_table(table, "gap.parquet")
    with pytest.raises(kvstress.Error, match='gap.parquet, row 2: the column "question" is null'):
        records_from("gap.parquet", "run")
    pq.write_table(table.append_column("question", table[0]), "twice.parquet")
    with pytest.raises(kvstress.Error, match='two columns are named "question"'):
        records_from("twice.parquet", "run")


def test_without_pyarrow_the_message_says_what_to_install():
    Path("pyarrow.py").write_text("raise ImportError('hidden')")  # `python -m` looks here first.
    done = command(f"probes --model tiny --tasks {task_for(DATA / 'quiz.parquet')}")
    assert done.returncode == 2
    assert "pip install pyarrow" in done.stderr
