"""Records digests of what the references make of real tokenizers, templates and text.

Usage, from the repository's root: tokenizer_real.py DATA_FOLDER
Needs transformers, tokenizers and sentencepiece.
"""

import gzip
import json
import sys
from collections.abc import Callable
from pathlib import Path

import sentencepiece
from tokenizer_fixtures import FIXTURES, Json, digest, digest_of_ids, write_json
from tokenizer_templates import CONVERSATIONS, render
from tokenizers import Tokenizer
from transformers import AutoTokenizer, GPT2Tokenizer, PreTrainedTokenizerFast, Qwen2Tokenizer

MISTRAL = "Mistral-7B-Instruct-v0.2"
QWEN = "Qwen2.5-0.5B-Instruct"
SMOL = "SmolLM2-135M-Instruct"
TINY_LLAMA = "TinyLlama-1.1B-Chat-v1.0"
TOKENIZERS = [
    (SMOL, "tokenizer.json"),
    ("gpt2", "tokenizer.json"),
    ("gpt2", "vocab.json"),
    (QWEN, "vocab.json"),
    (MISTRAL, "tokenizer.json"),
    (MISTRAL, "tokenizer.model"),
    (TINY_LLAMA, "tokenizer.model"),
]
TEMPLATES = [SMOL, QWEN, "Qwen3-0.6B", "Llama-3.2-1B-Instruct", MISTRAL, TINY_LLAMA]
TOOLS = [{"type": "function", "function": {"name": "add", "description": 'Sums <é> & "more".'}}]


def read_corpora(data: Path) -> dict[str, list[str]]:
    with gzip.open(data / "c4/c4_validation_2k.json.gz", "rt") as lines:
        c4 = [json.loads(line)["text"] for line in lines]
    chinese = []
    for name in ["multifieldqa_zh", "passage_retrieval_zh"]:
        with (data / f"longbench/{name}.first20.jsonl").open() as lines:
            chinese += [json.loads(line)["context"] for line in lines]
    odd = json.loads((FIXTURES / "tiny.json").read_text())["texts"]
    return {"c4": c4, "chinese": chinese, "odd": odd}


def reference(folder: Path, file: str) -> Callable[[str], list[int]]:
    """Encodes text as data, without a BOS."""
    if file == "tokenizer.model":
        processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / file))
        return lambda text: list(processor.encode(text))
    if file == "tokenizer.json":
        tokenizer = Tokenizer.from_file(str(folder / file))
    elif folder.name == QWEN:
        tokenizer = Qwen2Tokenizer.from_pretrained(folder).backend_tokenizer
    else:
        files = {"vocab": str(folder / file), "merges": str(folder / "merges.txt")}
        tokenizer = GPT2Tokenizer(**files).backend_tokenizer
    tokenizer.encode_special_tokens = True
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


def template_of(folder: Path) -> str:
    config = json.loads((folder / "tokenizer_config.json").read_text())
    return config.get("chat_template") or (folder / "chat_template.jinja").read_text()


def template_cases(folder: Path) -> list[Json]:
    config = json.loads((folder / "tokenizer_config.json").read_text())
    source = template_of(folder)
    tokens = {name: config[name] for name in ["bos_token", "eos_token"] if config[name]}
    cases = []
    for name, messages in CONVERSATIONS.items():
        for prompt, thinking in [(True, False), (True, True), (False, False)]:
            variables = tokens | {
                "add_generation_prompt": prompt,
                "enable_thinking": thinking,
                "tools": TOOLS if name == "tools" else None,
            }
            text = render(source, variables | {"messages": messages})
            expected = None if text is None else digest([text])
            cases.append({"conversation": name, "variables": variables, "digest": expected})
    return cases


def prompt_case(folder: Path) -> Json:
    """A prompt whose seam falls between tokens, so that its two parts make the whole's ids."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    messages = [
        {"role": "user", "content": "The key is 4821. The sky is blue.\nWhat is the key?"},
        {"role": "assistant", "content": "The key is"},
    ]
    text = tokenizer.apply_chat_template(messages, tokenize=False, continue_final_message=True)
    backend = tokenizer.backend_tokenizer
    if (folder / "tokenizer.json").exists():
        backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = backend.encode(text, add_special_tokens=False).ids
    return {"text": digest([text]), "ids": digest_of_ids([ids])}


def prefix_cases(folder: Path) -> list[Json]:
    """With the tiny tokenizer's special tokens, as some of these folders have no vocabulary."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(FIXTURES / "byte-level/tokenizer.json"),
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
    )
    cases = []
    for prefix in ["The key is", " The key is ", "\nAnswer:\n"]:
        turns = ["One?", "Two.", "The key is 4821.\nWhat is the key?", prefix]
        roles = ["user", "assistant"] * 2
        for thinking in [False, True]:
            text = tokenizer.apply_chat_template(
                [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)],
                chat_template=template_of(folder),
                tokenize=False,
                continue_final_message=True,
                enable_thinking=thinking,
                date_string="26 Jul 2024",
            )
            case = {"model": folder.name, "prefix": prefix, "thinking": thinking}
            cases.append(case | {"text": digest([text])})
    return cases


def main() -> None:
    data = Path(sys.argv[1])
    models = data / "model-files"
    corpora = read_corpora(data)
    tokenizers = []
    for model, file in TOKENIZERS:
        encode = reference(models / model, file)
        digests = {name: digest_of_ids(map(encode, texts)) for name, texts in corpora.items()}
        tokenizers.append({"model": model, "file": file, **digests})
    golden = {
        "tokenizers": tokenizers,
        "conversations": CONVERSATIONS,
        "templates": {model: template_cases(models / model) for model in TEMPLATES},
        "prompts": {model: prompt_case(models / model) for model in [SMOL, QWEN, MISTRAL]},
        "prefixes": [case for model in TEMPLATES for case in prefix_cases(models / model)],
    }
    write_json(FIXTURES / "real.json", golden, None)


if __name__ == "__main__":
    main()
