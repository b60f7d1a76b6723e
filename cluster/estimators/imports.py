"""What a submission can import: as at the official grader, and whatever mlptruth itself has imported."""

from __future__ import annotations

import builtins
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

FORBIDDEN = {"asyncio", "concurrent", "ctypes", "multiprocessing", "subprocess", "threading"}
FORBIDDEN |= {"_asyncio", "_ctypes", "_multiprocessing", "_posixsubprocess", "_thread"}
ALLOWED = (sys.stdlib_module_names | {"__main__", "flopscope", "whestbench"}) - FORBIDDEN
RULE = (
    "the official rules allow only flopscope, whestbench and the standard library "
    "without threads, processes or ctypes"
)
OURS = {"analytic", "cluster", "sampling", "truth"}


class Imports:
    """Those of the submission in `folder`. The grader has no other packages, so a forbidden import raises."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        paths = (Path(entry).resolve() for entry in sys.path)
        self.libraries = [path for path in paths if folder in path.parents]  # as in a .venv beside it
        beside = {path.stem for path in [*folder.glob("*.py"), *folder.glob("*/")]}
        self.names = OURS | (beside - ALLOWED - FORBIDDEN - {"numpy", "scipy"})
        self.modules: dict[str, ModuleType] = {}

    def owns(self, file: str | None) -> bool:
        parents = Path(file).resolve().parents if file and not file.startswith("<") else ()
        return self.folder in parents and not any(library in parents for library in self.libraries)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Its modules stand in for any of the same names, which come back afterwards."""
        real, real_module = builtins.__import__, importlib.import_module

        def statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if not level and fromlist != []:  # an empty list marks a library's compiled code
                self._check(name)
            return real(name, globals, locals, fromlist, level)

        def by_name(name: str, package: str | None = None) -> ModuleType:
            self._check(name)
            return real_module(name, package)

        outside = self._swap(self.modules)
        builtins.__import__, importlib.import_module = statement, by_name
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            builtins.__import__, importlib.import_module = real, real_module
            self.modules = self._swap(outside)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """A folder without ``__init__.py`` would otherwise lose to our package of its name."""
        if name not in OURS:
            return None
        return PathFinder.find_spec(name, [entry for entry in sys.path if self.owns(f"{entry}/{name}")])

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in self.names]
        taken = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return taken

    def _check(self, name: str) -> None:
        top = name.partition(".")[0]
        if not top or top in ALLOWED or not self.owns(sys._getframe(2).f_code.co_filename):
            return
        spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
        if spec and not any(map(self.owns, spec.submodule_search_locations or [spec.origin])):
            raise ModuleNotFoundError(f"{top} cannot be imported: {RULE}", name=top)
