"""``mine.py:NAME=0.5,1``: one estimator under several values of its class attributes."""

from __future__ import annotations

import ast
import math
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from cluster.estimators.methods import Method, Submission, method_of
from cluster.estimators.sources import reached
from sampling.errors import UserError

MAX_VARIANTS = 64
"""Each has a process of its own."""


def variants_of(text: str, flops: int | None) -> dict[str, Method]:
    """By name. Several ``:NAME=VALUES`` give every combination."""
    path, *parts = re.split(r":([^\W\d]\w*)=", text)
    if not parts or Path(text).expanduser().exists():
        return {text: method_of(text, flops)}
    if not isinstance(method := method_of(path, flops), Submission):
        raise UserError(
            f"{path} has no class attributes to set: only an estimator's file, folder or archive has"
        )
    names, values = parts[::2], [_split(it) for it in parts[1::2]]
    known = _class_attributes(method.entry)
    for name, own in zip(names, values, strict=True):
        if name not in known:
            others = f"use one of {', '.join(sorted(known))}" if known else f"add {name} = ... to its class"
            raise UserError(f"{path} has no class attribute {name}: {others}")
        if names.count(name) > 1 or not all(own) or any(re.match(r"\w+=", value) for value in own):
            raise UserError(f"cannot read the values of {name} in {text}: write it like {path}:A=0.5,1:B=2")
    if (count := math.prod(map(len, values))) > MAX_VARIANTS:
        raise UserError(f"{text} makes {count} methods: keep to {MAX_VARIANTS}")
    settings = (tuple(zip(names, chosen, strict=True)) for chosen in product(*values))
    return {":".join([path, *map("=".join, it)]): replace(method, attributes=it) for it in settings}


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    with suppress(SyntaxError, ValueError):
        if isinstance(listed := ast.parse(source := f"[{text}]", mode="eval").body, ast.List):
            return [ast.get_source_segment(source, value) or "" for value in listed.elts] or [""]
    return text.split(",")


def _class_attributes(entry: Path) -> set[str]:
    classes = [
        it for tree in reached(entry).values() for it in ast.walk(tree) if isinstance(it, ast.ClassDef)
    ]
    lines = [line for it in classes for line in it.body if isinstance(line, ast.Assign | ast.AnnAssign)]
    names = [it for line in lines for it in ast.walk(line) if isinstance(it, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def with_attributes(estimator: Any, attributes: tuple[tuple[str, str], ...]) -> Any:
    """A new instance, so that ``__init__`` sees the values too."""
    kind, values = type(estimator), {}
    for name, text in attributes:
        if not hasattr(kind, name):
            raise UserError(f"{kind.__name__} has no class attribute {name}")
        values[name] = _value(name, text, getattr(kind, name))
        setattr(kind, name, values[name])
    estimator = kind()
    if hidden := [name for name, value in values.items() if getattr(estimator, name) != value]:
        raise UserError(
            f"{kind.__name__}'s __init__ sets {hidden[0]} itself, so the class's value is not used"
        )
    return estimator


def _value(name: str, text: str, default: object) -> object:
    """A Python literal. A bare word is a string, unless the attribute is a number or a flag."""
    if not isinstance(default, str) and text.title() in ("True", "False", "None"):
        text = text.title()
    with suppress(SyntaxError, ValueError):
        value = ast.literal_eval(text)
        return text if isinstance(default, str) and not isinstance(value, str | None) else value
    if not isinstance(default, int | float):
        return text
    try:
        return float(text)  # such as inf
    except ValueError:
        raise UserError(f"{name} is {default!r} in its class, and {text} is no such value") from None
