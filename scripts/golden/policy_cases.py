"""What the golden files of policies share: their prompts and their layout."""

import json
import math
from typing import Any

import torch
from tiny_models import MODELS

QUESTION_TOKENS = 4
NEW_TOKENS = 6


def random_prompt(vocabulary: int, context_tokens: int, seed: int) -> tuple[list[int], list[int]]:
    """Distinct tokens: a repeated one has the same key length in the first layer, and so ties."""
    ids = torch.randperm(vocabulary, generator=torch.Generator().manual_seed(seed)).tolist()
    return ids[:context_tokens], ids[-QUESTION_TOKENS:]


def listed(scores: Any) -> Any:
    """Nested lists of six digits, with None for an entry that stays whatever it scores."""
    if isinstance(scores, list):
        return [listed(part) for part in scores]
    return float(f"{scores:.6g}") if math.isfinite(scores) else None


def write_golden(name: str, content: dict[str, Any]) -> None:
    path = MODELS.parent / "policies" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, separators=(",", ":")) + "\n")
