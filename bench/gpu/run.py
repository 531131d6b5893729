#!/usr/bin/env python3
"""Checks a GPU with the bundle of scripts/gpu-check. Start it with a Python that has torch.

Each step has a time limit, and a failed one does not stop the next. The archive is brought up to
date after each. The same command again goes on with the steps that are left. It exits 0 once all
have passed, 1 if one has failed, and 3 if one was not run or missed its target of speed.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
OK, FAILED, MISSED, NOT_RUN = "ok", "FAILED", "MISSED", "NOT RUN"
EXIT_FAILED, EXIT_INCOMPLETE = 1, 3


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    commands: Sequence[Sequence[object]]
    """All of them run, whatever the earlier ones give."""
    must_print: str = ""
    why_not: str = ""


def run_command(command: Sequence[object], log: Path, seconds: float) -> int | None:
    """The exit status, or None if it had to be stopped."""
    words = [str(word) for word in command]
    with log.open("a") as file:
        print("$", shlex.join(words), file=file, flush=True)
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        except OSError as error:
            print(error, file=file)
            return 127
    try:
        return process.wait(max(seconds, 0))
    except subprocess.TimeoutExpired:
        return None
    finally:
        # With its children, which would keep the GPU's memory from the next step.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_step(step: Step, log: Path, seconds_left: float) -> tuple[str, str]:
    """Its verdict, and a remark."""
    if step.why_not or seconds_left <= 0:
        return NOT_RUN, step.why_not or "no time was left"
    log.write_text("")
    start = time.monotonic()
    deadline = start + min(step.seconds, seconds_left)
    statuses = [run_command(one, log, deadline - time.monotonic()) for one in step.commands]
    if failures := [one for one in statuses if one not in (0, EXIT_INCOMPLETE, None)]:
        return FAILED, f"exit {failures[0]}"
    if None in statuses and seconds_left < step.seconds:
        return NOT_RUN, "no time was left to finish it"
    if None in statuses:
        return FAILED, f"stopped after {step.seconds:g} s"
    if step.must_print not in log.read_text(errors="replace"):
        return FAILED, f'it did not print "{step.must_print}"'
    return MISSED if any(statuses) else OK, f"{time.monotonic() - start:.0f} s"


class Results:
    """The verdicts and logs of all the commands so far that checked the same `subject`."""

    def __init__(self, steps: Sequence[Step], subject: str, folder: Path, archive: Path) -> None:
        self.subject, self.folder, self.archive = subject, folder, archive
        self.verdicts = {step.name: (NOT_RUN, "") for step in steps}
        stored = folder / "verdicts.json"
        earlier = json.loads(stored.read_text()) if stored.exists() else {}
        if earlier.get("subject") == subject:
            self.verdicts |= {name: tuple(pair) for name, pair in earlier["verdicts"].items()}
        elif earlier:
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.save()

    def summary(self) -> str:
        lines = [f"{one:<9}{name:<16}{remark}" for name, (one, remark) in self.verdicts.items()]
        return "\n".join([self.subject, *lines, ""])

    def exit_status(self) -> int:
        verdicts = {verdict for verdict, _ in self.verdicts.values()}
        return 0 if verdicts == {OK} else EXIT_FAILED if FAILED in verdicts else EXIT_INCOMPLETE

    def save(self) -> None:
        stored = {"subject": self.subject, "verdicts": self.verdicts}
        (self.folder / "verdicts.json").write_text(json.dumps(stored, indent=1))
        (self.folder / "summary.txt").write_text(self.summary())
        self.archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(self.archive, "w:gz") as file:
            file.add(self.folder, "gpu-check-results")


def run_steps(steps: Sequence[Step], results: Results, seconds: float) -> int:
    deadline = time.monotonic() + seconds
    for step in steps:
        print("==", step.name, flush=True)
        log = results.folder / f"{step.name}.log"
        # An earlier pass must not stand if this attempt is killed.
        log.unlink(missing_ok=True)
        results.verdicts[step.name] = (NOT_RUN, "it was interrupted")
        results.save()
        results.verdicts[step.name] = run_step(step, log, deadline - time.monotonic())
        results.save()
        if log.exists():
            print(*log.read_text(errors="replace").splitlines()[-12:], sep="\n", flush=True)
    print(f"== summary; the logs are in {results.archive}\n{results.summary()}", end="")
    return results.exit_status()


def output_of(command: Sequence[object]) -> str | None:
    """None if it fails."""
    try:
        words = [str(word) for word in command]
        return subprocess.run(words, capture_output=True, check=True, timeout=60).stdout.decode()
    except (OSError, subprocess.SubprocessError):
        return None


def library_path(*first: Path) -> str:
    """Those, the user's, and the folders that hold cuBLAS in a toolkit or in PyTorch's wheels."""
    toolkits = [
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")),
        *Path("/usr/local").glob("cuda*"),
    ]
    folders = [toolkit / "lib64" for toolkit in toolkits]
    folders += [
        Path(site, "nvidia", name, "lib") for site in sys.path for name in ("cu13", "cublas")
    ]
    cublas = [folder for folder in folders if any(folder.glob("libcublas.so.1[23]"))]
    paths = [*first, os.environ.get("LD_LIBRARY_PATH"), *cublas]
    return ":".join(str(path) for path in paths if path)


def plain_program() -> tuple[list[object], list[object]]:
    """What sets its environment, and what starts it."""
    libraries = library_path(HERE / "lib")
    environment: list[object] = ["env", f"LD_LIBRARY_PATH={libraries}"]
    if output_of([*environment, HERE / "kvstress", "--help"]) is not None:
        return environment, [HERE / "kvstress"]
    # This machine's glibc is too old.
    loader = [HERE / "glibc/ld.so", "--library-path", f"{HERE / 'glibc'}:{libraries}"]
    return environment, [*loader, HERE / "kvstress"]


def python_program(work: Path) -> list[object]:
    """It shares a process with PyTorch, so it gets only the libraries that the machine lacks."""
    lacking = work / "lib"
    shutil.rmtree(lacking, ignore_errors=True)
    lacking.mkdir(parents=True)
    installed = (output_of(["/sbin/ldconfig", "-p"]) or "").split()
    for library in (HERE / "lib").glob("*"):
        if library.name not in installed:
            (lacking / library.name).symlink_to(library)

    def with_libraries(folder: Path) -> list[object]:
        paths = ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        settings = [f"LD_LIBRARY_PATH={paths}", f"PYTHONPATH={HERE / 'python'}"]
        return ["env", *settings, sys.executable, "-m", "kvstress"]

    starts = output_of([*with_libraries(lacking), "--help"]) is not None
    return with_libraries(lacking if starts else HERE / "lib")


def all_steps(flags: argparse.Namespace) -> list[Step]:
    """The most decisive come first."""
    environment, program = plain_program()
    device = ["--device", flags.device]
    native = [*environment, *program]
    borrowed = python_program(flags.work)
    # On the CPU, a borrowed model would otherwise have our own back end.
    in_torch = ["--engine", "transformers", *(["--simd", "torch"] if flags.rehearse else [])]
    shape = flags.model or HERE / ("llama-tiny" if flags.rehearse else "llama-8b")
    held, streamed, swept = (320, 128, 256) if flags.rehearse else (4096, 32768, flags.length)

    def script(name: str, check: str, *more: object) -> list[list[object]]:
        launchers = {"--native": native, "--borrowed": borrowed}
        given = [f"{flag}={shlex.join(map(str, words))}" for flag, words in launchers.items()]
        return [[sys.executable, HERE / name, check, *given, *device, *more]]

    def agreement(check: str) -> list[list[object]]:
        model = ["--model", flags.model or flags.work / f"random-{shape.name}"]
        making = [] if flags.model else ["--make-from", shape]
        return script("agreement.py", check, *model, *making, "--length", held)

    def timing(check: str, length: int) -> list[list[object]]:
        judging = [] if flags.rehearse else ["--judge"]
        return script("timings.py", check, "--model", shape, "--length", length, *judging)

    def selftests(*command: object) -> list[list[object]]:
        return [[*command, *device, "--precision", one] for one in ("stored", "f32")]

    def sanitized(tool: str, clean: str, *options: str) -> Step:
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        folders = f"{os.environ.get('PATH', '')}:{toolkit}/bin:{HERE / 'sanitizer'}"
        sanitizer = shutil.which("compute-sanitizer", path=folders)
        command = [*environment, sanitizer, "--tool", tool, "--error-exitcode", 99, *options]
        command += ["--report-api-errors", "no"]
        # Without a driver it gets only as far as its heading, which shows that it took the options.
        clean = "= COMPUTE-SANITIZER" if flags.rehearse else clean
        why_not = "" if sanitizer else "there is no compute-sanitizer here or in the bundle"
        # Warnings leave its exit status alone.
        return Step(tool, 120, [[*command, *program, "selftest", *device]], clean, why_not)

    return [
        Step("selftest", 90, selftests(*native, "selftest", "--engine", "native")),
        Step("native", 300, agreement("native")),
        Step("torch-backend", 120, selftests(*borrowed, "selftest", *in_torch)),
        Step("transformers", 300, agreement("transformers")),
        Step("streaming", 240, timing("streaming", streamed)),
        Step("sweep", 300, timing("sweep", swept)),
        Step("policies", 360, agreement("policies")),
        sanitized("memcheck", "ERROR SUMMARY: 0 errors", "--track-stream-ordered-races", "all"),
        sanitized("racecheck", "RACECHECK SUMMARY: 0 hazards", "--kernel-name", "kns=kvstress"),
        Step("serving", 150, timing("serving", streamed)),
    ]


def subject_of(flags: argparse.Namespace) -> str:
    # A verdict stands only for the program, the package and the steps that gave it.
    parts = [HERE / "kvstress", *sorted(HERE.glob("*.py")), *sorted(HERE.glob("python/**/*"))]
    code = (part for part in parts if part.is_file() and part.suffix != ".pyc")
    build = hashlib.sha256(b"".join(part.read_bytes() for part in code)).hexdigest()[:12]
    if flags.rehearse:
        return f"Program {build}: a rehearsal on the CPU, which says nothing of a GPU"
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    gpus = "; ".join((output_of(query) or "no nvidia-smi").splitlines())
    model = flags.model or "random weights"
    return f"Program {build} on {flags.device} ({gpus}): {model}, up to {flags.length} tokens"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--steps", help="which to run, with commas; a wrong name lists them")
    add("--seconds", type=float, default=570, help="for all steps together (default: 570)")
    add("--device", default="cuda", help="cuda:N picks a GPU")
    add("--model", type=Path, help="a folder (default: random weights of an 8B Llama's shape)")
    add("--length", type=int, default=128_000, help="of the sweep (default: 128000, for 80 GB)")
    add("--out", type=Path, default=Path("gpu-check-results.tar.gz"), help="the archive")
    add("--work", type=Path, default=HERE / "work", help="for logs, and 16 GB of weights")
    add("--rehearse", action="store_true", help="on the CPU, with a tiny model")
    flags = parser.parse_args()
    if flags.model and not (flags.model / "config.json").is_file():
        parser.error(f"--model {flags.model} has no config.json")
    flags.device = "cpu" if flags.rehearse else flags.device
    if not (flags.rehearse or flags.device.startswith("cuda")):
        parser.error(f"--device {flags.device} is no GPU; --rehearse needs none")
    flags.work = flags.work.resolve()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", PYTHONUNBUFFERED="1")

    steps = {step.name: step for step in all_steps(flags)}
    names = [] if flags.steps is None else flags.steps.split(",")
    if unknown := [name for name in names if name not in steps]:
        parser.error(f'there is no step "{unknown[0]}", but: {", ".join(steps)}')
    results = Results(list(steps.values()), subject_of(flags), flags.work / "results", flags.out)
    names = names or [name for name, (one, _) in results.verdicts.items() if one == NOT_RUN]
    return run_steps([steps[name] for name in names], results, flags.seconds)


if __name__ == "__main__":
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(EXIT_INCOMPLETE)
    )  # So that the step ends too.
    sys.exit(main())
