#!/usr/bin/env python3
"""Runs clang-tidy on a build's sources, skipping those that have passed unchanged.

It checks what the build compiles, which is mostly a folder at a time. That is unchanged when its
flags, clang-tidy's version and settings, and the content of every project file that it includes are
the same. Passes are remembered outside the checkout, so a fresh clone benefits too.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvstress" / "tidy"
PROJECT_INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)


@functools.cache
def direct_includes(path: Path) -> list[Path]:
    names = PROJECT_INCLUDE.findall(path.read_text(errors="replace"))
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def own_files(source: Path) -> list[Path]:
    """A folder's files, for what CMake has written to compile them as one."""
    return direct_includes(source) if source.parent.name == "Unity" else [source]


def with_includes(source: Path) -> list[Path]:
    found, waiting = set(own_files(source)), list(own_files(source))
    while waiting:
        for header in direct_includes(waiting.pop()):
            if header not in found:
                found.add(header)
                waiting.append(header)
    return sorted(found)


def fingerprint(source: Path, command: str, settings: bytes) -> str:
    flags = [word for word in shlex.split(command) if word.startswith(("-D", "-std"))]
    digest = hashlib.sha256(settings + " ".join(flags).encode())
    for path in with_includes(source):
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    return digest.hexdigest()


def is_emulated(source: Path, command: str) -> bool:
    """The CUDA back end is checked as the tests compile it: for the host, against their shim."""
    return "kvstress_cuda.dir" in command and source.name != "cublas.cpp"


def check(source: Path, marker: Path, build: Path) -> bool:
    command = ["clang-tidy", "--quiet", "-p", str(build), str(source)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    marker.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    version = subprocess.check_output(["clang-tidy", "--version"]).split(b"\n")[0]
    settings = version + (ROOT / ".clang-tidy").read_bytes()
    wanted = [path.resolve() for path in args.paths] or [ROOT]
    markers, entries = {}, {}
    for entry in json.loads((args.build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        files = [
            file for file in own_files(source) if not file.is_relative_to(args.build.resolve())
        ]
        if is_emulated(source, entry["command"]):
            continue
        if any(file.is_relative_to(path) for file in files for path in wanted):
            markers[source] = CACHE / fingerprint(source, entry["command"], settings)
            entries[source] = entry
    database = args.build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(entries.values())))

    CACHE.mkdir(parents=True, exist_ok=True)
    changed = [source for source, marker in markers.items() if not marker.exists()]
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(lambda source: check(source, markers[source], database), changed))
    failed = passed.count(False)
    print(f"clang-tidy: {len(markers)} units, {len(changed)} checked anew, {failed} with findings")
    return 1 if failed or not markers else 0


if __name__ == "__main__":
    sys.exit(main())
