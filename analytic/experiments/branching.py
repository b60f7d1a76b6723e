"""One plain run of the engine and many altered ones, which share its layers until they first differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import scipy.special

from analytic.frames import to_network
from analytic.portable.engine import Engine, Hooks, Layer, run
from analytic.weights_file import Preset
from sampling import Network, UserError
from sampling.portable.namespace import Namespace, NumpyNamespace

DAMPED = (
    "In some runs the higher cumulants stopped being small, and the preset gave way to covariance "
    "propagation, which no injection or disturbance reaches. Wider or shallower networks avoid that."
)


@dataclass(frozen=True)
class Branch:
    first_layer: int
    """The hooks change nothing before this layer."""
    hooks: Hooks


@dataclass(frozen=True)
class Trace:
    means: np.ndarray
    """(depth, width), with NaN past the end of a narrower layer."""
    trust: np.ndarray
    """As in `Propagation`."""


@dataclass(frozen=True)
class Tree:
    trunk: Trace
    branches: list[Trace]
    final_mean: np.ndarray
    final_variance: np.ndarray
    """Of the trunk's last pre-activations."""

    @property
    def damped(self) -> bool:
        return any(run.trust.min() < 1 for run in (self.trunk, *self.branches))


def name_of(preset: Preset) -> str:
    return "a custom engine" if isinstance(preset, Engine) else str(preset)


def working_bytes(sizes: Sequence[int]) -> int:
    """A generous peak for `grow`: two runs at once, each with a dozen matrices for every source."""
    return 2**28 + 2 * 12 * len(sizes) * 4 * max(sizes) ** 2


def grow(
    network: Network,
    engine: Engine,
    branches: Sequence[Branch],
    observer: Hooks | None = None,
    precision: str = "float32",
) -> Tree:
    """Run the engine unaltered, with `observer` looking on, and each branch from where it leaves that run."""
    xp = NumpyNamespace(np, scipy.special, precision)
    weights, engine = network.model(xp.array), engine.on(xp)
    trunk = Trace(np.full((network.depth, network.width), np.nan), np.ones(network.depth))
    grown: dict[int, Trace] = {}
    with np.errstate(all="ignore"):
        for layer in run(xp, weights, engine, hooks=observer or Hooks()):
            _fill(xp, trunk, [layer], f"this preset diverges on {network.name}", "use the preset default")
            for index, branch in enumerate(branches):
                if branch.first_layer == layer.pre.frame.layer:
                    grown[index] = deepcopy(trunk)
                    # A corrector remembers the earlier layers, so it must see them again.
                    start = None if engine.corrector else layer.start
                    rest = run(xp, weights, engine, hooks=branch.hooks, start=start)
                    cause = f"the altered run diverges on {network.name}"
                    _fill(xp, grown[index], rest, cause, "use less noise, or the preset default")
    pre, width = layer.pre, network.sizes[-1]
    mean, variance = (to_network(pre.frame, name, getattr(pre, name), width) for name in ("mean", "variance"))
    return Tree(trunk, [grown[index] for index in range(len(branches))], mean, variance)


def _fill(xp: Namespace, found: Trace, layers: Iterable[Layer], cause: str, way_out: str) -> None:
    for layer in layers:
        frame = layer.pre.frame
        row = layer.means(xp).astype(np.float64) * frame.scale
        if not np.isfinite(row).all():
            raise UserError(f"{cause} at layer {frame.layer}: {way_out}")
        found.means[frame.layer, : len(row)], found.trust[frame.layer] = row, layer.trust
