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
    "evaluator": ("datasets/", "engine/", "kernels/", "records/", "reports/", "tasks/", "tokenizer/"),
}
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
PRIVATE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
SCOPE_OR_TYPE = re.compile(
    r"^(?:namespace (?P<scope>kvstress[\w:]*) \{"
    r"|(?:struct|class|enum class) (?P<type>\w+)(?: final)?(?: : [^;{]+)? \{)",
    re.MULTILINE,
)


def sources(layer: str, pattern: str) -> list[Path]:
    return sorted(path.relative_to(ROOT) for path in (ROOT / layer).rglob(pattern))


def wrong_includes() -> Iterator[str]:
    for layer, allowed in ALLOWED.items():
        for path in sources(layer, "*.h") + sources(layer, "*.cpp"):
            for name in INCLUDE.findall((ROOT / path).read_text()):
                if not name.startswith((f"{layer}/", "common/", *allowed)):
                    yield f"{path}: {layer} may not include {name}"


def repeated_types() -> Iterator[str]:
    places = defaultdict(list)
    for layer in (*ALLOWED, "tests"):
        for path in sources(layer, "*.h") + sources(layer, "*.cpp"):
            scope = ""
            for match in SCOPE_OR_TYPE.finditer(PRIVATE.sub("", (ROOT / path).read_text())):
                scope = match["scope"] or scope
                if match["type"] and scope:
                    places[f"{scope}::{match['type']}"].append(str(path))
    for name, paths in places.items():
        if len(paths) > 1:
            yield f"{name} is defined in {' and '.join(paths)}"


if __name__ == "__main__":
    faults = [*wrong_includes(), *repeated_types()]
    print("\n".join(faults) or "layers: includes point one way")
    sys.exit(1 if faults else 0)
