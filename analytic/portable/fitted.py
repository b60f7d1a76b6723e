"""Fitted constants and heads: their JSON file, and how they carry to other shapes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sampling.portable.namespace import Namespace

from .engine import Engine
from .head import SHIFTS, Head
from .settings import Constants
from .taps import TAPS

FORMAT = "mlptruth engine fit"
VERSION = 1

LEADING = (
    "k22_isotropic",
    "k3_sources",
    "k21_sources",
    "k3_trace",
    "k21_trace",
    "trace_birth",
    "gain",
    "d",
    "y",
    "f",
)
"""Constants on terms that are exact in the wide limit: what a fit adds to them falls as 1 / width."""
_NARROWEST = 256
_DEEPEST = 16
"""Changes grow no further for narrower networks, or later layers."""


def depth_basis(layer: int) -> tuple[float, float, float]:
    """Whatever is fitted is a quadratic in the layer, so that few networks settle it."""
    x = 2 * min(layer, _DEEPEST - 1) / (_DEEPEST - 1) - 1
    return 1.0, x, x * x - 1 / 3


def changed(start: Constants, changes: Mapping[str, Sequence[Any]], width: int) -> list[Constants]:
    """Each layer's constants, given each one's change at that layer."""
    share = min(1.0, _NARROWEST / width)
    return [
        replace(
            start,
            **{
                name: getattr(start, name) + values[layer] * (share if name in LEADING else 1.0)
                for name, values in changes.items()
            },
        )
        for layer in range(_DEEPEST)
    ]


def digest(engine: Engine) -> str:
    """Of all that a fit depends on: the engine's settings and starting constants, and the head's ends."""
    return hashlib.sha256(repr((engine.settings, engine.constants, TAPS, SHIFTS)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Fitted:
    """Its arrays are nested lists."""

    preset: str
    engine: str
    """The digest of the engine that it was fitted on."""
    changes: Mapping[str, Sequence[float]]
    """For each constant, its change at each layer."""
    head: Mapping[str, Any] | None
    widths: Sequence[int]
    """The narrowest and the widest networks on which the head was validated, at a depth of `depth`."""
    depth: int
    provenance: Mapping[str, Any]

    def covers(self, sizes: Sequence[int]) -> bool:
        """Constants carry to any shape; a head is used only where it was validated."""
        validated = len(set(sizes)) == 1 and self.widths[0] <= sizes[0] <= self.widths[1]
        return self.head is None or (validated and len(sizes) - 1 == self.depth)

    def apply(self, xp: Namespace, engine: Engine, sizes: Sequence[int]) -> Engine:
        if digest(engine) != self.engine:
            raise ValueError(f"it was fitted for other settings of the preset {self.preset}")
        head = self.head and Head(**{name: xp.array(values) for name, values in self.head.items()})
        return replace(
            engine, constants=changed(engine.constants[0], self.changes, min(sizes[1:])), head=head or None
        )

    def text(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, allow_nan=False) + "\n"

    @classmethod
    def parse(cls, text: str | bytes) -> Fitted:
        document = json.loads(text)
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise ValueError("it is not a file from mlptruth fit")
        if (version := document.pop("version", None)) != VERSION:
            raise ValueError(f"its format version is {version}, and this mlptruth reads {VERSION}")
        return cls(**document)
