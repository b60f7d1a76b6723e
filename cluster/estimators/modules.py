"""The portable modules that a submission carries."""

from __future__ import annotations

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PORTABLE = re.compile(r"\b(sampling|analytic)\.portable\b")
PRIVATE = r"_mlptruth_\1"
"""An installed `analytic` or `sampling` would shadow a copy of the same name."""


def with_modules(entry: str) -> dict[str, bytes]:
    """The files of a submission whose ``estimator.py`` has the source `entry`."""
    sources = {"estimator.py": entry}
    for path in _needed(entry):
        sources[f"_mlptruth_{path.parents[1].name}/{path.name}"] = path.read_text(encoding="utf-8")
    return {name: PORTABLE.sub(PRIVATE, source).encode() for name, source in sources.items()}


def _needed(source: str) -> set[Path]:
    """The portable modules that `source` reaches, and no others: a submission holds 50 files."""
    found: set[Path] = set()
    waiting = [(source, ROOT)]
    while waiting:
        text, home = waiting.pop()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.level or PORTABLE.match(node.module or "")):
                module = (home if node.level else ROOT).joinpath(*(node.module or "").split("."))
                paths = [module / f"{alias.name}.py" for alias in node.names] + [module.with_suffix(".py")]
                for path in {path for path in paths if path.is_file()} - found:
                    found.add(path)
                    waiting.append((path.read_text(encoding="utf-8"), path.parent))
    return found | {path.with_name("__init__.py") for path in found}
