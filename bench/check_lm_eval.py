#!/usr/bin/env python3
"""Holds a run's standard tasks against lm-eval, in f32 on the same local files.

    build/kvstress run --model openai-community/gpt2 --tasks zero-shot --policies full \\
        --kv f32 --samples 200 --data-dir DATA --out RUN
    bench/check_lm_eval.py RUN --model openai-community/gpt2 --data-dir DATA

Each `full` record is scored again by lm-eval, with the few-shot examples that the record names.
Exits 1 unless all scores agree, and each log-likelihood does with lm-eval or with the model in f64.
Needs lm-eval, torch and transformers.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lm_eval.tasks
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from datasets import Dataset  # type: ignore[attr-defined, unused-ignore]  # Not our datasets/.

Doc = dict[str, Any]


def json_lines(path: Path) -> list[Doc]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def json_array(path: Path) -> list[Doc]:
    return list(json.loads(path.read_text(encoding="utf-8")))


def hellaswag_docs(path: Path) -> list[Doc]:
    """llama.cpp's six lines a record. The context is already joined, so `ctx_b` stays empty."""
    lines = path.read_text(encoding="utf-8").split("\n")
    docs = []
    for start in range(0, len(lines) - 5, 6):
        context, label, *endings = lines[start : start + 6]
        activity, rest = context.split(": ", 1)
        docs.append(
            dict(activity_label=activity, ctx_a=rest, ctx_b="", label=label, endings=endings)
        )
    return docs


def piqa_docs(path: Path) -> list[Doc]:
    labels = path.with_name("valid-labels.lst").read_text().split()
    return [doc | {"label": int(x)} for doc, x in zip(json_lines(path), labels, strict=True)]


def openbookqa_docs(path: Path) -> list[Doc]:
    return [
        {
            "question_stem": doc["question"]["stem"],
            "choices": {k: [c[k] for c in doc["question"]["choices"]] for k in ("text", "label")},
            "answerKey": doc["answerKey"],
        }
        for doc in json_lines(path)
    ]


def rte_docs(path: Path) -> list[Doc]:
    labels = ["entailment", "not_entailment"]
    return [doc | {"label": labels.index(doc["label"])} for doc in json_lines(path)]


def wikitext_docs(path: Path) -> list[Doc]:
    """A page starts at each line of the form ` = Title = `."""
    pages = re.split(r"\n(?= = [^=\n].* = \n)", path.read_text(encoding="utf-8"))
    return [{"page": page} for page in pages if page.strip()]


# Task: lm-eval's recipe, the file under the data folder, and its reader into the Hub's columns.
# The RTE file is SuperGLUE's, and lm-eval's recipe for that copy has the same prompt.
TASKS: dict[str, tuple[str, str, Callable[[Path], list[Doc]]]] = {
    "hellaswag": (
        "hellaswag/hellaswag",
        "hellaswag/hellaswag_val_activitynet.txt",
        hellaswag_docs,
    ),
    "piqa": ("piqa/piqa", "piqa/valid.jsonl", piqa_docs),
    "winogrande": ("winogrande/default", "winogrande/dev.jsonl", json_lines),
    "mathqa": ("mathqa/mathqa", "mathqa/test.json", json_array),
    "openbookqa": ("openbookqa/openbookqa", "openbookqa/test.jsonl", openbookqa_docs),
    "copa": ("super_glue/copa/default", "copa/val.jsonl", json_lines),
    "rte": ("super_glue/rte/default", "rte/val.jsonl", rte_docs),
    "arc_easy": ("arc/arc_easy", "arc-easy/test.json", json_array),
    "lambada_openai": ("lambada/lambada_openai", "lambada-openai/lambada_test.jsonl", json_lines),
    "wikitext": ("wikitext/wikitext", "wikitext-2-raw/wiki.test.raw", wikitext_docs),
}


def task_from_docs(name: str, docs: list[Doc], recipe: str) -> Any:
    """lm-eval's own task, with `docs` as every split."""
    config = load_yaml(Path(lm_eval.tasks.__file__).parent / f"{recipe}.yaml")
    split = Dataset.from_list(docs)
    splits = dict.fromkeys(("train", "validation", "test"), split)
    config |= {"task": name, "num_fewshot": 0, "custom_dataset": lambda **_: splits}
    return ConfigurableTask(config=config)


def build_task(name: str, data_dir: Path) -> Any:
    """lm-eval's task on local files, ready for `lm_eval.simple_evaluate(tasks=[...])`."""
    recipe, file, read = TASKS[name]
    return task_from_docs(name, read(data_dir / file), recipe)


def requests_of(task: Any, doc: Doc, shots: Sequence[Doc] = (), chat: Any = None) -> list[Any]:
    """lm-eval's requests for a document, with the given examples in place of its own draw."""
    task.sampler = SimpleNamespace(sample=lambda **_: shots)
    form = {"apply_chat_template": chat is not None, "chat_template": chat}
    context = task.fewshot_context(doc, len(shots), fewshot_as_multiturn=True, **form)
    requests = task.construct_requests(doc, context, metadata=(task.config.task, 0, 1), **form)
    return requests if isinstance(requests, list) else [requests]


def open_model(model: str, cache: Path, batch_size: int) -> Any:
    from lm_eval.api.model import CachingLM
    from lm_eval.models.huggingface import HFLM

    peer = HFLM(pretrained=model, dtype="float32", device="cpu", batch_size=batch_size)
    return CachingLM(peer, str(cache / f"{model.replace('/', '__')}.db"))


def our_distances_from_f64(peer: Any, disputes: list[tuple[Any, float, float]]) -> list[float]:
    """Where the two differ, the same model in f64 shows whose rounding is at fault."""
    import torch

    if not disputes:
        return []
    peer.model.double()
    distances = []
    for request, ours, theirs in disputes:
        context, choice = peer._encode_pair(*request.args)
        with torch.no_grad():
            logits = peer.model(torch.tensor([context + choice[:-1]])).logits[0, -len(choice) :]
        exact = float(logits.log_softmax(-1)[range(len(choice)), choice].sum())
        print(
            f"  a choice of {len(choice)} tokens, against f64: kvstress {ours - exact:+.1e}, "
            f"lm-eval {theirs - exact:+.1e}"
        )
        distances.append(abs(ours - exact))
    peer.model.float()
    return distances


def check_task(model: Any, task: Any, records: list[Doc], tolerance: float) -> bool:
    docs = list(task.eval_docs)
    groups = [
        requests_of(task, docs[r["item"]], [docs[i] for i in r.get("shots", [])]) for r in records
    ]
    answers = iter(getattr(model, groups[0][0].request_type)([r for g in groups for r in g]))
    gaps: list[float] = []
    disputes = []
    other_scores = 0
    for record, group in zip(records, groups, strict=True):
        results = [next(answers) for _ in group]
        ours = record["loglikelihoods"]
        if task.OUTPUT_TYPE == "loglikelihood_rolling":
            # lm-eval gives a page's total alone, so the tolerance is for each of its windows.
            gaps.append(abs(sum(ours) - results[0]) / len(ours))
            continue
        gaps += [abs(a - b) for a, (b, _) in zip(ours, results, strict=True)]
        disputes += [
            (request, a, b)
            for request, a, (b, _) in zip(group, ours, results, strict=True)
            if abs(a - b) > tolerance
        ]
        theirs = task.process_results(docs[record["item"]], results)
        other_scores += any(record["scores"][m] != theirs[m] for m in theirs if m.startswith("acc"))
    beyond = sum(not gap <= tolerance for gap in gaps)
    print(
        f"{records[0]['task']:26} {len(records):5} items {len(gaps):6} log-likelihoods, "
        f"largest gap {max(gaps):.1e}, {beyond} beyond {tolerance:g}; "
        f"{other_scores} items scored otherwise"
    )
    excused = sum(gap <= tolerance for gap in our_distances_from_f64(model.lm, disputes))
    return beyond == excused and other_scores == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="a folder that `kvstress run` wrote")
    parser.add_argument("--model", required=True, help="the run's model")
    parser.add_argument("--data-dir", type=Path, required=True, help="the run's data")
    parser.add_argument("--cache", type=Path, default=Path("build/lm-eval-cache"))
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--tolerance", type=float, default=1e-3)
    args = parser.parse_args()

    by_task = defaultdict(list)
    for record in json_lines(args.run / "samples.jsonl"):
        if record["policy"] == "full" and record["task"].split(":")[0] in TASKS:
            if record["cache"]["number_type"] != "f32":
                parser.error(f"lm-eval runs in f32 here, so make {args.run} with --kv f32")
            by_task[record["task"]].append(record)
    if not by_task:
        parser.error(f"{args.run} holds no record of `full` on any of {', '.join(TASKS)}")

    model = open_model(args.model, args.cache, args.batch_size)
    agreed = [
        check_task(model, build_task(spec.split(":")[0], args.data_dir), records, args.tolerance)
        for spec, records in by_task.items()
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
