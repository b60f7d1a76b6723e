"""Ways to disturb the engine just before it rectifies. The sources that it stores always stay exact."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from analytic.experiments.branching import Alteration
from analytic.experiments.channels import SLICES
from analytic.frames import to_frame
from analytic.portable.readouts import Legs, Readout
from analytic.portable.state import Pre
from analytic.tapping import Changes, Place
from sampling.portable.namespace import Array

FROM_SOURCES = ("k3", "k21")
SYMMETRIC = ("cov", "k22")


@lru_cache(1)
def _slice_draws(seed: int, channel: str, width: int) -> dict[int, np.ndarray]:
    """By layer, for the next run, since drawing them takes a third as long as propagating a covariance."""
    return {}


@dataclass(frozen=True)
class Noise(Alteration):
    """Independent N(0, sigma^2) on every entry, in the network's units.

    k3 and k21 are sums over sources, and each source of at least `age` brings its own noise. The draws
    depend only on `seed`, the layer and the channel, so runs with other sigmas and windows share them.
    """

    channels: Collection[str]
    sigma: float
    layers: Collection[int]
    age: int
    seed: int

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        if pre.frame.layer not in self.layers:
            return pre
        noisy = {name: self._noisy(name, pre, getattr(pre, name)) for name in self.channels if name != "mean"}
        return replace(pre, **noisy)

    def mean(self, pre: Pre, mean: Array) -> Array:
        return (
            self._noisy("mean", pre, mean)
            if "mean" in self.channels and pre.frame.layer in self.layers
            else mean
        )

    def changes(self, tapped: Iterable[Place]) -> Changes:
        places = (it for it in tapped if it[0] in self.channels and it[1] in self.layers)
        return {place: partial(self._at_tap, *place) for place in places}

    def _at_tap(self, channel: str, layer: int, own: np.ndarray) -> np.ndarray:
        """A user's engine has no sources, so every channel gets one draw."""
        kept = _slice_draws(self.seed, channel, len(own)) if channel in SLICES else {}
        if layer not in kept:
            kept[layer] = self._draws(channel, layer, len(own))
        noisy = own + kept[layer] * self.sigma
        return np.maximum(noisy, 0) if channel == "variance" else noisy

    def _draws(self, channel: str, layer: int, width: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, layer, *channel.encode()])
        draws = rng.standard_normal((width, width) if channel in SLICES else width, dtype=np.float32)
        if channel in SYMMETRIC:
            draws = (draws + draws.T) * 0.5**0.5
        if channel in SLICES:
            np.fill_diagonal(draws, 0)
        return draws

    def _noisy(self, channel: str, pre: Pre, own: Array) -> Array:
        layer = pre.frame.layer
        draws = self._draws(channel, layer, len(pre.mean))
        copies = max(layer - self.age + 1, 0) if channel in FROM_SOURCES else 1
        noise = to_frame(pre.frame, channel, draws) * (self.sigma * copies**0.5)
        noisy = (noise if own is None else own + noise).astype(pre.mean.dtype)
        return np.maximum(noisy, 0) if channel == "variance" else noisy


@dataclass(frozen=True)
class Truncation(Alteration):
    """Sources of at least `age` are read through the top `rank` left singular vectors of their propagator."""

    rank: int
    layers: Collection[int]
    age: int

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        if pre.frame.layer in self.layers:
            for source in legs():
                if source.age >= self.age and self.rank < len(source.t):
                    pre = _exchange(pre, source.readout(), self._projected(source))
        return pre

    def _projected(self, source: Legs) -> Readout:
        basis = np.linalg.eigh(source.t @ source.t.T).eigenvectors[:, -self.rank :]
        return source.readout(
            *(None if leg is None else basis @ (basis.T @ leg) for leg in (source.t, source.q, source.tx))
        )


class Closure(Alteration):
    """Sources older than `age` are known only by their summed (2,1) slice u, whose diagonal is their k3.

    It moves on as if the rest of their tensor were zero, with W2 and W3 the elementwise powers of W:

        u' = W2^T u W,        diag u' = 3 diag(W2^T u W) - 2 W3^T diag u

    An instance serves one run, which it must see from layer `age` on. The source of that age must not yet be
    compressed together with older ones.
    """

    def __init__(self, age: int) -> None:
        self.age = age
        self.slice: Array = None

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        if pre.frame.layer < self.age:
            return pre
        sources = legs()
        joining = sources[self.age - 1].readout().k21
        if self.slice is None:
            self.slice = joining
            return pre
        moved = self._moved(sources[0])
        self.slice = moved + joining
        old = [source.readout() for source in sources[self.age :]]
        return _exchange(
            pre,
            Readout(sum(it.k3 for it in old), sum(it.k21 for it in old)),
            Readout(moved.diagonal(), moved),
        )

    def _moved(self, newest: Legs) -> Array:
        carrier = newest.t * newest.source.gain
        u = self.slice[: carrier.shape[1], : carrier.shape[1]]
        square = carrier * carrier
        moved = square @ u @ carrier.T
        np.fill_diagonal(moved, 3 * moved.diagonal() - 2 * (square * carrier) @ u.diagonal())
        return moved


def _exchange(pre: Pre, old: Readout, new: Readout) -> Pre:
    """Put `new` in the place of `old`, in the entries that the engine reads from its sources."""
    layout, k3, k21 = pre.frame.layout, pre.k3.copy(), pre.k21.copy()
    block = (layout.pairs, slice(layout.live))
    k3[layout.rows] += new.k3[layout.rows] - old.k3[layout.rows]
    k21[block] += new.k21[block] - old.k21[block]
    np.fill_diagonal(k21, 0)
    return replace(pre, k3=k3, k21=k21)
