"""Keyword arguments as the command's flags, so that one parser reads both."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from . import _core
from ._loading import session, spec_of

PathLike: TypeAlias = str | os.PathLike[str]
Value: TypeAlias = PathLike | float | Callable[..., Any]
Setting: TypeAlias = Value | Iterable[Value] | Mapping[str, Value] | None
Notice: TypeAlias = Callable[[str], object]


def print_notice(text: str) -> None:
    print(text, file=sys.stderr)


def _text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return spec_of(value) if callable(value) else str(value)


def _flags(name: str, value: Setting) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if value is None:
        return []
    if isinstance(value, bool):
        if name == "chat":
            return [flag, "on" if value else "off"]
        return [flag if value else "--no-" + flag[2:]]
    if isinstance(value, Mapping):
        texts = [f"{key}={_text(item)}" for key, item in value.items()]
    elif isinstance(value, Iterable) and not isinstance(value, str):
        texts = [_text(item) for item in value]
    else:
        texts = [_text(value)]
    # An empty list is refused as an empty value is, and does not mean the default.
    return [f"{flag}={text}" for text in texts or [""]]


def words(settings: Mapping[str, Setting], *operands: PathLike) -> list[bytes]:
    flags = [word for name, value in settings.items() for word in _flags(name, value)]
    return [os.fsencode(word) for word in [*flags, "--", *operands]]


def call(
    command: str, settings: Mapping[str, Setting], *operands: PathLike, notice: Notice
) -> bytes:
    """What the command prints."""
    with session():
        return _core.call([command.encode(), *words(settings, *operands)], notice)
