"""Holds the tables and pictures in the manual to what the commands make of the stored results."""

from collections.abc import Iterator
from pathlib import Path

RESULTS = "results"


def missing_line(excerpt: str, output: str) -> str | None:
    """The first line of the excerpt that does not follow the one before it in the output."""
    rest = iter(output.splitlines())
    return next((line for line in excerpt.splitlines() if line and line not in rest), None)


def changed_results(root: Path, copy: Path) -> Iterator[str]:
    """The commands draw the pictures again, in their copy of the checkout."""
    for path in sorted((copy / RESULTS).rglob("*")):
        name = path.relative_to(copy)
        kept = root / name
        if path.is_file() and not (kept.is_file() and kept.read_bytes() == path.read_bytes()):
            yield f"{name}: it is not what the manual's command makes"
