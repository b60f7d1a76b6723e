"""The named settings of the engine, and the entry point that a submission calls."""

from __future__ import annotations

import functools
import gc
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sampling.portable.namespace import Array, Namespace

from .engine import COVARIANCE, Engine, run
from .fitted import FORMAT, Fitted
from .settings import UNBOUNDED, Compression, Constants, Cuts, Settings
from .trained import Trained

# Yoo's table of the memoryless law's multiple, fitted at width 1024 for h of second moment one.
_YOO_LAW = (17.99, 15.39, 13.45, 13.2, 11.94, 10.89, 8.8, 7.87, 7.47, 7.55, 7.31, 6.91, 8.21, 6.69, 6.87)

_TILTED = Settings(
    residual_rank=2, exact_residual=False, chain_ages=((0, math.inf),), tilted=True, trace=True, guarded=True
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
"""Where the fits start. The files beside this module, named for their presets, hold what they added."""

PRESETS = {
    "covariance": COVARIANCE,
    "k3-simple": Engine(
        Settings(
            sphere=False,
            fourth_order="arc",
            higher_terms=False,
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
            guarded=True,
        ),
        [Constants(hub=0.0, memoryless=1.024 * multiple) for multiple in _YOO_LAW],
    ),
    "accurate": Engine(
        replace(_TILTED, cuts=Cuts(kept=(4.0,), live=(3.0,), births=(3.5,), rows=(3.5,), pairs=(3.0,))),
        [_START],
    ),
    "default": Engine(_DEFAULT, [_START]),
}
PRESETS["corrected"] = PRESETS["default"]  # its file adds a head, for one shape

Learned = Trained | Fitted


def parse(text: str | bytes) -> Learned:
    """A file from `mlptruth train` or `mlptruth fit`."""
    return Fitted.parse(text) if json.loads(text).get("format") == FORMAT else Trained.parse(text)


def path_of(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.json")


@functools.cache
def load(name: str) -> Fitted | None:
    """Read the preset's fitted values once."""
    if name not in PRESETS:
        raise ValueError(f"there is no preset {name!r}: use one of {', '.join(PRESETS)}")
    path = path_of(name)
    return Fitted.parse(path.read_bytes()) if path.exists() else None


@functools.cache
def fingerprint(name: str) -> str:
    """A digest of all that the preset fixes, which a corrector's weights must match."""
    fitted = load(name)
    fixed = (fitted, fitted and load(fitted.preset), PRESETS[name])
    return hashlib.sha256(repr(fixed).encode()).hexdigest()[:16]


def engine_for(xp: Namespace, name: str | Learned, sizes: Sequence[int]) -> Engine:
    """The preset's engine for a network with these sizes: the input's dimension, then each layer's width."""
    if isinstance(name, Trained):
        name.check(fingerprint(name.preset))
        return replace(engine_for(xp, name.preset, sizes), corrector=name.corrector(xp, sizes))
    fitted = load(name) if isinstance(name, str) else name
    if fitted is None:
        return PRESETS[str(name)]
    if not fitted.covers(sizes):
        return PRESETS[fitted.preset] if name == fitted.preset else engine_for(xp, fitted.preset, sizes)
    return fitted.apply(xp, PRESETS[fitted.preset], sizes)


def sizes_of(weights: Sequence[Array]) -> list[int]:
    return [weights[0].shape[0], *(matrix.shape[1] for matrix in weights)]


def estimate(xp: Namespace, weights: Sequence[Array], name: str | Learned = "default") -> Array:
    """Every layer's means, (depth, width), from (in, out) matrices of one width."""
    layers = run(xp, weights, engine_for(xp, name, sizes_of(weights)))
    with _uncollected():
        return xp.stack([layer.means(xp) * layer.pre.frame.scale for layer in layers])


@contextmanager
def _uncollected() -> Iterator[None]:
    """The collector walks flopscope's record of every call, and that counts as time outside flopscope."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # the pair moves the records to the oldest generation, unwalked
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
