"""The file of a fit or a corrector: the whole engine that it makes, so that no later preset changes it.

It is JSON, since a submission can read nothing else without numpy. A part that is absent has its default.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from .constants import Constants, FittedConstants
from .corrector import Cell, Corrector, Scaling
from .engine import Engine
from .head import Head
from .settings import Compression, Cuts, Settings

FORMAT = "mlptruth learned engine"
VERSION = 2


@dataclass(frozen=True)
class Learned:
    """What `mlptruth fit` or `mlptruth train` wrote."""

    preset: str
    """The name of the preset that it was made from."""
    engine: Engine
    """Its arrays are nested lists."""
    seen: Sequence[str]
    """The networks on which any part of the engine was trained or selected."""
    provenance: Mapping[str, Any]

    def text(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **plain(self)}, allow_nan=False) + "\n"

    @classmethod
    def parse(cls, text: str | bytes) -> Learned:
        return cls.of(json.loads(text))

    @classmethod
    def of(cls, document: Any) -> Learned:
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it is not a file from mlptruth fit or train")
        if (version := document.get("version")) != VERSION:
            raise ValueError(f"its format version is {version!r}, and this mlptruth reads up to {VERSION}")
        return cls(document["preset"], _engine(document["engine"]), document["seen"], document["provenance"])


def plain(part: Any) -> Any:
    """As JSON holds it, which has no infinity."""
    if is_dataclass(part):
        parts = {field.name: plain(getattr(part, field.name)) for field in fields(part)}
        return {name: value for name, value in parts.items() if (name, value) != ("form", "")}
    if isinstance(part, tuple) or (isinstance(part, list) and part and is_dataclass(part[0])):
        return [plain(item) for item in part]
    return "inf" if part == math.inf else part


def _engine(tree: Mapping[str, Any]) -> Engine:
    settings, constants = _hashable(tree["settings"]), tree["constants"]
    for name, kind in (("cuts", Cuts), ("compression", Compression)):
        settings[name] = settings[name] and kind(**settings[name])
    head, corrector, elsewhere = (tree.get(name) for name in ("head", "corrector", "elsewhere"))
    return Engine(
        Settings(**settings),
        FittedConstants(Constants(**constants["start"]), constants["changes"])
        if isinstance(constants, dict)
        else tuple(Constants(**layer) for layer in constants),
        None if head is None else Head(**head),
        None if corrector is None else corrector_of(corrector),
        tree.get("sizes"),
        None if elsewhere is None else _engine(elsewhere),
        tree.get("form", ""),
    )


def corrector_of(tables: Mapping[str, Any]) -> Corrector:
    return Corrector(Scaling(**tables["scaling"]), Cell(**tables["cell"]))


def _hashable(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _hashable(value) for name, value in part.items()}
    if isinstance(part, list):
        return tuple(map(_hashable, part))
    return math.inf if part == "inf" else part
