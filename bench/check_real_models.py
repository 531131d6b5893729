#!/usr/bin/env python3
"""Hold `kvstress trace` against transformers in f32, and its token ids against tokenizers.

Needs torch, transformers and tokenizers. A model is a folder or a Hugging Face id. Exits 1 unless
every model gives the same ids, the same greedy tokens and log-probabilities within the tolerance.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, logging

ROOT = Path(__file__).resolve().parents[1]
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "EleutherAI/pythia-160m"]
QUESTION = "\n\nIn short, the text above says that"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--program", default=str(ROOT / "build/kvstress"))
    parser.add_argument("--text", type=Path, help="the context's source (default: uuid probes)")
    parser.add_argument("--tokens", type=int, default=2000, help="of the prompt, if they fit")
    parser.add_argument("--max-new-tokens", type=int, default=20)
    parser.add_argument("--tolerance", type=float, default=1e-3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    return parser.parse_args()


def load_tokenizer(model: str) -> Tokenizer:
    path = Path(model) / "tokenizer.json"
    tokenizer = Tokenizer.from_file(
        str(path) if path.exists() else hf_hub_download(model, "tokenizer.json")
    )
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # Text never becomes a special token.
    return tokenizer


def cut_to_tokens(text: str, tokenizer: Tokenizer, tokens: int) -> str:
    offsets = tokenizer.encode(text).offsets
    if len(offsets) <= tokens:
        sys.exit(f"The text has {len(offsets)} tokens, but the context needs more than {tokens}.")
    return text[: offsets[tokens][0]]


def run(command: str, model: str, flags: list[str], arguments: argparse.Namespace) -> bytes:
    words = [arguments.program, command, "--model", model, *flags]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout


def source_text(model: str, arguments: argparse.Namespace) -> str:
    if arguments.text:
        return str(arguments.text.read_text(encoding="utf-8"))
    flags = ["--tasks", "uuid", "--lengths", "1000", "--samples", str(arguments.tokens // 500 + 1)]
    probes = run("probes", model, [*flags, "--chat", "off"], arguments).splitlines()
    return "\n\n".join(json.loads(probe)["context"] for probe in probes)


def trace(model: str, context: str, arguments: argparse.Namespace) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.json"
        path.write_text(json.dumps({"context": context, "question": QUESTION}))
        flags = ["--input", str(path), "--policy", "full", "--threads", str(arguments.threads)]
        flags += ["--max-new-tokens", str(arguments.max_new_tokens), "--kv", "f32"]
        return json.loads(run("trace", model, flags, arguments))


@torch.no_grad()
def decode_greedily(
    model: str, prompt: list[int], steps: int, dtype: torch.dtype
) -> tuple[list[int], torch.Tensor]:
    """Not generate(), which applies a model's repetition penalty even when greedy."""
    network = AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    ids, logprobs, fed, cache = [], [], prompt, None
    for _ in range(steps):
        output = network(torch.tensor([fed]), past_key_values=cache, logits_to_keep=1)
        logprob, token = output.logits[0, -1].double().log_softmax(-1).max(-1)
        fed, cache = [token.item()], output.past_key_values
        ids += fed
        logprobs.append(logprob)
    return ids, torch.stack(logprobs)


def check(model: str, arguments: argparse.Namespace) -> bool:
    tokenizer = load_tokenizer(model)
    positions = AutoConfig.from_pretrained(model).max_position_embeddings
    tokens = min(arguments.tokens, positions - arguments.max_new_tokens)
    question_ids = tokenizer.encode(QUESTION, add_special_tokens=False).ids
    context = cut_to_tokens(source_text(model, arguments), tokenizer, tokens - len(question_ids))
    context_ids = tokenizer.encode(context).ids

    ours = trace(model, context, arguments)
    our_logprobs = torch.tensor(ours["logprobs"], dtype=torch.float64)
    prompt = context_ids + question_ids
    ids, logprobs = decode_greedily(model, prompt, len(our_logprobs), torch.float32)
    same_prompt = (ours["context_ids"], ours["question_ids"]) == (context_ids, question_ids)
    same_output = ours["output_ids"] == ids
    distance = (our_logprobs - logprobs).abs().max().item()
    passed = bool(same_prompt and same_output and distance <= arguments.tolerance)
    print(
        f"{'pass' if passed else 'FAIL'} {model}: "
        f"{len(prompt)} prompt ids {'equal' if same_prompt else 'DIFFER'}, "
        f"{len(ids)} greedy tokens {'equal' if same_output else 'DIFFER'}, "
        f"log-probabilities within {distance:.1e}",
        flush=True,
    )
    if same_output and distance > arguments.tolerance:
        # Some models magnify rounding, so that f32 itself is further than this from the truth.
        _, exact = decode_greedily(model, prompt, len(ids), torch.float64)
        print(
            f"     from transformers in f64: kvstress {(our_logprobs - exact).abs().max():.1e}, "
            f"transformers in f32 {(logprobs - exact).abs().max():.1e}"
        )
    return passed


def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    logging.disable_progress_bar()
    results = [check(model, arguments) for model in arguments.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
