"""Large runs for the page, without the time that computing them would take.

Their prompts and their bookkeeping are the program's own. Only the replies are made up.
"""

import json
import os
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("KVSTRESS_PROGRAM", str(ROOT / "build/kvstress"))
TINY = ["--model", str(ROOT / "tests/fixtures/models/llama")]
POLICIES = "h2o,keydiff,knorm,random,scissorhands,snapkv,streamingllm,tova,window"
# Whatever of it a browser or a shell ran would leave a trace: `window.hit`, or a file `hit`.
HOSTILE = "</script><img src=x onerror=hit=1><!-- '\"&amp; $(touch hit)`touch hit` {0}%s\\"
CONTROLS = "\x1b[2J\u202e"

Record = dict[str, Any]


def kvstress(folder: Path, *words: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [PROGRAM, *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def write_page(folder: Path, *words: str) -> Path:
    page = folder / "page.html"
    page.write_text(kvstress(folder, "report", *words, "--format", "html").stdout)
    return page


def records_of(run: Path) -> list[Record]:
    return [json.loads(line) for line in (run / "samples.jsonl").read_bytes().splitlines()]


def wrong_reply(answer: str) -> str:
    return answer[:3] + "~ " + HOSTILE + CONTROLS


def forge(
    folder: Path,
    samples: int,
    prompts: list[str],
    cells: list[str],
    fails: Callable[[Record], bool],
) -> Path:
    """Runs one sample, copies its records for the others, and has the program summarise them."""
    command = ["run", *TINY, *prompts, *cells, "--threads", "1", "--out", "run", "--samples"]
    kvstress(folder, *command, "1")
    real = records_of(folder / "run")
    probes = kvstress(folder, "probes", *TINY, *prompts, "--samples", str(samples)).stdout
    with open(folder / "run/samples.jsonl", "w") as journal:
        for probe in map(json.loads, probes.splitlines()):
            for record in real:
                if (record["task"], record["length"]) != (probe["task"], probe["length"]):
                    continue
                record.update({key: probe[key] for key in ("sample", "depth", "prompt_sha256")})
                answer, is_wrong = probe["answer"][0], fails(record)
                record.update(
                    expected=[answer],
                    output=wrong_reply(answer) if is_wrong else answer,
                    hit_cap=False,
                    scores=dict.fromkeys(record["scores"], float(not is_wrong)),
                )
                print(json.dumps(record), file=journal)
    kvstress(folder, *command, str(samples))
    return folder / "run"


def by_budget() -> Callable[[Record], bool]:
    """`full` fails its sample 1 alone, and the others the more often the less they keep."""
    rng = random.Random(0)

    def fails(record: Record) -> bool:
        lost = 1 - float(record["budget"].rstrip("%")) / 100 if record["budget"] else 0
        return bool(record["sample"] == 1 or rng.random() < lost**2)

    return fails


def many_cells(folder: Path) -> Path:
    """300 cells, of 10 samples each."""
    tasks = ",".join(f"passkey:depth={depth / 10}" for depth in range(1, 4))
    budgets = ",".join(f"{share}%" for share in [95, *range(90, 0, -10), 5])
    prompts = ["--tasks", tasks, "--lengths", "400"]
    return forge(folder, 10, prompts, ["--policies", POLICIES, "--budgets", budgets], by_budget())


def many_records(folder: Path) -> Path:
    """50,000 records, in 10 cells."""
    cells = ["--policies", "h2o,keydiff,tova", "--budgets", "95%,50%,10%"]
    return forge(folder, 5000, ["--tasks", "passkey", "--lengths", "400"], cells, by_budget())
