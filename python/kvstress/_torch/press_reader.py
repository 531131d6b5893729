"""A press on a sample's script, driven as kvpress's own pipeline drives it."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import kvpress
import torch
import transformers

from .._errors import Error
from .hooks import entries_in, tensors_in
from .model import Model

AddToken = Callable[[Any, int, bool], tuple[int, list[int]]]
"""From log-probabilities, their top token and whether they are `full`'s, to the reply's next token
and what is to be fed after it. See engine/sweep/reply_writer.h."""


class Step(NamedTuple):
    """As in common/script.h. Another regime's cut is a "pass"."""

    kind: str
    tokens: list[int]
    max_tokens: int
    ignore_eos: bool


@dataclass
class Outcome:
    """As in engine/sweep/prompt.h."""

    choices: list[tuple[float, bool]] = field(default_factory=list)
    evicted: int = 0
    peak_bytes: int = 0
    mean_bytes: float = 0
    policy_bytes: int = 0
    mean_policy_bytes: float = 0


def _presses_in(press: Any) -> list[Any]:
    found = [press]
    for value in vars(press).values():
        for one in value if isinstance(value, list) else [value]:
            found += _presses_in(one) if isinstance(one, kvpress.BasePress) else []
    return found


class Replies(NamedTuple):
    stop_ids: list[int]
    begin: Callable[[], None] | None = None
    add_token: AddToken | None = None
    given: list[list[int]] | None = None
    """One for each turn, to be read in place of decoding."""


class _Predicted(NamedTuple):
    logprobs: torch.Tensor
    top: int
    is_as_full: bool


def read(model: Model, press: Any, steps: list[Step], replies: Replies, seed: int) -> "_Reader":
    """Without a press, nothing is cut."""
    layer = model.sizes.layers[0]
    reads_weights = press is not None and any(
        isinstance(one, kvpress.ObservedAttentionPress) for one in _presses_in(press)
    )
    # SDPA passes over caps and sinks.
    model.driver.use("eager" if reads_weights or layer.soft_cap or layer.sink_logits else "sdpa")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(model.driver.use, "eager")
        cleanup.enter_context(torch.no_grad())
        # Some presses open the tokenizer, and transformers would offer to run its code.
        cleanup.enter_context(
            mock.patch.object(transformers.dynamic_module_utils, "TIME_OUT_REMOTE_CODE", 0)
        )
        cleanup.enter_context(model.driver.device)
        cleanup.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(seed)
        reader = _Reader(model, press, cleanup, replies)
        for step in steps:
            reader.take(step)
    return reader


@dataclass
class _Sequence:
    cache: Any = field(default_factory=transformers.DynamicCache)
    waiting: list[int] = field(default_factory=list)
    """Tokens are fed when they are needed, as a press takes all before its cut in one piece."""
    question_start: int = 0
    tokens_seen: int = 0
    position: int = 0
    """A press that rotates its keys anew numbers the next tokens from its cache's end."""
    logits: Any = None
    is_as_full: bool = True
    """Whether nothing had been lost when the logits were computed."""
    thinned: int = 0
    last_reply: list[int] = field(default_factory=list)


def _bytes_of(tensors: list[torch.Tensor]) -> int:
    """By storage, as a slice frees nothing."""
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


class _Reader:
    def __init__(
        self,
        model: Model,
        press: Any,
        cleanup: contextlib.ExitStack,
        replies: Replies,
    ) -> None:
        self.outcome = Outcome()
        self.predicted: list[_Predicted] = []
        self._driver = model.driver
        self._long_from = model.long_from
        self._press = press
        self._cleanup = cleanup
        self._replies = replies
        self._given = iter(replies.given or [])
        self._modules = [layer.module for layer in model.sizes.layers]
        self._sizes = model.sizes
        self._sequence = _Sequence()
        self._marked = _Sequence()
        self._steps = 0
        self._decodes = isinstance(press, kvpress.DecodingPress | kvpress.PrefillDecodingPress) or (
            isinstance(press, kvpress.DMSPress) and press.decoding
        )
        for module in self._modules:
            module.masked_key_indices = None
            # Before the press's own hook, which cuts the layer.
            cleanup.enter_context(module.register_forward_hook(self._note_peak, prepend=True))

    def take(self, step: Step) -> None:
        sequence = self._sequence
        if step.kind == "feed":
            sequence.waiting += sequence.last_reply[-1:] + step.tokens
            sequence.last_reply = []
        elif step.kind == "pass":
            sequence.question_start = len(sequence.waiting)
        elif step.kind == "cut":
            self._cut()
        elif step.kind == "mark":
            if sequence.tokens_seen:
                self._feed_waiting()
            self._marked = copy.deepcopy(sequence)
        elif step.kind == "rewind":
            if self._decodes:
                raise Error(
                    "a press that compresses while it decodes takes one question, and no choices"
                )
            self._sequence = self._marked
        elif step.kind == "generate" and self._replies.given:
            self._follow(step, next(self._given))
        elif step.kind == "generate":
            self._generate(step)
        else:
            self._score(step.tokens)

    def _cut(self) -> None:
        sequence, press = self._sequence, self._press
        ids = sequence.waiting
        sequence.tokens_seen = sequence.position = len(ids)
        if isinstance(press, kvpress.FinchPress):
            # It finds the question by a token, which it then takes out. Any unused one will do.
            press.delimiter_token_id = min(set(range(len(ids) + 1)) - set(ids))
            ids.insert(sequence.question_start, press.delimiter_token_id)
        is_for_prompts = press is not None and not isinstance(press, kvpress.DecodingPress)
        with press(self._driver.model) if is_for_prompts else contextlib.nullcontext():
            sequence.logits = self._call(ids, 1)
        sequence.waiting = []
        if isinstance(press, kvpress.KeyRerotationPress | kvpress.RestoreKVPress) or getattr(
            press, "rerotate_keys", False
        ):
            sequence.position = sequence.cache.get_seq_length()
        for keys in entries_in(sequence.cache)[0]:
            sequence.thinned += int((keys == 0).all(2).any(-1).sum()) * keys.shape[2]
        if self._decodes:
            self._cleanup.enter_context(press(self._driver.model))

    def _call(self, ids: list[int], predictions: int, **more: Any) -> torch.Tensor:
        # The plan has ruled this out, but knows the lengths of only some items of a data set.
        windows = [layer.window for layer in self._sizes.layers if layer.window]
        reach = self._sequence.tokens_seen + len(ids) * bool(more)
        if windows and self._sizes.model_type != "gemma3" and reach > min(windows):
            raise Error("kvpress would cut sliding-window layers as if they had no window")
        logits = self._driver.model(
            input_ids=torch.tensor([ids]),
            past_key_values=self._sequence.cache,
            logits_to_keep=predictions,
            **more,
        ).logits[0]
        if not logits.isfinite().all():
            raise Error("the logits hold a NaN or an infinity")
        return logits.float().log_softmax(1)

    def _feed(self, ids: list[int], predictions: int = 1) -> torch.Tensor:
        sequence = self._sequence
        if self._long_from and sequence.position <= self._long_from < sequence.position + len(ids):
            raise Error(
                f"this model changes its rotation after {self._long_from} tokens, past the cut"
            )
        # One mask serves all layers, and does not fit uneven ones. A single token needs none.
        if len(ids) > 1 and len({keys.shape[2] for keys in entries_in(sequence.cache)[0]}) > 1:
            return torch.cat([self._feed([one]) for one in ids])[-predictions:]
        sequence.is_as_full = self._lost() == 0
        positions = torch.arange(sequence.position, sequence.position + len(ids))[None]
        sequence.logits = self._call(ids, predictions, position_ids=positions)
        sequence.position += len(ids)
        sequence.tokens_seen += len(ids)
        return sequence.logits

    def _feed_waiting(self) -> None:
        if self._sequence.waiting:
            self._feed(self._sequence.waiting)
            self._sequence.waiting = []

    def _generate(self, step: Step) -> None:
        sequence, replies = self._sequence, self._replies
        assert replies.begin and replies.add_token
        self._feed_waiting()
        replies.begin()
        sequence.last_reply = []
        while step.max_tokens:
            self._note_step()
            logprobs = sequence.logits[-1]
            token, fed = replies.add_token(
                logprobs.cpu().numpy(), self._top(step, logprobs), sequence.is_as_full
            )
            if not fed:
                sequence.last_reply = [token]
                break
            for block in [[one] for one in fed] if self._decodes else [fed]:
                self._feed(block)

    def _follow(self, step: Step, reply: list[int]) -> None:
        sequence = self._sequence
        self._feed_waiting()
        sequence.last_reply = reply

        def note(rows: torch.Tensor) -> None:
            self.predicted += [
                _Predicted(row, self._top(step, row), sequence.is_as_full) for row in rows
            ]

        if reply:
            note(sequence.logits[-1:])
        fed = reply[:-1]
        for block in [[token] for token in fed] if self._decodes or not fed else [fed]:
            note(self._feed(block, len(block)))

    def _top(self, step: Step, logprobs: torch.Tensor) -> int:
        barred = torch.tensor(self._replies.stop_ids if step.ignore_eos else [], dtype=torch.int64)
        return int(logprobs.index_fill(0, barred, -torch.inf).argmax())

    def _score(self, ids: list[int]) -> None:
        self._feed_waiting()
        logprobs = self._feed(ids[:-1], len(ids) - 1)
        self._note_step()
        targets = torch.tensor(ids[1:])
        total = float(logprobs.gather(1, targets[:, None]).sum())
        self.outcome.choices.append((total, bool((logprobs.argmax(1) == targets).all())))

    def _lost(self) -> int:
        """Entries that are gone or masked, or whose keys have lost channels."""
        sequence = self._sequence
        layers = entries_in(sequence.cache)[0]
        gone = sum(keys.shape[1] * max(0, sequence.tokens_seen - keys.shape[2]) for keys in layers)
        masks = [module.masked_key_indices for module in self._modules]
        is_eager = self._modules[0].config._attn_implementation == "eager"
        if is_eager and any(one is not None for one in masks):
            raise Error(
                "this press masks entries, which kvpress cannot do in the eager attention that "
                "soft caps, sinks and ObservedAttentionPress need"
            )
        return int(gone + sequence.thinned + sum(len(one[0]) for one in masks if one is not None))

    def _cache_bytes(self) -> int:
        """A sliding-window layer counts as in `full`, although kvpress keeps all its entries."""
        total = 0
        for layer, keys, values in zip(
            self._sizes.layers, *entries_in(self._sequence.cache), strict=False
        ):
            if layer.window and keys.shape[2] >= layer.window:
                total += (keys.nbytes + values.nbytes) // keys.shape[2] * (layer.window - 1)
            else:
                total += _bytes_of([keys, values])
        return total

    def _note_peak(self, *_: Any) -> None:
        self.outcome.peak_bytes = max(self.outcome.peak_bytes, self._cache_bytes())

    def _note_step(self) -> None:
        outcome = self.outcome
        holders = [self._press, *(module.masked_key_indices for module in self._modules)]
        state = _bytes_of([tensor for _, tensor in tensors_in(holders)])
        self._steps += 1
        outcome.mean_bytes += (self._cache_bytes() - outcome.mean_bytes) / self._steps
        outcome.mean_policy_bytes += (state - outcome.mean_policy_bytes) / self._steps
        outcome.policy_bytes = max(outcome.policy_bytes, state)
        outcome.evicted = max(outcome.evicted, self._lost())
