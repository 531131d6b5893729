#!/usr/bin/env python3
"""Record each reply's divergence, in nats, and its tokens, from runs with `kl_divergence`.

Writes tests/fixtures/statistics/divergences.json, which the gate's tests resample.
The run had 64 samples of `uuid` at 384 tokens on the default model, in `after-question`, with
`full:kv=int8`, and `keydiff` and `snapkv` at 85%, 70% and 50%.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

OUT = Path(__file__).resolve().parents[2] / "tests/fixtures/statistics/divergences.json"


def main() -> None:
    cells = defaultdict(list)
    for folder in sys.argv[1:]:
        for line in Path(folder, "samples.jsonl").read_text().splitlines():
            record = json.loads(line)
            name = f"{record['task'].split(':')[0]} {record['policy']} {record['budget'] or ''}"
            nats = float(f"{record['scores']['kl_divergence']:.4g}")
            if record["policy"] != "full":
                tokens = record.get("weights", {}).get("kl_divergence", 1)
                cells[name.strip()].append([nats, int(tokens)])
    rows = [f"{json.dumps(name)}: {json.dumps(replies)}" for name, replies in cells.items()]
    OUT.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
