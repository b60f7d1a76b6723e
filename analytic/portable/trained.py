"""The corrector's weights file: JSON, since a submission can read nothing else without numpy."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sampling.portable.namespace import Namespace

from .corrector import Cell, Corrector, Scaling
from .features import INPUTS

FORMAT = "mlptruth corrector"
VERSION = 1


@dataclass(frozen=True)
class Trained:
    """A corrector with all that it depends on. Its arrays are nested lists."""

    preset: str
    engine: str
    """The preset's fingerprint when this was trained."""
    sizes: Sequence[int]
    """Of the networks that it was trained and validated on. It corrects no others."""
    scaling: Mapping[str, Any]
    cell: Mapping[str, Any]
    seen: Sequence[str]
    """The networks that it was trained or selected on."""
    provenance: Mapping[str, Any]

    def check(self, fingerprint: str) -> None:
        if fingerprint != self.engine:
            raise ValueError(f"it was trained for other settings of the preset {self.preset}")

    def corrector(self, xp: Namespace, sizes: Sequence[int]) -> Corrector | None:
        if list(sizes) != list(self.sizes):
            return None
        tables = {name: xp.array(self.scaling[name]) for name in ("center", "inverse_spread")}
        cell = Cell(**{name: xp.array(values) for name, values in self.cell.items()})
        return Corrector(Scaling(**{**self.scaling, **tables}), cell)

    def text(self) -> str:
        document = {"format": FORMAT, "version": VERSION, "inputs": INPUTS, **asdict(self)}
        return json.dumps(document, allow_nan=False) + "\n"

    @classmethod
    def parse(cls, text: str | bytes) -> Trained:
        document = json.loads(text)
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise ValueError("it is not a corrector's weights file")
        if (version := document.pop("version", None)) != VERSION:
            raise ValueError(f"its format version is {version!r}, and this mlptruth reads {VERSION}")
        if document.pop("inputs", None) != list(INPUTS):
            raise ValueError("it was made for an engine with other taps")
        return cls(**document)
