"""A user's own engine as the base of a corrector, and a function with its corrector after it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

from analytic.frames import ORDERS
from analytic.portable.correction import READ
from analytic.tapping import SLICES, EngineFunction, Function, Place, Tap, Tapped, Taps
from analytic.weights_file import Location, read_correction
from sampling import Network, UserError
from sampling.portable.namespace import NumpyNamespace

MAX_FEATURES = 256
_ROUNDING = 1e-4
"""How far, relatively, another machine may move a function's signature."""


@dataclass(frozen=True)
class OwnBase:
    engine: Tapped
    digest: str
    features: tuple[str, ...]
    signature: list[float]

    @classmethod
    def of(cls, engine: Tapped, sizes: Sequence[int], digest: str | None = None) -> OwnBase:
        """Runs it once. A function has no files for a `digest`, so it is known by what it computes."""
        rng = np.random.default_rng(0)
        weights = [
            rng.standard_normal(shape, np.float32) * (2 / shape[0]) ** 0.5 for shape in pairwise(sizes)
        ]
        means, taps = engine.run(Network.from_weights(weights, name="a trial network"), Taps(sizes))
        features = tuple(sorted(taps.layers.keys() - ORDERS.keys()))
        if len(features) > MAX_FEATURES:
            raise UserError(f"{engine.name} taps {len(features)} features: keep to {MAX_FEATURES}")
        arrays = [*means, *(taps.values[place] for place in sorted(taps.values))]
        signature = [float(np.abs(np.nan_to_num(array)).mean()) for array in arrays]
        names = sorted((name, sorted(layers)) for name, layers in taps.layers.items())
        digest = digest or hashlib.sha256(repr((names, signature)).encode()).hexdigest()
        return cls(engine, digest, features, signature)

    @property
    def preset(self) -> str:
        return self.engine.name

    @property
    def title(self) -> str:
        """Without its place, for a file that is passed on."""
        return Path(self.engine.name).absolute().name

    def run(self, network: Network) -> tuple[np.ndarray, dict[Place, np.ndarray]]:
        """The means, and the tapped values that a corrector reads."""
        means, taps = self.engine.run(network, _reading(network))
        values = {place: it for place, it in taps.values.items() if place[0] in (*READ, *self.features)}
        for (name, layer), value in values.items():
            if not np.isfinite(value).all():
                raise UserError(f"the tap {name!r} holds NaN or infinity at layer {layer} of {network.name}")
        return means, values


def _reading(network: Network) -> Taps:
    slices = {(name, layer) for name in READ if name in SLICES for layer in range(network.depth)}
    return Taps(network.sizes, slices=slices)


def _untouched(layer: int, name: str, value: Any) -> Any:
    return value


def corrected(engine: EngineFunction, out: Location) -> EngineFunction:
    """The function `engine`, followed by the corrector that `cluster.train` made for it in `out`.

    The result is an engine again, whose `tap` is optional. An `engine` that has changed since is refused.

    >>> import analytic, cluster, sampling
    >>> networks = [sampling.Network.from_seed(seed, 16, 3) for seed in range(7)]
    >>> _ = cluster.bake("truth.zarr", networks[:6], samples=1e3)
    >>> def engine(weights, tap):
    ...     return analytic.propagate(weights, "covariance").means
    >>> _ = cluster.train("truth.zarr", "mine", analytic.Recipe(epochs=2), engine=engine, ensemble=1)
    >>> corrected(engine, "mine")(networks[6].weights).shape
    (3, 16)
    """
    correction, xp = read_correction(out), NumpyNamespace(np, scipy.special)
    now, then = OwnBase.of(Function.of(engine), correction.sizes), correction.provenance["signature"]
    alike = list(now.features) == correction.features and len(now.signature) == len(then)
    if not (alike and np.allclose(now.signature, then, _ROUNDING, 0)):
        raise UserError(
            f"{now.preset} has changed since {out} was trained for it: train again, and seed any sampling"
        )

    def run(weights: Sequence[np.ndarray], tap: Tap = _untouched) -> np.ndarray:
        network = Network.from_weights(weights, name="this network")

        def tapped(copies: list[np.ndarray], record: Tap) -> Any:
            return engine(copies, lambda layer, name, value: record(layer, name, tap(layer, name, value)))

        means, taps = Function(now.preset, tapped).run(network, _reading(network))
        return np.asarray(correction(xp, network.weights, means, taps.values), np.float64)

    run.__name__ = f"{now.preset}, corrected"
    return run
