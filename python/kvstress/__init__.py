"""A long-context stress test for KV-cache compression. The manual is docs/own-method.md."""

from ._commands import GateResult, Progress, gate, probes, run, score, trace
from ._core import build as __build__
from ._core import version as __version__
from ._declaring import encoder, policy, selector
from ._errors import Error
from ._findings import analyze, explain, hunt, memory, search
from ._layer import Layer
from ._runs import Run, load

__all__ = [
    "Error",
    "GateResult",
    "Layer",
    "Progress",
    "Run",
    "__build__",
    "__version__",
    "analyze",
    "encoder",
    "explain",
    "gate",
    "hunt",
    "load",
    "memory",
    "policy",
    "probes",
    "run",
    "score",
    "search",
    "selector",
    "trace",
]
