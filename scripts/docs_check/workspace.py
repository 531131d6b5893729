"""A folder in which the manual's commands find what a user would have, only tiny and offline."""

import gzip
import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
COMMIT = "0" * 40
ABSENT_FILES = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "special_tokens_map.json",
)
BOOK = " ".join(f"On day {day} the ferry left {day % 7 + 1} minutes late." for day in range(400))


@dataclass(frozen=True)
class Workspace:
    folder: Path
    environment: dict[str, str]
    package_environment: dict[str, str] | None  # There, `kvstress` is the Python package's.


def write_launcher(path: Path, *words: str | Path) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)


def cached_snapshot(hub: Path, kind: str, name: str) -> Path:
    """The folder in which the Hub's cache keeps the files of ID or ID@REVISION."""
    repository, _, revision = name.partition("@")
    folder = hub / f"{kind}--{repository.replace('/', '--')}"
    (folder / "refs").mkdir(parents=True, exist_ok=True)
    (folder / "refs" / (revision or "main")).write_text(COMMIT)
    return folder / "snapshots" / COMMIT


def write_c4(folder: Path) -> None:
    shard = folder / "en/c4-validation.00000-of-00008.json.gz"
    shard.parent.mkdir(parents=True)
    shard.write_bytes(gzip.compress(json.dumps({"text": BOOK}).encode()))


def fill_cache(hub: Path, models: list[str]) -> None:
    for model in models:
        snapshot = cached_snapshot(hub, "models", model)
        shutil.copytree(FIXTURES / "models/llama", snapshot, dirs_exist_ok=True)
        absent = snapshot.parent.with_name(".no_exist") / COMMIT
        absent.mkdir(parents=True, exist_ok=True)
        for name in ABSENT_FILES:
            (absent / name).touch()
    write_c4(cached_snapshot(hub, "datasets", "allenai/c4"))


def make_workspace(home: Path, root: Path, program: Path, models: list[str]) -> Workspace:
    folder = home / "checkout"
    # Copies, so that a command which writes beside its inputs leaves the real ones alone.
    shutil.copytree(FIXTURES / "models/llama", folder / "tests/fixtures/models/llama")
    for name in ("examples", "results", "scripts"):
        if (root / name).is_dir():
            shutil.copytree(root / name, folder / name)
    for data in FIXTURES.glob("*/data"):
        shutil.copytree(data, folder / "data", dirs_exist_ok=True)
    write_c4(folder / "data/c4")
    (folder / "book.txt").write_text(BOOK)
    fill_cache(home / "huggingface/hub", models)

    write_launcher(folder / "build/kvstress", program)
    write_launcher(home / "plain/kvstress", program)
    write_launcher(home / "plain/python", sys.executable)
    write_launcher(home / "plain/python3", sys.executable)
    write_launcher(home / "package/kvstress", sys.executable, "-m", "kvstress")
    path = f"{home / 'plain'}:{os.environ['PATH']}"
    plain = {"PATH": path, "HOME": str(home), "HF_HOME": str(home / "huggingface")}
    plain |= {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    plain |= {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    package = program.parent / "python"
    if not any(package.glob("kvstress/_core*.so")):
        return Workspace(folder, plain, None)
    with_package = {"PATH": f"{home / 'package'}:{path}", "PYTHONPATH": str(package)}
    return Workspace(folder, plain, plain | with_package)
