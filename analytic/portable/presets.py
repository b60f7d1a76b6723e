"""The named engines."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sampling.portable.namespace import Namespace

from .constants import Constants
from .engine import COVARIANCE, Engine
from .learned import Learned, plain
from .settings import GUARDS, UNBOUNDED, Compression, Cuts, Settings

# Yoo's table of the memoryless law's multiple, fitted at width 1024 for h of second moment one.
_YOO_LAW = (17.99, 15.39, 13.45, 13.2, 11.94, 10.89, 8.8, 7.87, 7.47, 7.55, 7.31, 6.91, 8.21, 6.69, 6.87)

_TILTED = Settings(
    residual_rank=2,
    exact_residual=False,
    chain_ages=((0, math.inf),),
    tilted=True,
    tilt_limit=3.0,
    bent_links=True,
    trace=True,
    **GUARDS,
)
_DEFAULT = replace(
    _TILTED,
    star_ages=5,
    cuts=Cuts(
        kept=(2.7,), live=(1.7, 2.0, 2.25, 2.1), births=(2.7,), rows=(2.4, 2.45, 2.6, 2.95), pairs=(2.45,)
    ),
    compression=Compression(age=(4, 6, 6.4, 8), rank=0.25, reads_left=4),
)
_START = Constants(
    k4_isotropic=0.8,
    hub_mean=1.0,
    chain=1.0,
    k3_square=0.5,
    pair_cross=0.7,
    leg_columns=0.85,
    link_chain=0.5,
    link_square=0.8,
    link_cross=0.7,
    link_gain=0.25,
)
"""Where the fits start."""

UNFITTED = {
    "covariance": COVARIANCE,
    "k3-simple": Engine(
        Settings(
            sphere=False,
            fourth_order="arc",
            corrected_slopes=False,
            second_order_pairs=False,
            second_order_leg=False,
            residual_rank=None,
            star_ages=0,
            chain_ages=(),
        )
    ),
    "recipe": Engine(Settings()),
    "yoo": Engine(
        Settings(
            sphere=False,
            fourth_order="memoryless",
            residual_rank=4,
            exact_residual=False,
            chain_ages=(),
            cuts=Cuts(kept=(2.7,), live=(2.0,), births=UNBOUNDED, rows=(3.5,), pairs=(3.0,)),
            compression=Compression(age=(6,), rank=0.25, reads_left=4),
            **GUARDS,
        ),
        [Constants(hub=0.0, memoryless=1.024 * multiple) for multiple in _YOO_LAW],
    ),
    "accurate": Engine(
        replace(_TILTED, cuts=Cuts(kept=(4.0,), live=(3.0,), births=(3.5,), rows=(3.5,), pairs=(3.0,))),
        [_START],
    ),
    "default": Engine(_DEFAULT, [_START]),
}
UNFITTED["corrected"] = UNFITTED["default"]
"""What `mlptruth fit` starts from. A preset that has been fitted is the file of its name, beside this one."""


def _shipped(name: str) -> Learned:
    path = Path(__file__).with_name(f"{name}.json")
    return Learned.parse(path.read_bytes()) if path.exists() else Learned(name, UNFITTED[name], [], {})


_SHIPPED = {name: _shipped(name) for name in UNFITTED}
PRESETS = {name: learned.engine for name, learned in _SHIPPED.items()}


def load(name: str) -> Learned:
    """The preset, with the record of what it was fitted on."""
    if name not in _SHIPPED:
        raise ValueError(f"there is no preset {name!r}: use one of {', '.join(PRESETS)}")
    return _SHIPPED[name]


def fingerprint(name: str) -> str:
    """A digest of the preset, for work that can be done again if that changes."""
    return hashlib.sha256(json.dumps(plain(load(name).engine)).encode()).hexdigest()[:16]


def resolve(preset: str | Learned | Engine) -> Engine:
    if isinstance(preset, str):
        preset = load(preset)
    return preset.engine if isinstance(preset, Learned) else preset


def engine_for(xp: Namespace, preset: str | Learned | Engine, sizes: Sequence[int]) -> Engine:
    """The engine as it runs on `xp`, for a network with these sizes."""
    return resolve(preset).for_sizes(sizes).on(xp)
