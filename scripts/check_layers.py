#!/usr/bin/env python3
"""Checks that includes point one way, and that no two files define a type of the same name.

All layers share one namespace. Two types of one name would link without a word, and the program
would then call one's destructor on the other.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What each layer may include besides itself and common/.
ALLOWED = {
    "common": (),
    "kernels": (),
    "records": (),
    "tokenizer": (),
    "engine": ("kernels/",),
    "datasets": (),
    "tasks": ("datasets/", "records/", "tokenizer/"),
    "reports": ("records/",),
    "evaluator": (
        "datasets/",
        "engine/",
        "kernels/",
        "records/",
        "reports/",
        "tasks/",
        "tokenizer/",
    ),
}
# A room of evaluator/ may include only those before it.
ROOMS = ["statistics", "settings", "plan", "runners", "run", "gate", "tools", "cli"]
# The loop and the gate know runners only by their interface.
RUNNER_BLIND = ("run", "gate")
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
PRIVATE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
FUNCTION = re.compile(r"^[\w\[][^=(\n]*[ &*](\w+)\(", re.MULTILINE)
SCOPE_OR_TYPE = re.compile(
    r"^(?:namespace (?P<scope>kvstress[\w:]*) \{"
    r"|(?:struct|class|enum class) (?P<type>\w+)(?: final)?(?: : [^;{]+)? \{)",
    re.MULTILINE,
)


def sources(layer: str, suffixes: tuple[str, ...] = (".h", ".cpp", ".cu", ".cuh")) -> list[Path]:
    paths = (ROOT / layer).rglob("*")
    return sorted(path.relative_to(ROOT) for path in paths if path.suffix in suffixes)


def wrong_includes() -> Iterator[str]:
    for layer, allowed in ALLOWED.items():
        for path in sources(layer):
            for name in INCLUDE.findall((ROOT / path).read_text()):
                if not name.startswith((f"{layer}/", "common/", *allowed)):
                    yield f"{path}: {layer} may not include {name}"


def wrong_rooms() -> Iterator[str]:
    for path in sources("evaluator"):
        room = path.parts[1]
        if room not in ROOMS:
            yield f"{path}: add its room to ROOMS"
            continue
        for name in INCLUDE.findall((ROOT / path).read_text()):
            layer, other, *rest = name.split("/")
            if layer != "evaluator":
                continue
            is_one_runner = other == "runners" and len(rest) > 1
            if other not in ROOMS[: ROOMS.index(room) + 1] or (
                is_one_runner and room in RUNNER_BLIND
            ):
                yield f"{path}: {room} may not include {name}"


def repeated_private_functions() -> Iterator[str]:
    """A folder compiles as one file, where these would overload each other without a word."""
    places = defaultdict(set)
    for layer in ALLOWED:
        for path in sources(layer, (".cpp",)):
            for part in PRIVATE.findall((ROOT / path).read_text()):
                for name in FUNCTION.findall(part):
                    places[path.parent, name].add(path.name)
    for (folder, name), files in places.items():
        if len(files) > 1:
            yield f"{name}() is private to each of {' and '.join(sorted(files))} in {folder}"


def repeated_types() -> Iterator[str]:
    places = defaultdict(list)
    for layer in (*ALLOWED, "tests"):
        for path in sources(layer):
            scope = ""
            for match in SCOPE_OR_TYPE.finditer(PRIVATE.sub("", (ROOT / path).read_text())):
                scope = match["scope"] or scope
                if match["type"] and scope:
                    places[f"{scope}::{match['type']}"].append(str(path))
    for name, paths in places.items():
        if len(paths) > 1:
            yield f"{name} is defined in {' and '.join(paths)}"


if __name__ == "__main__":
    faults = [*wrong_includes(), *wrong_rooms(), *repeated_private_functions(), *repeated_types()]
    print("\n".join(faults) or "layers: includes point one way")
    sys.exit(1 if faults else 0)
