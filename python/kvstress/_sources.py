"""A policy's file and the user's own modules that it imports, read once.

The code that runs is compiled from the very bytes that were digested. So an edit during a run, a
stale .pyc file or a module left from an earlier import cannot pass for another version.
"""

import ast
import contextlib
import hashlib
import importlib.abc
import importlib.util
import linecache
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


def _holds_installed(folder: Path) -> bool:
    """Also where a cluster's environment modules, or `pip install --target`, put packages."""
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _is_installed(spec: ModuleSpec) -> bool:
    places = spec.submodule_search_locations or [spec.origin or ""]
    return all(_holds_installed(Path(place).parent) for place in places)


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
            is_file_or_folder = spec.has_location or not spec.origin
            return spec if is_file_or_folder and not _is_installed(spec) else None
    return beside


class Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, file: Path) -> None:
        self.file = file
        self.text = file.read_bytes()
        self.texts: dict[str, bytes] = {}
        self.late: set[str] = set()
        self._specs: dict[str, ModuleSpec | None] = {}
        self._folders: dict[str, list[str]] = {}
        self._executed: set[str] = set()
        self._is_loading = False
        self._searched: list[str] | None = None
        self._follow_search_path()

    def digest(self, data: list[bytes]) -> str:
        """Paths play no part, so shards agree wherever their copies lie."""
        named = [
            part for name, text in sorted(self.texts.items()) for part in (name.encode(), text)
        ]
        parts = (hashlib.sha256(part).digest() for part in (self.text, *named, *data))
        return hashlib.sha256(b"".join(parts)).hexdigest()

    @contextlib.contextmanager
    def imported(self) -> Iterator[ModuleType]:
        """Runs the file. Until the end, its imports get fresh modules made from these sources."""
        module = ModuleType(f"kvstress_policy_{id(self):x}")
        module.__file__ = str(self.file)

        def take_out() -> dict[str, ModuleType]:
            # An extension module cannot be imported twice.
            compiled = {name.partition(".")[0] for name in self.texts if self._is_compiled(name)}
            own = {name.partition(".")[0] for name in [*self.texts, module.__name__]} - compiled
            names = [name for name in list(sys.modules) if name.partition(".")[0] in own]
            return {name: sys.modules.pop(name) for name in names}

        earlier = take_out()
        sys.meta_path.insert(0, self)
        sys.modules[module.__name__] = module
        try:
            self._is_loading = True
            self._run(self.text, str(self.file), module)
            self._is_loading = False
            self._follow_search_path()
            yield module
        finally:
            sys.meta_path.remove(self)
            take_out()
            sys.modules.update(earlier)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if self._is_loading:
            self._follow_search_path()
        found = self._specs.get(name)
        if found is None or self._is_compiled(name):
            return found
        spec = ModuleSpec(name, self, origin=found.origin)
        spec.has_location = found.has_location
        spec.submodule_search_locations = self._folders.get(name)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self._executed.add(module.__name__)
        self._run(self.texts[module.__name__], getattr(module, "__file__", None) or "", module)

    def _is_compiled(self, name: str) -> bool:
        spec = self._specs[name]
        return bool(spec and spec.origin and not spec.origin.endswith(".py"))

    def _run(self, text: bytes, path: str, module: ModuleType) -> None:
        # A traceback then shows these lines, whatever the file holds by that time.
        lines = importlib.util.decode_source(text).splitlines(keepends=True)
        linecache.cache[path] = (len(text), None, lines, path)
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))

    def _follow_search_path(self) -> None:
        """A file may extend sys.path before it imports, so what has not run is looked for again."""
        if self._searched == sys.path:
            return
        self._searched = list(sys.path)
        importlib.invalidate_caches()
        for name in self._specs.keys() - self._executed:
            del self._specs[name]
            self.texts.pop(name, None)
            self._folders.pop(name, None)
        self._scan(self.text, str(self.file), "", late=False)
        for name in sorted(self._executed):
            self._scan_module(name, late=False)

    def _scan_module(self, name: str, late: bool) -> None:
        spec = self._specs[name]
        if spec and spec.origin:
            package = name if name in self._folders else name.rpartition(".")[0]
            self._scan(self.texts[name], spec.origin, package, late)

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
        else:
            self._scan_module(name, late)
