"""Times our own engine on random weights of a Llama's shape, beside plain PyTorch.

It exits 3 if a target is missed.
"""

import argparse
import json
import statistics
import sys
from typing import Any

import torch
from launchers import json_of, step_parser
from torch_peer import PlainLlama, seconds_of

NEW_TOKENS, REPEATS = 32, 3
SWEEP = "--policies streamingllm,tova,snapkv,knorm,keydiff --budgets 50%,25%,10%,5%"


def bench(flags: argparse.Namespace, cells: str) -> Any:
    line = f"bench --random-weights --json --kv bf16 --lengths {flags.length}"
    result = json_of(flags, "native", f"{line} --max-new-tokens {NEW_TOKENS} {cells}")
    print(json.dumps(result))
    return result


def peer_of(flags: argparse.Namespace) -> PlainLlama:
    device = torch.device("cuda:0" if flags.device == "cuda" else flags.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with device:  # Only here: a default device would slow each of the calls that are timed.
        peer = PlainLlama(json.loads((flags.model / "config.json").read_text()), flags.length)
    peer.serve(NEW_TOKENS)
    return peer


def is_met(work: str, own: float, peer: float, target: float) -> bool:
    verdict = "met" if peer / own >= target else "MISSED"
    print(f"{work}: {own:.4g} s, PyTorch {peer:.4g} s: {peer / own:.2f}x of {target:g}x, {verdict}")
    return peer / own >= target


def streaming(flags: argparse.Namespace) -> bool:
    """It has no target."""
    full, h2o = bench(flags, "--policies h2o --budgets 50% --regimes streaming")["cells"]
    for work, key in [("prompt", "first_token_seconds"), ("decoding step", "step_seconds")]:
        print(f"{work}: streaming h2o at 50% {h2o[key]:.4g} s, full {full[key]:.4g} s")
    return True


def sweep(flags: argparse.Namespace) -> bool:
    (own,) = bench(flags, f"--sweep {SWEEP} --regimes before-question")["sweeps"]
    print(f"sweep of {own['cells']} cells: {own['seconds']:.4g} s")
    # kvpress reads the prompt anew for each cell. Its cuts and replies would come on top.
    peer = peer_of(flags)
    reading = seconds_of(peer.feed, peer.random_ids(flags.length - NEW_TOKENS), peer.new_cache())
    return is_met("against one reading for each", own["seconds"], own["cells"] * reading, 10)


def serving(flags: argparse.Namespace) -> bool:
    (own,) = bench(flags, f"--policies full --repeats {REPEATS}")["cells"]
    peer = peer_of(flags)
    prompts, steps = zip(*(peer.serve(NEW_TOKENS) for _ in range(REPEATS)), strict=True)
    reads = is_met("prompt", own["first_token_seconds"], statistics.median(prompts), 1)
    return is_met("decoding step", own["step_seconds"], statistics.median(steps), 2) and reads


def main() -> int:
    checks = {"streaming": streaming, "sweep": sweep, "serving": serving}
    parser = step_parser(__doc__, checks)
    parser.add_argument("--judge", action="store_true", help="otherwise a target may be missed")
    flags = parser.parse_args()
    return 0 if checks[flags.check](flags) or not flags.judge else 3


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
