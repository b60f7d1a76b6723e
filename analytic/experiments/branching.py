"""One plain run of the engine and many altered ones, which share its layers until they first differ."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.special

from analytic.experiments.channels import Anatomy
from analytic.frames import to_network
from analytic.portable.engine import Engine, Hooks, Layer, run
from analytic.tapping import Changes, Place, Subject, Tapped, Taps
from analytic.weights_file import engine_of, engine_on
from sampling import Network, UserError
from sampling.portable.namespace import Namespace, NumpyNamespace
from truth.neuron_states import PILOT_POINTS, saturation

DAMPED = (
    "In some runs the higher cumulants stopped being small, and the preset gave way to covariance "
    "propagation, which no injection or disturbance reaches. Wider or shallower networks avoid that."
)


class Alteration(Hooks):
    """It reaches a preset as hooks, and a user's engine through its taps."""

    def changes(self, tapped: Iterable[Place]) -> Changes:
        """For those of the `tapped` places that it alters."""
        raise NotImplementedError


class Onlooker(Hooks):
    """The same, for what only reads. `slices` are those that it wants from a user's engine."""

    slices: Collection[Place] = ()

    def read(self, values: Mapping[Place, np.ndarray], saturations: Callable[[int], np.ndarray]) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Branch:
    first_layer: int
    """The hooks change nothing before this layer."""
    hooks: Alteration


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
    saturation: np.ndarray
    """Of the trunk's last layer."""

    @property
    def damped(self) -> bool:
        return any(run.trust.min() < 1 for run in (self.trunk, *self.branches))


def name_of(given: object, subject: Subject) -> str:
    if isinstance(subject, Tapped):
        return subject.name
    return "a custom engine" if isinstance(given, Engine) else str(given)


def anatomy_of(subject: Subject, sizes: Sequence[int], network: Callable[[], Network]) -> Anatomy:
    """A user's engine shows it only by running on a `network`."""
    return subject.tapping(network()) if isinstance(subject, Tapped) else engine_of(subject, sizes).settings


def working_bytes(sizes: Sequence[int]) -> int:
    """A generous peak for `grow`: two runs at once, each with a dozen matrices for every source."""
    return 2**28 + 2 * 12 * len(sizes) * 4 * max(sizes) ** 2


def grow(
    network: Network,
    subject: Subject,
    branches: Sequence[Branch],
    observer: Onlooker | None = None,
    precision: str = "float32",
) -> Tree:
    """Run the engine unaltered, with `observer` looking on, and each branch from where it leaves that run."""
    if isinstance(subject, Tapped):
        return _grow_tapped(network, subject, branches, observer)
    xp, engine = NumpyNamespace(np, scipy.special, precision), engine_on(subject, network.model())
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
    return Tree(trunk, [grown[index] for index in range(len(branches))], saturation(mean, variance))


def _grow_tapped(
    network: Network, engine: Tapped, branches: Sequence[Branch], observer: Onlooker | None
) -> Tree:
    """A user's engine cannot start in the middle, so each branch is a whole run."""
    means, taps = engine.plain(network, observer.slices if observer else ())
    tapped = [(name, layer) for name, layers in taps.layers.items() for layer in layers]

    @cache
    def sampled() -> list[np.ndarray]:
        points = np.random.default_rng(0).standard_normal((PILOT_POINTS, network.sizes[0]), dtype=np.float32)
        return [saturation(z.mean(axis=0), z.var(axis=0)) for z, _ in network.forward(points)]

    def saturations(layer: int) -> np.ndarray:
        if ("variance", layer) not in taps.values:
            return sampled()[layer]
        before = means[layer - 1, : network.sizes[layer]] if layer else np.zeros(network.sizes[0])
        return saturation(before.astype(np.float32) @ network.weights[layer], taps.values["variance", layer])

    if observer:
        observer.read(taps.values, saturations)
    runs = [engine.run(network, Taps(network.sizes, it.hooks.changes(tapped)))[0] for it in branches]
    trunk, *grown = (Trace(it, np.ones(network.depth)) for it in (means, *runs))
    return Tree(trunk, grown, saturations(network.depth - 1))


def _fill(xp: Namespace, found: Trace, layers: Iterable[Layer], cause: str, way_out: str) -> None:
    for layer in layers:
        frame = layer.pre.frame
        row = layer.means(xp).astype(np.float64) * frame.scale
        if not np.isfinite(row).all():
            raise UserError(f"{cause} at layer {frame.layer}: {way_out}")
        found.means[frame.layer, : len(row)], found.trust[frame.layer] = row, layer.trust
