"""Reads the manual's pages into their links, anchors, commands and example files."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

# Any other label, or none, could hide commands from the check.
LANGUAGES = ("sh", "text", "json", "python", "cpp", "toml", "yaml", "mermaid")
SAVE_AS = re.compile(r"[Ss]ave\s+(?:this|it)\s+as\s+`([^`]+)`:$")
# What stands between these was printed by the command above it.
OUTPUT_START, OUTPUT_END = "<!-- output -->", "<!-- end -->"


@dataclass(frozen=True)
class Text:
    place: str  # As PAGE:LINE.
    text: str
    excerpt: str = ""  # Of a command: the lines of its output that the page shows.


@dataclass(frozen=True)
class SavedFile:
    """A block that follows the words "Save this as `NAME`:"."""

    name: str
    content: str


@dataclass
class Page:
    name: str  # Its path from the root.
    anchors: set[str] = field(default_factory=set)
    links: list[Text] = field(default_factory=list)
    code_spans: list[Text] = field(default_factory=list)
    steps: list[Text | SavedFile] = field(default_factory=list)  # Commands and files, in order.
    faults: list[str] = field(default_factory=list)


def is_whole_command(lines: str) -> bool:
    if lines.endswith("\\\n"):
        return False
    return subprocess.run(["bash", "-n"], input=lines.encode(), capture_output=True).returncode == 0


def split_commands(block: str) -> Iterator[tuple[int, str]]:
    """Each command with its first line. A syntax error takes the rest, which then fails to run."""
    first, pending = 0, ""
    for number, line in enumerate(block.splitlines(keepends=True)):
        if not pending:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            first = number
        pending += line
        if is_whole_command(pending):
            yield first, re.sub(r" *\\\n *", " ", pending).strip()
            pending = ""
    if pending:
        yield first, pending.strip()


def add_anchor(page: Page, heading: Token) -> None:
    """As GitHub names them."""
    words = "".join(part.content for part in heading.children or [])
    anchor = base = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
    repeats = 0
    while anchor in page.anchors:
        repeats += 1
        anchor = f"{base}-{repeats}"
    page.anchors.add(anchor)


def add_inline(page: Page, inline: Token, place: str) -> None:
    for part in inline.children or []:
        if target := part.attrGet("href") or part.attrGet("src"):
            page.links.append(Text(place, str(target)))
        elif part.type == "code_inline":
            page.code_spans.append(Text(place, part.content))


def add_block(page: Page, block: Token, line: int, lead_in: str) -> None:
    if block.info not in LANGUAGES:
        page.faults.append(f"{page.name}:{line}: label the block as one of {', '.join(LANGUAGES)}")
    elif saved := SAVE_AS.search(lead_in):
        page.steps.append(SavedFile(saved[1], block.content))
    elif block.info == "sh":
        for offset, command in split_commands(block.content):
            page.steps.append(Text(f"{page.name}:{line + 1 + offset}", command))


def add_excerpt(page: Page, line: int, rest: list[str]) -> None:
    command = page.steps[-1] if page.steps else None
    if isinstance(command, Text) and OUTPUT_END in rest:
        page.steps[-1] = replace(command, excerpt="\n".join(rest[: rest.index(OUTPUT_END)]))
    else:
        page.faults.append(f"{page.name}:{line}: it needs a command above and {OUTPUT_END} below")


def read_page(root: Path, name: str) -> Page:
    page = Page(name)
    source = (root / name).read_text(encoding="utf-8")
    tokens = MarkdownIt().enable("table").parse(source)
    line, lead_in = 1, ""
    for index, token in enumerate(tokens):
        line = token.map[0] + 1 if token.map else line
        if token.type == "heading_open":
            add_anchor(page, tokens[index + 1])
        elif token.type == "inline":
            add_inline(page, token, f"{name}:{line}")
            lead_in = token.content
        elif token.type in ("fence", "code_block"):
            add_block(page, token, line, lead_in)
            lead_in = ""
        elif token.type == "html_block" and token.content.strip() == OUTPUT_START:
            add_excerpt(page, line, source.splitlines()[line:])
    return page


def read_manual(root: Path) -> list[Page]:
    """The README, and then the other pages in the order of its last link to each."""
    readme = read_page(root, "README.md")
    listed = {link.text: order for order, link in enumerate(readme.links)}
    paths = [*root.glob("CONTRIBUTING.md"), *sorted(root.glob("docs/**/*.md"))]
    names = [path.relative_to(root).as_posix() for path in paths]
    readme.faults += [f"README.md: it does not list {name}" for name in names if name not in listed]
    names.sort(key=lambda name: listed.get(name, len(readme.links)))
    return [readme, *(read_page(root, name) for name in names)]
