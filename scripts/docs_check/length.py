"""Keeps the manual short enough to be read."""

from collections.abc import Iterator
from pathlib import Path

MOST_WORDS = {"README.md": 700, "docs/**/*.md": 18_000}


def excess_words(root: Path) -> Iterator[str]:
    """Words are counted as by `wc -w`."""
    for pattern, most in MOST_WORDS.items():
        words = sum(len(path.read_bytes().split()) for path in root.glob(pattern))
        if words > most:
            yield f"{pattern}: {words:,} words, and the limit is {most:,}"
