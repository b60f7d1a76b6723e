"""Fitted constants and heads: their JSON file, and how they carry to other shapes."""

from __future__ import annotations

import hashlib
import json
import math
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

_DEEPEST = 16
"""Later layers have the constants of the last of these."""
_FADING = 0.7
"""Much of a fit makes up for terms that fall with the width. Of one at width 256, 0.38 was best at 1024."""

Changes = Mapping[str, Sequence[Any]]
"""For each constant, its change at each layer."""


def depth_basis(layer: int) -> tuple[float, float, float]:
    """Whatever is fitted is a quadratic in the layer, so that few networks settle it."""
    x = 2 * min(layer, _DEEPEST - 1) / (_DEEPEST - 1) - 1
    return 1.0, x, x * x - 1 / 3


def changed(start: Constants, changes: Changes) -> list[Constants]:
    return [
        replace(start, **{name: getattr(start, name) + values[layer] for name, values in changes.items()})
        for layer in range(_DEEPEST)
    ]


def at_width(tables: Mapping[str, Changes], width: int) -> Changes:
    """Between fitted widths the changes are linear in log width. Past the widest they fade."""
    widths = sorted(map(int, tables))
    below = max([fitted for fitted in widths if fitted <= width], default=widths[0])
    above = min([fitted for fitted in widths if fitted >= width], default=widths[-1])
    share = 0.0 if above == below else math.log(width / below) / math.log(above / below)
    scale, narrow, wide = min(1.0, above / width) ** _FADING, tables[str(below)], tables[str(above)]
    return {
        name: [
            scale * (low + (high - low) * share) for low, high in zip(narrow[name], wide[name], strict=True)
        ]
        for name in narrow
    }


def digest(engine: Engine) -> str:
    """Of all that a fit depends on: the engine's settings and starting constants, and the head's ends."""
    return hashlib.sha256(repr((engine.settings, engine.constants, TAPS, SHIFTS)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Fitted:
    """Its arrays are nested lists."""

    preset: str
    engine: str
    """The digest of the engine that it was fitted on."""
    changes: Mapping[str, Changes]
    """For each width that was fitted."""
    head: Mapping[str, Any] | None
    sizes: Sequence[int]
    """Of the networks that the head was fitted on."""
    provenance: Mapping[str, Any]

    @property
    def seen(self) -> list[str]:
        """The networks of every stage of this fit, and of the fits that it went on from."""
        names, records = [], [self.provenance]
        while records:
            record = records.pop()
            names += record.get("networks", [])
            records += [part for part in record.values() if isinstance(part, Mapping)]
        return names

    def covers(self, sizes: Sequence[int]) -> bool:
        """Constants carry to any shape; a head is used only where it was validated."""
        return self.head is None or list(sizes) == list(self.sizes)

    def apply(self, xp: Namespace, engine: Engine, sizes: Sequence[int]) -> Engine:
        if digest(engine) != self.engine:
            raise ValueError(f"it was fitted for other settings of the preset {self.preset}")
        head = self.head and Head(**{name: xp.array(values) for name, values in self.head.items()})
        return replace(
            engine,
            constants=changed(engine.constants[0], at_width(self.changes, min(sizes[1:]))),
            head=head or None,
        )

    def text(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, allow_nan=False) + "\n"

    @classmethod
    def parse(cls, text: str | bytes) -> Fitted:
        document = json.loads(text)
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise ValueError("it is not a file from mlptruth fit")
        if (version := document.pop("version", None)) != VERSION:
            raise ValueError(f"its format version is {version!r}, and this mlptruth reads {VERSION}")
        return cls(**document)
