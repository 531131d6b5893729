"""Makes the tiny tokenizers in tests/fixtures/tokenizer, and what the references say of them.

Run from the repository's root. Needs tokenizers and sentencepiece.
"""

import hashlib
import io
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FIXTURES = Path("tests/fixtures/tokenizer")
MARK = "\u2581"
Json = dict[str, Any]

PROSE = """Here is a private key, and the question is what the key was. The river runs past the old
mill, and the miller's daughter counts 12 sacks in the morning and 345 in the evening. It's late,
they've gone, and we'll answer when the user asks the assistant about the system. A café stands on
the other side of the street, where nothing that happens is ever remembered for long. Which number
was hidden in the text? The answer is in one of these sentences, with some words around it.
    def total(items):    return sum(items)  # 2024 == 2024 ... 長い 長い 文章
"""
TEXTS = [
    "",
    " ",
    "Hello",
    " the key  is   here ",
    "It's THEY'VE we'LL 'tis o'clock",
    "a  12 345678 1,000.5 x²½ ٣٤٥٦ Ⅷ",
    "line\nline\r\n\r\n\tindent \n \n  end\n",
    "\u00a0no\u2003break\u2028line\u3000wide\u200bzero\x85next\x1c\x0b\x0c\ufeff",
    "caf\u00e9 cafe\u0301 \u212b \ufb01 \u1100\u1161\u11a8 a\u0323\u0307 a\u0307\u0323 >\u0338",
    "長い文章、そして「引用」。한국어 ไทย עברית",
    "👩‍👩‍👧‍👦 🇫🇷👍🏽 ❤️ 1️⃣ 𝒳",
    "\x00\x04\x7f\ufffd\U0010ffff",
    "for (int i = 0; i < n; ++i) {\n\t\tsum += a[i]->b; // $HOME ~`^|\n}\n",
    "def f(x):\n        return {'a': x ** 2, \"b\": [0x1F, 1e-5]}  # ###\n",
    f"{MARK}mark {MARK}{MARK} <0x41> Ġ",
    "<s>a</s>\nb <s> c<unk></s>",
    "<|im_start|>user\nthe key<|im_end|>\n<|endoftext|>",
    "<think> a <think>b  <L>  <R>  <L><R> key keys a_key (key) <think",
    " " * 300 + "x" + "e" * 301 + "\n" * 70 + "." * 129,
]
FRAGMENTS = [
    *" \n\t\r'.,-_12aeht\u00e9\u0301\u00a0\u00b2長👍",
    *["  ", "the", " the", "key", "'s", "345", MARK, "<s>", "</s>", "<L>", "<R>", "<think>"],
    "<|im_end|>",
]
CHATML = """{% for message in messages %}
{{ '<|im_start|>' + message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
{{ '<|im_start|>assistant\\n' -}}
{% endif %}
"""
BRACKETS = """{{ bos_token }}
{%- for message in messages %}
  {%- if message.role == 'system' %}{{ raise_exception('no system role') }}
  {%- elif message.role == 'user' %}{{ '[Q] ' + message.content | trim + ' [A]' }}
  {%- else %}{{ message.content + eos_token }}
  {%- endif %}
{%- endfor %}
"""


def digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("".join(line + "\n" for line in lines).encode()).hexdigest()[:16]


def digest_of_ids(lists: Iterable[list[int]]) -> str:
    return digest("".join(f"{token} " for token in ids) for ids in lists)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, indent=indent) + "\n")


def step(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def added(content: str, token_id: int, **flags: bool) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": token_id, "content": content, **dict.fromkeys(names, False), **flags}


def byte_level(space: bool = False, regex: bool = True) -> Json:
    return step("ByteLevel", add_prefix_space=space, trim_offsets=True, use_regex=regex)


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern={"Regex": pattern}, behavior=behavior, invert=invert)


def in_turn(*steps: Json) -> Json:
    return {"pre_tokenizer": step("Sequence", pretokenizers=list(steps))}


def make_byte_level() -> Json:
    tokenizer = Tokenizer(models.BPE())
    # Trained across words, so that a wrong split shows in the ids.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=500,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE, PROSE, *TEXTS[3:9]], trainer)
    file: Json = json.loads(tokenizer.to_str())
    file |= in_turn(step("Digits", individual_digits=True), byte_level())
    write_json(FIXTURES / "byte-level/tokenizer.json", file, None)
    config = {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>", "chat_template": CHATML}
    write_json(FIXTURES / "byte-level/tokenizer_config.json", config)
    return file


def make_metaspace() -> Json:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=480, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(PROSE.splitlines(), trainer)
    file: Json = json.loads(tokenizer.to_str())
    file["model"]["vocab"][MARK * 2] = len(file["model"]["vocab"])
    file["model"]["merges"].append([MARK, MARK])
    bos = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    single = [bos, {"Sequence": {"id": "A", "type_id": 0}}]
    to_mark = step("Replace", pattern={"String": " "}, content=MARK)
    to_space = step("Replace", pattern={"String": MARK}, content=" ")
    strip = step("Strip", content=" ", start=1, stop=0)
    file |= {
        "added_tokens": file["added_tokens"][:3],
        "normalizer": step("Sequence", normalizers=[step("Prepend", prepend=MARK), to_mark]),
        "pre_tokenizer": None,
        "post_processor": step(
            "TemplateProcessing",
            single=single,
            pair=[*single, {"Sequence": {"id": "B", "type_id": 1}}],
            special_tokens={"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        ),
        "decoder": step("Sequence", decoders=[to_space, step("ByteFallback"), step("Fuse"), strip]),
    }
    write_json(FIXTURES / "metaspace/tokenizer.json", file, None)
    config = {"tokenizer_class": "LlamaTokenizer", "chat_template": BRACKETS}
    write_json(FIXTURES / "metaspace/tokenizer_config.json", config)
    return file


def make_sentencepiece(texts: list[str]) -> Json:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=450,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    write_json(
        FIXTURES / "sentencepiece/tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"}
    )
    (FIXTURES / "sentencepiece/tokenizer.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {"data": digest_of_ids(processor.encode(texts))}


def byte_level_variants(file: Json) -> dict[str, Json]:
    """Each replaces parts of the base file, or keys of its model."""
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    rest = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    bytes_only = byte_level(regex=False)
    size = len(file["model"]["vocab"])
    extra = [
        added("<think>", size),
        added("<L>", size + 1, lstrip=True),
        added("<R>", size + 2, rstrip=True),
        added(" " * 7, size + 3, normalized=True),
        added(" " * 9, size + 4, normalized=True),
        added("keys", size + 5, single_word=True),
    ]
    variants = {
        "SmolLM2": {},
        "GPT-2": {"pre_tokenizer": byte_level()},
        "prefix space": {"pre_tokenizer": byte_level(space=True)},
        "NeoX": {"normalizer": step("NFC"), "pre_tokenizer": byte_level()},
        "Qwen": {"normalizer": step("NFC"), **in_turn(split(words + r"\p{N}" + rest), bytes_only)},
        "Llama 3": {
            **in_turn(split(words + r"\p{N}{1,3}" + rest), bytes_only),
            "model": {"ignore_merges": True, "merges": file["model"]["merges"][:20]},
        },
        "Falcon": in_turn(
            step("Punctuation", behavior="Contiguous"),
            byte_level(),
            step("Digits", individual_digits=False),
            split("[0-9][0-9][0-9]"),
        ),
        "added tokens": {"normalizer": step("NFC"), "added_tokens": file["added_tokens"] + extra},
        "empty matches": in_turn(split("e*"), bytes_only),
    }
    for form in ["NFD", "NFKC", "NFKD"]:
        variants[form] = {"normalizer": step(form)}
    for behavior in ["Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        variants[behavior] = in_turn(split("[ e]", behavior), bytes_only)
        variants[behavior + ", inverted"] = in_turn(split("[ e]", behavior, True), bytes_only)
    return variants


def metaspace_variants(file: Json) -> dict[str, Json]:
    normalized = [token | {"normalized": True} for token in file["added_tokens"]]
    variants: dict[str, Json] = {
        "Llama 2": {},
        "normalised special tokens": {"added_tokens": normalized},
        "fused unknowns": {"model": {"byte_fallback": False}},
        "single unknowns": {"model": {"byte_fallback": False, "fuse_unk": False}},
        "vanishing unknowns": {"model": {"byte_fallback": False, "unk_token": None}},
    }
    for scheme, splits in [("first", False), ("always", True), ("never", False)]:
        metaspace = step("Metaspace", replacement=MARK, prepend_scheme=scheme, split=splits)
        variants["Metaspace " + scheme] = {"normalizer": None, "pre_tokenizer": metaspace}
    return variants


def run_variant(file: Json, patch: Json, texts: list[str]) -> Json:
    patched = file | patch | {"model": file["model"] | patch.get("model", {})}
    tokenizer = Tokenizer.from_str(json.dumps(patched))
    rendered = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    tokenizer.encode_special_tokens = True
    return {
        "data": digest_of_ids(tokenizer.encode(text).ids for text in texts),
        "rendered": digest_of_ids(rendered),
        "decoded": digest(tokenizer.decode(ids, skip_special_tokens=False) for ids in rendered),
    }


def main() -> None:
    rng = random.Random(1)
    texts = TEXTS + ["".join(rng.choices(FRAGMENTS, k=rng.randint(1, 14))) for _ in range(150)]
    cases = []
    for base, file, variants in [
        ("byte-level", make_byte_level(), byte_level_variants),
        ("metaspace", make_metaspace(), metaspace_variants),
    ]:
        for name, patch in variants(file).items():
            expected = run_variant(file, patch, texts)
            cases.append({"name": name, "base": base, "patch": patch, **expected})
    golden = {"texts": texts, "cases": cases, "sentencepiece": make_sentencepiece(texts)}
    write_json(FIXTURES / "tiny.json", golden, None)


if __name__ == "__main__":
    main()
