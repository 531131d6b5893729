"""A stored run as plain records."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ._errors import Error
from ._words import PathLike, Setting, call, print_notice

Record: TypeAlias = dict[str, Any]

_COORDINATES = ("task", "length", "policy", "budget", "regime")


def _flattened(nested: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _name_of(cell: Record) -> tuple[Any, ...]:
    return tuple(cell[key] for key in _COORDINATES)


@dataclass(frozen=True)
class Run:
    """A run's folder. It can stand wherever a path can."""

    folder: Path
    report: Record = field(repr=False)
    """report.json as it is."""

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    @property
    def finished(self) -> bool:
        return bool(self.report["finished"])

    def cells(self) -> list[Record]:
        """One flat record for each cell and metric, such as `pandas.DataFrame` takes.

        It has the cell's five names, `reference`, `metric`, `is_main`, `value`, `low`, `high`, `n`,
        `vs_full.*`, `cache.*` and `warnings`.
        """
        main = {task["name"]: task["metrics"][0]["name"] for task in self.report["tasks"]}
        return [
            {
                **{key: cell[key] for key in _COORDINATES},
                "reference": cell["reference"],
                "metric": name,
                "is_main": name == main[cell["task"]],
                **dict(_flattened({"vs_full": {}, **metric, "cache": cell["cache"] or {}})),
                "warnings": cell["warnings"],
            }
            for cell in self._current_cells()
            for name, metric in cell["metrics"].items()
        ]

    def _current_cells(self) -> Iterator[Record]:
        """Format 1 compared merged cells with another program's `full`. The library knows which."""
        checked = {}
        if self.report["schema_version"] == 1 and self.report["mixed"]:
            for config in json.loads(self.table("lm-eval"))["configs"].values():
                checked[_name_of(config["metadata"])] = config["metadata"]
        for stored in self.report["cells"]:
            cell = {"reference": "full", **stored}
            now = checked.get(_name_of(cell), cell)
            if now["reference"] != cell["reference"]:
                cell["reference"], cell["warnings"] = now["reference"], now["warnings"]
                cell["metrics"] = {k: {**v, "vs_full": None} for k, v in cell["metrics"].items()}
                cell["cache"] = {**cell["cache"], "ratio_to_full": None}
                cell["cache"].pop("other_ratio_to_full", None)
            yield cell

    def samples(self) -> list[Record]:
        """One flat record for each sample and cell, with keys such as `scores.exact_match`."""
        path = self.folder / "samples.jsonl"
        try:
            lines = path.read_bytes().split(b"\n")
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None
        records = []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    records.append(dict(_flattened(json.loads(line))))
            except (ValueError, AttributeError):
                # A run that is under way, or was killed, may end in half a line.
                if self.finished or number < len(lines):
                    raise Error(f"{path}, line {number}: it is not a JSON object") from None
        return records

    def table(self, format: str = "table", **flags: Setting) -> str:
        """What `kvstress report` prints: table, markdown, csv, latex, svg, html or lm-eval."""
        return call("report", {"format": format, **flags}, self, notice=print_notice).decode()


def load(run: PathLike) -> Run:
    """Reads a run's folder, or its report.json. It runs no policy's code."""
    path = Path(run).absolute()
    # The library's reader names what is wrong with a report.
    call("report", {"format": "csv"}, path, notice=lambda _: None)
    report = path / "report.json" if path.is_dir() else path
    return Run(report.parent, json.loads(report.read_bytes()))
