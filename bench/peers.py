"""The peers' side of the benchmark. Each is used as its documentation advises, at its fastest."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTION_TOKENS = 16
CHUNK_TOKENS = 256


def seconds_of(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


class Torch:
    """transformers with SDPA, and kvpress on top of it."""

    def __init__(self, folder: Path, threads: int, dtype: str = "float32") -> None:
        torch.set_num_threads(threads)
        self.folder = folder
        self.model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="sdpa"
        ).eval()
        self.model.generation_config.eos_token_id = None  # Replies never stop early.
        self.read_prompt(256)

    def random_ids(self, count: int) -> Any:
        return torch.randint(self.model.config.vocab_size, (1, count))

    def read_prompt(self, tokens: int) -> float:
        with torch.inference_mode():
            # The faster of two, as the first has to map its memory.
            ids = self.random_ids(tokens)
            return min(seconds_of(self.model, ids, logits_to_keep=1) for _ in range(2))

    def sweep(self, tokens: int, new_tokens: int, cells: list[tuple[str, int]]) -> float:
        """One sample through kvpress's pipeline, for each policy and percentage kept."""
        import kvpress

        classes = {
            "streamingllm": kvpress.StreamingLLMPress,
            "tova": kvpress.TOVAPress,
            "snapkv": kvpress.SnapKVPress,
            "knorm": kvpress.KnormPress,
            "keydiff": kvpress.KeyDiffPress,
        }
        presses = [
            None if policy == "full" else classes[policy](compression_ratio=1 - share / 100)
            for policy, share in cells
        ]
        pipeline = kvpress.KVPressTextGenerationPipeline(
            self.model, AutoTokenizer.from_pretrained(self.folder), device="cpu"
        )
        sample = {
            "context_ids": self.random_ids(tokens - QUESTION_TOKENS),
            "questions_ids": [self.random_ids(QUESTION_TOKENS)],
        }
        return sum(
            seconds_of(pipeline.forward, sample, press=press, max_new_tokens=new_tokens)
            for press in presses
        )


class LlamaCpp:
    """llama.cpp with F16 weights, through its C interface. It reads its prompt only once."""

    def __init__(
        self, gguf_path: Path, threads: int, flash_attention: bool, depth: int, cache: str = "f16"
    ) -> None:
        import llama_cpp

        self.api = llama_cpp
        self.depth = depth
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(
            bytes(gguf_path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = 2 * depth
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        settings.type_k = settings.type_v = getattr(llama_cpp, f"GGML_TYPE_{cache.upper()}")
        settings.kv_unified = True
        settings.n_seq_max = depth // CHUNK_TOKENS
        self.context = llama_cpp.llama_init_from_model(model, settings)
        self.fill_cache()

    def fill_cache(self) -> None:
        """Chunks are read apart and then joined, as a long quantised prompt would take minutes."""
        batch = self.api.llama_batch_init(CHUNK_TOKENS, 0, 1)
        batch.n_tokens = CHUNK_TOKENS
        memory = self.api.llama_get_memory(self.context)
        chunks = range(self.depth // CHUNK_TOKENS)
        for chunk in chunks:
            for row in range(CHUNK_TOKENS):
                batch.token[row] = batch.pos[row] = chunk * CHUNK_TOKENS + row
                batch.n_seq_id[row], batch.seq_id[row][0], batch.logits[row] = 1, chunk, False
            if self.api.llama_decode(self.context, batch):
                raise RuntimeError("llama.cpp could not read the prompt")
        for chunk in chunks[1:]:
            self.api.llama_memory_seq_cp(memory, chunk, 0, -1, -1)
        self.api.llama_memory_seq_keep(memory, 0)
        assert self.api.llama_memory_seq_pos_max(memory, 0) == self.depth - 1

    def feed(self, ids: list[int]) -> None:
        tokens = (self.api.llama_token * len(ids))(*ids)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError("llama.cpp could not decode")
        self.api.llama_synchronize(self.context)

    def step_seconds(self, steps: int) -> float:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, self.depth, -1)
        return statistics.mean(seconds_of(self.feed, [token]) for token in range(steps))


def lm_eval_seconds(model: str, task: str, data_dir: Path, threads: int) -> tuple[float, int]:
    """The whole split at the best batch size, and that size. Loading the model is not timed."""
    import lm_eval
    from check_lm_eval import build_task, requests_of
    from lm_eval.models.huggingface import HFLM

    torch.set_num_threads(threads)
    peer = HFLM(pretrained=model, dtype="float32", device="cpu")
    built = build_task(task, data_dir)
    requests = [request for doc in built.eval_docs for request in requests_of(built, doc)]
    # lm-eval sorts a split by length, so the batch size is chosen on requests of typical length.
    requests.sort(key=lambda request: len(peer.tok_encode("".join(request.args))))
    trial = requests[len(requests) // 2 :][:128]

    def trial_seconds(batch_size: int) -> float:
        peer.batch_size_per_gpu = batch_size
        return seconds_of(peer.loglikelihood, trial, disable_tqdm=True)

    peer.loglikelihood(trial[:8], disable_tqdm=True)
    peer.batch_size_per_gpu = best = min((4, 8, 16, 32, 64), key=trial_seconds)
    return seconds_of(lm_eval.evaluate, peer, {task: built}, bootstrap_iters=0), best
