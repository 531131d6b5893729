"""Finds links, and mentions of the checkout's files, that lead nowhere."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .pages import Page, SavedFile, Text

PATH = re.compile(r"(?<![\w./-])[\w.-]+/[\w./*-]*")


def broken_links(root: Path, pages: list[Page]) -> Iterator[str]:
    anchors = {root / page.name: page.anchors for page in pages}
    for page in pages:
        here = root / page.name
        for link in page.links:
            parts = urlsplit(link.text)
            if parts.scheme:
                continue
            target = (here.parent / unquote(parts.path)).resolve() if parts.path else here
            if not target.exists() or not target.is_relative_to(root):
                yield f"{link.place}: {link.text} is not in the checkout"
            elif parts.fragment and unquote(parts.fragment) not in anchors.get(target, ()):
                yield f"{link.place}: {link.text} names no heading"


def git_lines(root: Path, *arguments: str) -> list[str]:
    done = subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True)
    if done.returncode > 1:  # A grep that finds nothing gives 1.
        raise SystemExit(done.stderr)
    return done.stdout.splitlines()


def stale_mentions(root: Path, pages: list[Page]) -> Iterator[str]:
    """Paths in the pages' code spans and commands, and pages that the source code names."""
    folders = {name.partition("/")[0] for name in git_lines(root, "ls-files") if "/" in name}
    for page in pages:
        saved = {step.name for step in page.steps if isinstance(step, SavedFile)}
        commands = [step for step in page.steps if isinstance(step, Text)]
        for code in (*page.code_spans, *commands):
            for path in PATH.findall(code.text):
                if path.partition("/")[0] not in folders or path in saved:
                    continue
                # A part in capitals is a placeholder.
                if not any(root.glob(re.sub(r"(?<=/)[A-Z]+(?=/|$)", "*", path))):
                    yield f"{code.place}: {path} is not in the checkout"

    outside_pages = ("--", ":!*.md", ":!tests/python/test_docs_check.py")
    for line in git_lines(root, "grep", "-InoE", r"docs/[a-z-]+\.md", *outside_pages):
        place, _, name = line.rpartition(":")
        if not (root / name).exists():
            yield f"{place}: {name} is not in the checkout"
