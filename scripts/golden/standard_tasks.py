#!/usr/bin/env python3
"""Writes tests/fixtures/standard: awkward records, and digests of lm-eval's requests and scores.

    scripts/golden/standard_tasks.py DATA

DATA holds the real splits and the tokenizers (see bench/check_lm_eval.py). No model is run: a
made-up log-likelihood, which follows from the token ids, stands in for one.
"""

import functools
import hashlib
import json
import random
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM
from lm_eval.models.huggingface import HFLM
from splitmix import Rng
from transformers import AutoTokenizer, PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))

from check_lm_eval import (  # noqa: E402
    TASKS,
    Doc,
    build_task,
    openbookqa_docs,
    requests_of,
    task_from_docs,
)

FIXTURES = ROOT / "tests/fixtures"

# Whatever Python's string operations and lm-eval's patterns treat specially.
PIECES = [
    *"  ,,..[]()'\"{}=_\n\t\u00a0\u2003\u001f\u0085\u200bΣİßǆﬁÉ語😀",
    *["  ", ", ", " [title]", "[step]", " @-@ ", " @,@ ", " @.@ ", " . ", " : ", " ? ", " , "],
    *["s '", " 's", "/' 4/", "/' 4/' 5/", " N ", " ° ", " = = = = ", " = = ", " \n ", "ΟΔΟΣ"],
    *[" the", " cat", " Ran", "WORD", " 12", "a ) ", "c ) ", "e ) "],
]


def awkward_docs(name: str) -> list[Doc]:
    rng = random.Random(name)

    def text(pieces: int = 6) -> str:
        return "".join(rng.choices(PIECES, k=pieces) + ["x"] + rng.choices(PIECES, k=pieces // 2))

    def ai2(stem: str) -> Doc:
        labels = list(rng.choice(["ABCD", "123", "ABCDE"]))
        choices = {"text": [text(2) for _ in labels], "label": labels}
        return {stem: text(), "choices": choices, "answerKey": rng.choice(labels)}

    def options() -> str:
        values = [text(2).replace("\n", "").replace("e ) ", "") for _ in range(5)]
        plain = " , ".join(f"{a} ) {value}" for a, value in zip("abcde", values, strict=True))
        return rng.choice([plain, plain + "\n", text(4) + "\n" + plain, f"['{plain}']"])

    def doc() -> Doc:
        label = rng.randrange(2)
        of_task: dict[str, Any] = {
            "hellaswag": {"activity_label": "Go" + text(2), "ctx_a": text(), "ctx_b": text()}
            | {"endings": ["an" + text() for _ in range(4)], "label": str(rng.randrange(4))},
            "piqa": {"goal": text(), "sol1": text(), "sol2": text(), "label": label},
            "winogrande": {"sentence": f"So{text()}_{text()}", "answer": str(label + 1)}
            | {"option1": text(2), "option2": text(2)},
            "mathqa": {"Problem": text(), "options": options(), "correct": rng.choice("abcde")},
            "openbookqa": ai2("question_stem"),
            "copa": {"premise": "It" + text(), "choice1": text(2), "choice2": text(2)}
            | {"question": rng.choice(["cause", "effect"]), "label": label},
            "rte": {"sentence1": text(), "sentence2": text(), "label": label},
            "arc_easy": ai2("question"),
            "lambada_openai": {"text": f"{text()} end{text(2)}z"},
            "wikitext": {"page": text(80)},
        }
        return dict(of_task[name])

    return [doc() for _ in range(24)]


def sample_order(name: str, count: int) -> list[int]:
    rng, order = Rng(0).derive(name, "items"), list(range(count))
    for i in range(count, 1, -1):
        j = rng.below(i)
        order[i - 1], order[j] = order[j], order[i - 1]
    return order


def draw_examples(name: str, row: int, doc: Doc, pool: list[Doc], count: int) -> list[Doc]:
    rng = Rng(0).derive(name, "examples", row)
    drawn: list[int] = []
    while len(drawn) < count:
        if (pick := rng.below(len(pool))) not in drawn and pool[pick] != doc:
            drawn.append(pick)
    return [pool[pick] for pick in drawn]


@functools.cache
def load_tokenizer(folder: Path) -> Any:
    if folder.name == "metaspace":
        # The file as it stands: transformers 5's Llama class treats a leading space otherwise.
        return PreTrainedTokenizerFast.from_pretrained(folder, bos_token="<s>", eos_token="</s>")
    return AutoTokenizer.from_pretrained(folder, model_max_length=10**9)


class Recorder(HFLM):
    """lm-eval's tokenisation, with the model replaced by a log of what it would be given."""

    def __init__(self, folder: Path, window: int) -> None:
        LM.__init__(self)
        self.tokenizer = load_tokenizer(folder)
        self.backend, self._max_length, self.batch_size_per_gpu = "causal", window, 1
        self.add_bos_token = self.custom_prefix_token_id = self.enable_thinking = None
        self.chat_template_args: dict[str, Any] = {}
        self.log: list[str] = []

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[tuple[float, bool]]:
        results = []
        for _text, context, continuation in requests:
            kept = (context + continuation)[-(self.max_length + 1) : -len(continuation)]
            self.log.append(f"{','.join(map(str, kept))}|{','.join(map(str, continuation))}")
            made_up = (kept[-1] + sum(continuation)) % 23
            results.append((-1.0 - made_up, made_up % 2 == 0))
        return results


def digest_of(case: Doc, task: Any, pool: list[Doc], model: Recorder) -> str:
    """Of the text that tests/tasks/standard/lm_eval_test.cpp builds."""
    docs = list(task.eval_docs)
    model.log = []
    for row in sample_order(case["task"], len(docs))[: case["samples"]]:
        shots = draw_examples(case["task"], row, docs[row], pool, case["fewshot"])
        chat = model.apply_chat_template if case["chat"] else None
        requests = requests_of(task, docs[row], shots, chat)
        results = getattr(model, requests[0].request_type)(requests, disable_tqdm=True)
        for metric, score in sorted(task.process_results(docs[row], results).items()):
            value, weight = score if isinstance(score, tuple) else (score, 1)
            model.log.append(f"{row} {metric} {int(value)}/{weight}")
    return hashlib.sha256("".join(line + "\n" for line in model.log).encode()).hexdigest()


def cases_of(name: str, real: bool) -> Iterator[Doc]:
    everything = 10**6
    # Tokenizer, window, examples, chat and samples.
    settings = [
        ("tokenizer/byte-level", 2048, 0, False, everything),
        ("tokenizer/metaspace", 2048, 3, False, everything),
        ("tokenizer/metaspace", 96, 3, False, everything),
        ("tokenizer/byte-level", 2048, 2, True, everything),
    ]
    if real:
        settings = [
            ("model-files/gpt2", 1024, 0, False, everything),
            ("model-files/gpt2", 256, 5, False, 50),
            ("model-files/SmolLM2-135M-Instruct", 8192, 0, False, everything),
            ("model-files/SmolLM2-135M-Instruct", 8192, 5, True, 20),
            ("model-files/Mistral-7B-Instruct-v0.2", 4096, 5, False, 20),
        ]
    for tokenizer, window, fewshot, chat, samples in settings:
        if name == "wikitext":
            fewshot, chat, samples = 0, False, samples if samples == everything else 3
        yield dict(
            task=name,
            real=real,
            tokenizer=tokenizer,
            window=window,
            fewshot=fewshot,
            chat=chat,
            samples=samples,
        )


def openbookqa_training(data_dir: Path) -> list[Doc]:
    """The one training split among the real files."""
    archive = data_dir / "openbookqa/OpenBookQA-V1-Sep2018.zip"
    with zipfile.ZipFile(archive) as members, tempfile.TemporaryDirectory() as folder:
        train = members.extract(f"{archive.stem}/Data/Main/train.jsonl", folder)
        return openbookqa_docs(Path(train))


def write_lines(path: Path, docs: list[Doc]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(doc) + "\n" for doc in docs))


def main() -> None:
    data_dir = Path(sys.argv[1])
    golden = []
    for name, (recipe, _, _) in TASKS.items():
        docs = awkward_docs(name)
        awkward = task_from_docs(name, docs, "glue/rte/default" if name == "rte" else recipe)
        split = awkward.config.test_split or awkward.config.validation_split
        write_lines(FIXTURES / f"standard/data/{name}/{split}.jsonl", docs)
        for real, task in ((False, awkward), (True, build_task(name, data_dir))):
            pool = list(task.eval_docs)
            if real and name == "openbookqa":
                pool = openbookqa_training(data_dir)
            for case in cases_of(name, real):
                folder = (data_dir if real else FIXTURES) / case["tokenizer"]
                model = Recorder(folder, case["window"])
                golden.append(case | {"sha256": digest_of(case, task, pool, model)})
    write_lines(FIXTURES / "standard/lm_eval.jsonl", golden)


if __name__ == "__main__":
    main()
