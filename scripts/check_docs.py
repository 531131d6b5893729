#!/usr/bin/env python3
"""Checks the manual's length, its links and its commands. Needs markdown-it-py.

The commands run offline in one temporary folder, in the order in which the README lists the pages,
with a tiny model in place of each downloaded one. docs_check/commands.toml says which of them are
changed first, and which cannot run here.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from docs_check.commands import check_commands
from docs_check.length import excess_words
from docs_check.links import broken_links, stale_mentions
from docs_check.outputs import changed_results
from docs_check.pages import read_manual
from docs_check.rules import read_rules
from docs_check.workspace import make_workspace

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links-only", action="store_true", help="run no command")
    parser.add_argument("--verbose", action="store_true", help="say how each command was checked")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout with the pages")
    parser.add_argument("--program", type=Path, default=ROOT / "build/kvstress")
    options = parser.parse_args()
    root = options.root.resolve()

    pages = read_manual(root)
    faults = [fault for page in pages for fault in page.faults]
    faults += [*excess_words(root), *broken_links(root, pages), *stale_mentions(root, pages)]
    if not options.links_only:
        if not options.program.is_file():
            parser.error(f"{options.program} is missing: run scripts/test first")
        rules = read_rules(root / "scripts/docs_check/commands.toml")
        with tempfile.TemporaryDirectory() as folder:
            workspace = make_workspace(Path(folder), root, options.program.resolve(), rules.models)
            faults += check_commands(pages, rules, workspace, options.verbose)
            faults += changed_results(root, workspace.folder)
    print("\n".join(faults) or f"docs: {len(pages)} pages are sound")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
