"""What to sample and how. With a network's digest, a spec fixes every random stream of a bake."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from sampling.designs import DESIGNS
from sampling.errors import UserError

FORMAT = 2
"""Raise it when the layout of blocks or the meaning of sums change, and migrate the stored totals."""

PRECISIONS = ("mixed", "float32")
STATS = ("means", "cumulants", "pairs")
STREAMS = ("pilot", "trial", "round", "radii", "rounding")


@dataclass(frozen=True)
class Spec:
    """The settings of one reference. Two specs that differ in anything are statistically independent.

    `design` places the input points. `precision` is ``mixed`` (quantised copies where they pay) or
    ``float32``. `stats` is ``means``, ``cumulants`` or ``pairs``, which adds slices at `pair_layers`.
    `replicate` numbers an independent repeat.

    >>> Spec(stats="means", replicate=1).key
    'kerdock-mixed-means-r1'
    """

    design: str = "kerdock"
    precision: str = "mixed"
    stats: str = "cumulants"
    pair_layers: tuple[int, ...] = ()
    replicate: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "pair_layers", _layers(self.pair_layers))
        _check_choice("design", self.design, DESIGNS)
        _check_choice("precision", self.precision, PRECISIONS)
        _check_choice("stats", self.stats, STATS)
        if self.pair_layers and self.stats != "pairs":
            raise UserError("--layers picks the layers that get pair slices: add --stats pairs")
        if not _is_whole(self.replicate) or not 0 <= self.replicate < 10**9:
            raise UserError(f"replicate {self.replicate!r} is out of range: use a whole number from 0")
        object.__setattr__(self, "replicate", int(self.replicate))

    @property
    def key(self) -> str:
        """A readable name that no other spec has."""
        pairs = "-" + hashlib.sha256(repr(self.pair_layers).encode()).hexdigest()[:8]
        return (
            f"{self.design}-{self.precision}-{self.stats}{pairs * bool(self.pair_layers)}-r{self.replicate}"
        )

    def for_depth(self, depth: int) -> Spec:
        """This spec with its pair layers checked; they default to the last layer."""
        if self.stats != "pairs":
            return self
        layers = self.pair_layers or (depth - 1,)
        if layers[0] < 0 or layers[-1] >= depth:
            wrong = layers[0] if layers[0] < 0 else layers[-1]
            raise UserError(f"layer {wrong} does not exist: a network of depth {depth} has 0 to {depth - 1}")
        return Spec(self.design, self.precision, self.stats, layers, self.replicate)

    def stream(self, weights_sha256: str, purpose: str, index: int = 0) -> np.random.Generator:
        """A generator that no other (weights, spec, purpose, index) shares, nor any seed of WhestBench's."""
        text = f"mlptruth reference 1 {weights_sha256} {self.key}"
        entropy = int.from_bytes(hashlib.sha256(text.encode()).digest())
        key = (STREAMS.index(purpose), *divmod(index, 2**32))
        return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=key))


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _layers(given: Iterable[int] | int) -> tuple[int, ...]:
    layers = list(given) if isinstance(given, Iterable) else [given]
    if not all(map(_is_whole, layers)):
        raise UserError(f"layers={given!r} is not a list of layers: give whole numbers, as in range(8, 16)")
    return tuple(sorted(set(map(int, layers))))


def _check_choice(what: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise UserError(f"unknown {what} {value!r}: use one of {', '.join(choices)}")
