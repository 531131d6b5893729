"""From a `py:` spec to a function with its parameters."""

import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _core
from ._calling import LoadedPolicy, users_traceback
from ._declaring import Declaration
from ._errors import Error
from ._sources import Sources

_MAX_STATE = 4096
_SWITCH = {
    **dict.fromkeys(("on", "true", "yes", "1"), True),
    **dict.fromkeys(("off", "false", "no", "0"), False),
}

Ask = Callable[[str, str], bytes | None]
"""Gives what the spec has for a key, and makes that key a valid one."""


@dataclasses.dataclass
class _Session:
    """One command. It parses a spec many times, and must get the same code each time."""

    files: dict[Path, tuple[Sources, ModuleType]] = dataclasses.field(default_factory=dict)
    digests: dict[tuple[Path, ...], str] = dataclasses.field(default_factory=dict)
    failures: list[BaseException] = dataclasses.field(default_factory=list)
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    is_executing: bool = False

    def open(self, file: Path) -> tuple[Sources, ModuleType]:
        if file in self.files:
            return self.files[file]
        try:
            sources = Sources(file)
        except OSError as error:
            raise Error(f"cannot read {error.filename}: {error.strerror}") from None
        except (SyntaxError, ValueError) as error:
            raise Error(users_traceback(error.with_traceback(None))) from None
        for other, _ in self.files.values():
            _refuse_clash(sources, other)
        self.is_executing = True
        try:
            self.files[file] = sources, self.cleanup.enter_context(sources.imported())
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.failures.append(error)
            raise Error(f"its file failed:\n{users_traceback(error)}") from None
        finally:
            self.is_executing = False
        return self.files[file]

    def digest(self, sources: Sources, data: list[Path]) -> str:
        key = (sources.file, *data)
        if key not in self.digests:
            try:
                self.digests[key] = sources.digest([path.read_bytes() for path in data])
            except OSError as error:
                raise Error(f"cannot read {error.filename}: {error.strerror}") from None
        return self.digests[key]


_this_thread = threading.local()


@contextlib.contextmanager
def session() -> Iterator[None]:
    outer: _Session | None = getattr(_this_thread, "session", None)
    if outer and outer.is_executing:
        raise Error('a policy\'s file calls kvstress; put that under `if __name__ == "__main__":`')
    current = _this_thread.session = _Session()
    try:
        with current.cleanup:
            yield
    except Error as error:
        if current.failures:
            raise error from current.failures[0]
        raise
    finally:
        _this_thread.session = outer


def _refuse_clash(one: Sources, other: Sources) -> None:
    """An import inside a function would get whichever module was loaded last."""
    for name in sorted((one.late | other.late) & one.texts.keys() & other.texts.keys()):
        if one.texts[name] != other.texts[name]:
            raise Error(
                f"{one.file} and {other.file} have different modules named {name}, which a "
                "function imports; import it at the top of the file, or rename one"
            )


def spec_of(function: Callable[..., Any]) -> str:
    plain = inspect.unwrap(function)
    name = getattr(function, "__qualname__", "")
    file = Path(getattr(plain, "__globals__", {}).get("__file__") or "")
    if not name.isidentifier() or not file.is_file():
        raise Error(
            f"{function!r} is not a function at the top of a file, so a run could not record its "
            "source; save it in one (in a notebook, with %%writefile)"
        )
    # The run finds it by its name, which a wrapper may share with the original.
    if plain.__globals__.get(name) is not function:
        raise Error(
            f"this is not the function that {file} now has as {name}, but a wrapper or an earlier "
            "version; define it in a file, and give that one, or its spec py:file=FILE:fn=NAME"
        )
    file = file.absolute()
    shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
    return f"py:file={shown}:fn={name}"


def _kind_of(parameter: inspect.Parameter) -> str:
    """The name of its annotation, which may be text or optional, or else of its default's type."""
    hint = parameter.annotation
    if hint is parameter.empty:
        hint = Path if isinstance(parameter.default, Path) else type(parameter.default)
    words = str(getattr(hint, "__name__", hint) if isinstance(hint, type) else hint)
    named = words.replace("[", " ").replace("]", " ").replace("|", " ").replace(".", " ").split()
    return next((kind for kind in ("Path", "str", "float", "int", "bool") if kind in named), "")


def _parsed(parameter: inspect.Parameter, text: str) -> Any:
    kind = _kind_of(parameter)
    # Without an annotation, a default of 1 does not say that 0.5 is wrong.
    if not kind or (kind == "int" and parameter.annotation is parameter.empty):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(text)
    parsers: dict[str, tuple[Callable[[str], Any], str]] = {
        "int": (int, "a whole number"),
        "float": (float, "a number"),
        "bool": (lambda word: _SWITCH[word.lower()], "on or off"),
        "Path": (Path, "a path"),
    }
    parse, wanted = parsers.get(kind, (str, "text"))
    try:
        return parse(text)
    except (ValueError, KeyError):
        raise Error(f'{parameter.name} must be {wanted}, not "{text}"') from None


def read_parameters(
    declared: list[inspect.Parameter], ask: Ask, taken: list[str]
) -> dict[str, Any]:
    values = {}
    for parameter in declared:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        key = parameter.name.lower()
        if key in taken:
            raise Error(
                f"rename the parameter {parameter.name}, as every policy has these keys: "
                + ", ".join(taken)
            )
        typed = ask(key, ascii(parameter.default))
        if typed is None and parameter.default is parameter.empty:
            raise Error(f"{parameter.name} has no default; add :{key}=VALUE")
        values[parameter.name] = (
            parameter.default if typed is None else _parsed(parameter, _decoded(typed))
        )
    return values


def _decoded(typed: bytes) -> str:
    return typed.decode(errors="surrogateescape")


def _count(name: str, declared: int | str, parameters: dict[str, Any], most: int) -> int:
    if isinstance(declared, str) and declared not in parameters:
        raise Error(f'{name}="{declared}" names no parameter of the function')
    count = parameters[declared] if isinstance(declared, str) else declared
    least = int(isinstance(declared, str))
    if not isinstance(count, int) or not least <= count <= most:
        shown = declared if isinstance(declared, str) else name
        raise Error(f"{shown} must be a whole number from {least} to {most}, not {count!r}")
    return count


def find_function(ask: Ask, default_name: str) -> tuple[Callable[..., Any], Sources]:
    """The one that a spec's `file` and `fn` name."""
    current: _Session = _this_thread.session
    typed = ask("file", "")
    if not typed:
        raise Error("say where the function is, as in py:file=mine.py:fn=score")
    file = Path(_decoded(typed)).expanduser().absolute()
    name = _decoded(ask("fn", default_name) or default_name.encode())
    sources, module = current.open(file)
    function = getattr(module, name, None)
    if not callable(function):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        raise Error(f"{file} has no function {name}; fn may be: {', '.join(own) or 'none'}")
    return function, sources


def digest_of(sources: Sources, parameters: dict[str, Any], files: tuple[str, ...] = ()) -> str:
    current: _Session = _this_thread.session
    data = [sources.file.parent / name for name in files]
    data += [value for value in parameters.values() if isinstance(value, Path) and value.is_file()]
    return current.digest(sources, data)


def load(ask: Ask, shared_keys: list[str]) -> LoadedPolicy:
    """The extension module calls this for every `py:` spec that it parses."""
    function, sources = find_function(ask, "score")
    signature = list(inspect.signature(function).parameters.values())
    if not signature:
        raise Error("the function must take the layer as its first parameter")
    declared: Declaration = getattr(function, "kvstress_declaration", Declaration())
    taken = ["file", "fn", *shared_keys, *(["page", "dense"] if declared.summarise else [])]
    parameters = read_parameters(signature[1:], ask, taken)
    helper = declared.rewrite or declared.summarise or declared.decode
    further = list(inspect.signature(helper).parameters.values())[1:] if helper else []
    if declared.decode:  # The others are the arrays.
        further = [one for one in further if one.kind is one.KEYWORD_ONLY]
    of_helper = read_parameters(further, ask, taken)
    needs = dataclasses.replace(
        declared,
        queries=_count("queries", declared.queries, parameters, _core.max_queries),
        state=_count("state", declared.state, parameters, _MAX_STATE),
    )
    digest = digest_of(sources, parameters | of_helper, declared.files)
    return LoadedPolicy(
        function, parameters, helper, of_helper, needs, digest, _this_thread.session.failures
    )
