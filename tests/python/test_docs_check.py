"""scripts/check_docs.py must pass a sound manual, and fail for each kind of fault."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import PLAIN, ROOT

pytest.importorskip("markdown_it", reason="the check of the manual needs markdown-it-py")

RULES = """
programs = ["kvstress", "echo"]
models = ["owner/tiny"]
[[rule]]
why = "It needs a cluster"
commands = ["sbatch"]
never = true
"""
README = """# Tool
[The guide](docs/guide.md) and [its `run` part](docs/guide.md#the-run-command).

Save this as `small.json`:
```json
{"model": "owner/tiny", "lengths": [300], "samples": 1}
```
```sh
kvstress run --config small.json \\
    --out runs/a    # the guide reports it
sbatch job
```
"""
GUIDE = """# The `run` command
See `docs/guide.md`.
```sh
kvstress report runs/a
```
"""
SHOWN = "<!-- output -->\n{}\n<!-- end -->\n"


def check(**changes: str) -> subprocess.CompletedProcess[str]:
    """Adds text to the end of the `readme`, `guide` or `rules`, some `code` or an `orphan`."""
    files = {
        "README.md": README + changes.get("readme", ""),
        "docs/guide.md": GUIDE + changes.get("guide", ""),
        "scripts/docs_check/commands.toml": RULES + changes.get("rules", ""),
        "results/a.txt": "An earlier table",
        "main.cpp": "// See docs/guide.md.\n" + changes.get("code", ""),
    }
    if "orphan" in changes:
        files["docs/orphan.md"] = changes["orphan"]
    for name, text in files.items():
        path = Path("manual", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    subprocess.run("git init -q && git add .", shell=True, cwd="manual", check=True)
    command = [sys.executable, ROOT / "scripts/check_docs.py", "--root", "manual"]
    return subprocess.run([*command, "--program", *PLAIN], capture_output=True, text=True)


def sh(command: str) -> str:
    return f"```sh\n{command}\n```\n"


def test_a_sound_manual_passes() -> None:
    done = check(guide=sh("echo a; echo b; echo c") + SHOWN.format("a\n\nc"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 not run, 3 run as written" in done.stdout


@pytest.mark.parametrize(
    ("part", "start", "most"),
    [("readme", README, 700), ("guide", GUIDE, 18_000)],
    ids=["readme", "docs"],
)
def test_one_word_past_a_limit_fails(part: str, start: str, most: int) -> None:
    room = most - len(start.split())
    assert check(**{part: "word\n" * room}).returncode == 0
    done = check(**{part: "word\n" * (room + 1)})
    assert done.returncode == 1
    assert f"{most + 1:,} words, and the limit is {most:,}" in done.stdout


@pytest.mark.parametrize(
    ("part", "text", "fault"),
    [
        ("guide", "![a picture](gone.svg)", "guide.md:6: gone.svg is not in the checkout"),
        ("guide", "| a |\n|---|\n| [b](../README.md#gone) |", "README.md#gone names no heading"),
        ("guide", "See `scripts/gone.py`.", "scripts/gone.py is not in the checkout"),
        ("code", "// See docs/gone.md.", "main.cpp:2: docs/gone.md is not in the checkout"),
        ("orphan", "# Alone", "it does not list docs/orphan.md"),
        ("guide", sh("kvstress report runs/a --gone"), "guide.md:7: it exited with 2"),
        ("guide", sh("kvstress report runs/gone | echo"), "it exited with 2"),
        ("guide", sh("kvstress gate runs/a --max-drop 0.1"), "it exited with 3, and not with 0"),
        ("guide", sh("echo a && touch b"), "how to check a command with touch"),
        ("guide", sh("echo a |"), "it exited with 2"),
        ("guide", "```bash\nkvstress gone\n```", "label the block"),
        ("guide", sh("echo a; echo b") + SHOWN.format("b\na"), "does not print:\n    a"),
        ("guide", "<!-- output -->\na", "it needs a command above"),
        ("guide", sh("kvstress report runs/a > results/a.txt"), "results/a.txt: it is not what"),
        ("rules", '[[rule]]\nwhy = ""\ncommands = ["gone"]', "no command holds 'gone'"),
    ],
)
def test_a_fault_is_named(part: str, text: str, fault: str) -> None:
    done = check(**{part: text})
    assert done.returncode == 1
    assert fault in done.stdout, done.stdout + done.stderr
