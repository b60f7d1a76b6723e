"""The files beside an estimator that its code leads to."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path


def reached(entry: Path) -> dict[Path, ast.Module]:
    """`entry`, and the modules in its folder that it imports, at any remove."""
    trees: dict[Path, ast.Module] = {}
    waiting = [entry]
    while waiting:
        if (path := waiting.pop()) not in trees:
            trees[path] = ast.Module([], [])
            with suppress(SyntaxError, ValueError):  # which its run reports
                trees[path] = ast.parse(path.read_bytes())
            for name in _imported(trees[path]):
                waiting += (entry.parent / name).rglob("*.py") if _package(entry.parent / name) else ()
                waiting += filter(Path.is_file, [entry.with_name(f"{name}.py")])
    return trees


def _package(path: Path) -> bool:
    return path.is_dir() and any(path.glob("*.py"))


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def needed(entry: Path) -> list[Path]:
    """Those modules, and the files that a string in them names, such as ``f"table-{width}.npz"``."""
    trees = reached(entry)
    texts = {
        "".join(
            str(it.value) if isinstance(it, ast.Constant) else "*" for it in getattr(node, "values", [node])
        )
        for tree in trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))
    }
    parts = {part for text in texts if "\n" not in text for part in text.split("/")}
    patterns = [part for part in parts if re.search(r"\.\w+$", part)]
    found, folders = set(trees), list({path.parent for path in trees})
    while folders:
        for path in folders.pop().iterdir():
            if path.is_dir():
                folders += [path] * (path.name in parts and not path.is_symlink())
            elif path.is_file() and any(fnmatchcase(path.name, pattern) for pattern in patterns):
                found.add(path)
    return sorted(found)
