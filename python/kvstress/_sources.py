"""A policy's file and the user's own modules that it imports, read once.

The code that runs is compiled from the very bytes that were digested. So an edit during a run, a
stale .pyc file or a module left from an earlier import cannot pass for another version.
"""

import ast
import functools
import hashlib
import importlib.abc
import importlib.util
import linecache
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


@functools.cache
def _installed_folders() -> list[Path]:
    known = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders = [*known, *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]


def _is_installed(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(folder) for folder in _installed_folders())


def _imports(node: ast.AST, package: str, late: bool = False) -> Iterator[tuple[str, bool]]:
    """Each name that may be a module, and whether only a function imports it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, late) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from ((f"{base}.{alias.name}", late) for alias in node.names)
    late = late or isinstance(node, ast.FunctionDef)
    for child in ast.iter_child_nodes(node):
        yield from _imports(child, package, late)


def _find_top(name: str, folder: Path) -> ModuleSpec | None:
    """As a script in `folder` would find it, but never in place of the standard library."""
    if name in sys.stdlib_module_names or name in ("kvstress", "__main__"):
        return None
    beside = PathFinder.find_spec(name, [str(folder)])
    if beside and beside.origin:
        return beside
    # A mere folder of that name counts only if there is nothing else.
    for finder in sys.meta_path:
        spec = None if isinstance(finder, Sources) else finder.find_spec(name, None)
        if spec and (spec.origin or not beside):
            places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or [])
            is_own = spec.has_location or not spec.origin
            return spec if is_own and not all(map(_is_installed, places)) else None
    return beside


class Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, file: Path) -> None:
        self.file = file
        self.text = file.read_bytes()
        self.texts: dict[str, bytes] = {}
        self.late: set[str] = set()
        self._specs: dict[str, ModuleSpec | None] = {}
        self._folders: dict[str, list[str]] = {}
        importlib.invalidate_caches()
        self._scan(self.text, str(file), "", late=False)

    def digest(self, data: list[bytes]) -> str:
        """Paths play no part, so shards agree wherever their copies lie."""
        named = [
            part for name, text in sorted(self.texts.items()) for part in (name.encode(), text)
        ]
        parts = (hashlib.sha256(part).digest() for part in (self.text, *named, *data))
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def execute(self) -> ModuleType:
        """Runs the file. This object must be first in `sys.meta_path`."""
        compiled = {name.partition(".")[0] for name in self.texts if self._is_compiled(name)}
        # An extension module cannot be imported twice.
        again = {name.partition(".")[0] for name in self.texts} - compiled
        for name in [name for name in sys.modules if name.partition(".")[0] in again]:
            del sys.modules[name]
        module = ModuleType(f"kvstress_policy_{self.digest([])[:12]}")
        module.__file__ = str(self.file)
        sys.modules[module.__name__] = module
        self._run(self.text, str(self.file), module)
        return module

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        found = self._specs.get(name)
        if found is None or self._is_compiled(name):
            return found
        spec = ModuleSpec(name, self, origin=found.origin)
        spec.has_location = found.has_location
        spec.submodule_search_locations = self._folders.get(name)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self._run(self.texts[module.__name__], getattr(module, "__file__", None) or "", module)

    def _is_compiled(self, name: str) -> bool:
        spec = self._specs[name]
        return bool(spec and spec.origin and not spec.origin.endswith(".py"))

    def _run(self, text: bytes, path: str, module: ModuleType) -> None:
        # A traceback then shows these lines, whatever the file holds by that time.
        lines = importlib.util.decode_source(text).splitlines(keepends=True)
        linecache.cache[path] = (len(text), None, lines, path)
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))

    def _scan(self, text: bytes, path: str, package: str, late: bool) -> None:
        for name, is_late in _imports(ast.parse(text, path), package, late):
            parts = name.split(".")
            for count in range(1, len(parts) + 1):
                self._add(".".join(parts[:count]), is_late)

    def _add(self, name: str, late: bool) -> None:
        parent, _, last = name.rpartition(".")
        if last == "*":
            # `__all__` may name any of a package's modules.
            for folder in self._folders.get(parent, []):
                for file in sorted(Path(folder).glob("[!_]*.py")):
                    self._add(f"{parent}.{file.stem}", late)
            return
        if name in self._specs:
            return
        if parent:
            spec = PathFinder.find_spec(last, self._folders.get(parent, []))
        else:
            spec = _find_top(name, self.file.parent)
        self._specs[name] = spec
        if spec is None:
            return
        if spec.submodule_search_locations is not None:
            self._folders[name] = list(spec.submodule_search_locations)
        self.texts[name] = Path(spec.origin).read_bytes() if spec.origin else b""
        if late:
            self.late.add(name)
        if self._is_compiled(name):
            spec.name = name
        elif spec.origin:
            self._scan(
                self.texts[name], spec.origin, name if name in self._folders else parent, late
            )
