#!/usr/bin/env python3
"""Checks the tests: plants each bug of tests/planted_bugs.toml, and sees whether one fails.

It works on a copy of the tracked files, so the checkout is never changed. Exits 1 if a bug
survives, and 2 if one can no longer be planted or the tests fail without any.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIBRARY_SUITES = ["common", "store", "kernels", "model", "tokenizer", "engine", "reports", "tasks"]
PROGRAM_SUITES = ["cli"]
SUITES = LIBRARY_SUITES + PROGRAM_SUITES


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    suite: str
    sound: str
    buggy: str


class Copy:
    """The sources again, with a build of their own."""

    def __init__(self, folder: Path, cmake_flags: list[str]) -> None:
        self.folder = folder
        self.sound_digests: dict[str, bytes] = {}
        tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
        names = set(tracked.split("\0")[:-1])
        for name in names:
            self.write(name, (ROOT / name).read_bytes())
        for source in folder.rglob("*.cpp"):
            relative = source.relative_to(folder)
            if relative.parts[0] != "build" and str(relative) not in names:
                source.unlink()
        flags = ["-DKVSTRESS_WERROR=ON", "-DKVSTRESS_CUDA=OFF", *cmake_flags]
        self.must(["cmake", "--preset", "test", *flags])

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        data = os.environ.get("KVSTRESS_TEST_DATA", ROOT.parent / "shared" / "data")
        environment = {**os.environ, "KVSTRESS_TEST_DATA": str(Path(data).resolve())}
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, errors="replace"
        )

    def must(self, command: list[str]) -> None:
        result = self.run(command)
        if result.returncode != 0:
            print(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}", file=sys.stderr)
            sys.exit(2)

    def build(self, suite: str) -> bytes:
        """Returns a digest of what the suite runs."""
        jobs = str(len(os.sched_getaffinity(0)))
        self.must(["cmake", "--build", "build", "--parallel", jobs, "--target", f"{suite}_test"])
        programs = [f"tests/{suite}_test", *(["kvstress"] if suite in PROGRAM_SUITES else [])]
        contents = [(self.folder / "build" / program).read_bytes() for program in programs]
        return hashlib.sha256(b"".join(contents)).digest()

    def pass_unplanted(self) -> None:
        for suite in SUITES:
            self.sound_digests[suite] = self.build(suite)
            self.must([f"build/tests/{suite}_test"])

    def catcher(self, bug: Bug) -> str | None:
        """The first test that fails with the bug in place."""
        sound = (ROOT / bug.file).read_text()
        self.write(bug.file, sound.replace(bug.sound, bug.buggy).encode())
        try:
            for suite in sorted(SUITES, key=lambda name: name != bug.suite):
                if self.build(suite) == self.sound_digests[suite]:
                    continue
                result = self.run([f"build/tests/{suite}_test", "--abort-after=1"])
                if result.returncode != 0:
                    case = result.stdout.partition("TEST CASE:")[2].partition("\n")[0]
                    return f"{suite}: {case.strip()}"
            return None
        finally:
            self.write(bug.file, sound.encode())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the bugs whose names hold one of these")
    parser.add_argument("--check", action="store_true", help="only see that all can be planted")
    parser.add_argument("--folder", type=Path, default=ROOT / "build-bugs", help="for the copy")
    parser.add_argument("-D", action="append", default=[], help="a definition for CMake")
    args = parser.parse_args()

    table = tomllib.loads((ROOT / "tests" / "planted_bugs.toml").read_text())
    bugs = [Bug(**entry) for entry in table["bug"]]
    stale = [bug for bug in bugs if (ROOT / bug.file).read_text().count(bug.sound) != 1]
    for bug in stale:
        print(f'"{bug.name}": {bug.file} does not hold {bug.sound!r} once', file=sys.stderr)
    if stale or args.check:
        return 2 if stale else 0

    bugs = [bug for bug in bugs if any(word in bug.name for word in args.words or [""])]
    if not bugs:
        parser.error("no bug has such a name")
    copy = Copy(args.folder.resolve(), [f"-D{definition}" for definition in args.D])
    copy.pass_unplanted()
    caught = 0
    for bug in bugs:
        catcher = copy.catcher(bug)
        caught += catcher is not None
        print(f"{bug.name}\n    {f'caught by {catcher}' if catcher else 'SURVIVED'}", flush=True)
    print(f"{caught} of {len(bugs)} bugs were caught")
    return 0 if caught == len(bugs) else 1


if __name__ == "__main__":
    sys.exit(main())
