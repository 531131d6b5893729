"""All that needs PyTorch. python/bridge/ calls it.

This file imports none of the heavy libraries, as every command reads it.
"""

import importlib.metadata
import importlib.util
import re
import sys
import traceback
from pathlib import Path

from .._errors import Error

# As in pyproject.toml.
_LEAST_VERSIONS = {"accelerate": (1, 0), "torch": (2, 5), "transformers": (5, 2)}


def is_installed() -> bool:
    """An older version, which some other program may need, counts as none."""
    try:
        return all(
            tuple(map(int, re.findall(r"\d+", importlib.metadata.version(name))[:2])) >= least
            for name, least in _LEAST_VERSIONS.items()
        )
    except importlib.metadata.PackageNotFoundError:
        return False


def require_kvpress() -> None:
    if not (is_installed() and importlib.util.find_spec("kvpress")):
        raise Error('a press needs kvpress: `pip install ".[kvpress]"` in the source folder')


def versions() -> str:
    names = ("transformers", "torch")
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)


def best_gpu() -> str:
    """Empty if there is none. A machine that can have none is spared the import of torch."""
    if sys.platform != "darwin" and not any(
        Path("/dev", driver).exists() for driver in ("nvidiactl", "kfd", "dxg")
    ):
        return ""
    try:
        import torch
    except (ImportError, OSError):
        return ""
    return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else ""


def explain(error: Exception) -> bytes:
    """The message for whatever a call into this package raised."""
    if isinstance(error, Error):
        text = str(error)
    elif isinstance(error, MemoryError) or "out of memory" in str(error).lower():
        text = (
            "the device ran out of memory. A lower --memory-limit makes smaller batches. "
            f"PyTorch says: {error}"
        )
    else:
        frames = traceback.extract_tb(error.__traceback__)
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        text = f"{type(error).__name__}{place}: {error}"
    return text.encode(errors="replace")
