"""Runs the manual's commands, each as written unless a rule says otherwise."""

import os
import re
import shlex
import signal
import subprocess
import textwrap
import time
from collections import Counter
from collections.abc import Iterator

from .outputs import missing_line
from .pages import Page, SavedFile, Text
from .rules import Rule, Rules
from .workspace import Workspace

TIME_LIMIT_SECONDS = 120


def programs_of(command: str) -> Iterator[str]:
    """The first word of each part of a pipeline, a list or a loop."""
    words = shlex.shlex(command, posix=True, punctuation_chars="|&;()\n")
    words.whitespace, words.whitespace_split = " \t", True
    is_first = True
    for word in words:
        if re.fullmatch(r"[|&;()\n]+", word):
            is_first = True
        elif is_first and word not in ("do", "done") and not re.match(r"\w+=", word):
            is_first = False
            yield word


def rewritten(command: str, rules: list[Rule]) -> str:
    for rule in rules:
        for old, new in rule.replace.items():
            command = command.replace(old, new)
        command = f"{command} {rule.add}".strip()
    return command


def run(command: str, workspace: Workspace, environment: dict[str, str]) -> tuple[int, str]:
    process = subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        cwd=workspace.folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )
    try:
        output, _ = process.communicate(timeout=TIME_LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return process.wait(), f"It did not end within {TIME_LIMIT_SECONDS} seconds."
    return process.returncode, output


def check_command(
    step: Text, rules: list[Rule], programs: list[str], workspace: Workspace
) -> tuple[str, str | None]:
    """How it was checked, and the fault if there is one."""
    written = re.sub(r" +# .*", "", step.text)
    command = rewritten(written, rules)
    if any(rule.never and rule.applies_to(command) for rule in rules):
        return "not run", None
    if strange := [name for name in programs_of(command) if name not in programs]:
        return "not run", f"commands.toml does not say how to check a command with {strange[0]}"

    environment: dict[str, str] | None = workspace.environment
    if any(rule.needs_package for rule in rules):
        environment = workspace.package_environment
    if environment is None:
        # As with the tests, CI may skip nothing.
        is_required = os.environ.get("KVSTRESS_REQUIRE_DATA")
        return "skipped for want of the Python package", "it was skipped" if is_required else None

    script = "\n".join([*(rule.before for rule in rules), command])
    status, output = run(script, workspace, environment)
    how = "run as written" if command == written else "run with changes"
    expected = next((rule.status for rule in reversed(rules) if rule.status is not None), 0)
    if status == expected:
        missing = missing_line(step.excerpt, output)
        return how, missing and f"the page shows a line that it does not print:\n    {missing}"
    tail = textwrap.indent("\n".join([f"$ {command}", *output.splitlines()[-8:]]), "    ")
    return how, f"it exited with {status}, and not with {expected}\n{tail}"


def check_commands(
    pages: list[Page], rules: Rules, workspace: Workspace, verbose: bool
) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for page in pages:
        for step in page.steps:
            if isinstance(step, SavedFile):
                (workspace.folder / step.name).parent.mkdir(parents=True, exist_ok=True)
                (workspace.folder / step.name).write_text(step.content, encoding="utf-8")
                continue
            start = time.monotonic()
            matching = rules.matching(page.name, step.text)
            how, fault = check_command(step, matching, rules.programs, workspace)
            counts[how] += 1
            if verbose:
                print(f"{step.place}: {how}, {time.monotonic() - start:.1f} s: {step.text}")
            if fault:
                yield f"{step.place}: {fault}"
    yield from (f"commands.toml: no command holds '{text}'" for text in rules.unused())
    print("docs: commands:", ", ".join(f"{count} {how}" for how, count in sorted(counts.items())))
