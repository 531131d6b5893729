#!/usr/bin/env python3
"""Writes one small table in each format that Python's tools save, for the readers' tests."""

import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

OUT = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "datasets"

ROWS = [
    {
        "question": 'Say "hi",\nthen go',
        "choices": {"text": ["it's", 'a "b"', "c\\d"], "label": ["A", "B", "C"]},
        "endings": ["x, y", "line\nbreak"],
        "label": 2,
        "weight": 0.5,
        "hard": True,
    },
    {
        "question": "Où?",
        "choices": {"text": ["ici", "là\u00a0bas"], "label": ["A", "B"]},
        "endings": ["long enough for NumPy to wrap the line that it stands on"] * 3,
        "label": 0,
        "weight": -2.25,
        "hard": False,
    },
    {
        "question": "a\tb; c",
        "choices": {"text": ["", "]"], "label": ["1", "2"]},
        "endings": [],
        "label": 1,
        "weight": 3.0,
        "hard": False,
    },
]

# tests/fixtures/datasets/types.jsonl says how these are to be read.
TYPES = {
    "bytes": pa.array([b"caf\xc3\xa9", b"\x89PNG", None]),
    "large": pa.array([["a", None], [], None], pa.large_list(pa.large_string())),
    "category": pa.array(["x", "y", "x"]).dictionary_encode(),
    "whole": pa.array([2**64 - 1, 0, None], pa.uint64()),
    "single": pa.array([0.1, float("nan"), float("-inf")], pa.float32()),
    "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    "json": pa.array(['{"a": 1}', "2", None], pa.json_()),
    "date": pa.array([datetime.date(2024, 2, 29), None, None]),
    "time": pa.array([datetime.datetime(2024, 2, 29, 1, 2, 3), None, None], pa.timestamp("ms")),
    "decimal": pa.array([Decimal("1.50"), Decimal("-0.25"), None]),
}


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(TYPES), OUT / "types.parquet")
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, OUT / "quiz.parquet", row_group_size=2)
    for name, new_writer in [("quiz.arrow", pa.ipc.new_stream), ("quiz.feather", pa.ipc.new_file)]:
        with new_writer(str(OUT / name), table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    frame = table.to_pandas()
    frame.to_json(OUT / "quiz.jsonl", orient="records", lines=True)
    frame.to_csv(OUT / "quiz.csv")
    frame.to_csv(OUT / "quiz.tsv", sep="\t", index=False)


if __name__ == "__main__":
    main()
