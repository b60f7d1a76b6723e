"""An engine, and its loop over layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any

from sampling.portable.model import Model
from sampling.portable.namespace import Array, Namespace
from sampling.portable.strassen import Products

from .constants import Constants, FittedConstants
from .corrector import Corrector
from .head import Advice, Head
from .layer import Attachments, Layer, State, advance
from .layer import Hooks as Hooks
from .linear import tilt as tilt
from .scope import adapted
from .settings import GUARDS, Settings
from .state import Carried, Fourth, Step

_CALL_PRICE = 1.5e7
"""What one more call must save, in FLOPs, in a billed run that no `Predictor` has planned."""
_LARGE = 512
"""From this width, a gradient through all the layers at once would take many gigabytes."""


@dataclass(frozen=True)
class Engine:
    """Everything that decides the result: `settings`, `constants`, and any learned `head` or `corrector`.

    >>> import analytic
    >>> analytic.propagate([[[1.0]]], Engine(Settings(sphere=False))).means.round(3)
    array([[0.399]])
    """

    settings: Settings
    constants: Sequence[Constants] = (Constants(),)
    """For each layer. Layers past the end use the last entry."""
    head: Head | None = None
    corrector: Corrector | None = None
    """Reads the finished layers, with their taps, and changes only their means."""
    sizes: Sequence[int] | None = None
    """Those of the networks that a head or a corrector learned from."""
    elsewhere: Engine | None = None
    """What was learned acts only on its `sizes`. On all others, what this engine learned takes its place."""
    form: str = ""
    """The `Model.form` of the networks that it learned from. It acts on no other."""

    def for_model(self, model: Model) -> Engine:
        """What runs on this network."""
        engine = self.for_sizes(sizes_of(model), model.form)
        return replace(engine, settings=adapted(engine.settings, model)) if model.form else engine

    def for_sizes(self, sizes: Sequence[int], form: str = "") -> Engine:
        """What runs on a network with these sizes: the input's dimension, then each layer's width."""
        if self.elsewhere is not None and (list(sizes), form) != (list(self.sizes or ()), self.form):
            table = (self.elsewhere if isinstance(self.constants, FittedConstants) else self).constants
            return replace(self.elsewhere, settings=self.settings, constants=table).for_sizes(sizes, form)
        constants = self.constants
        if isinstance(constants, FittedConstants):
            constants = constants.at_width(min(sizes[1:]))
        return replace(self, constants=constants, sizes=None, elsewhere=None, form="")

    def on(self, xp: Namespace) -> Engine:
        """With what was learned as arrays of `xp`, where it is still the nested lists of a file."""
        return replace(self, head=_as_arrays(xp, self.head), corrector=_as_arrays(xp, self.corrector))


def _as_arrays(xp: Namespace, part: Any) -> Any:
    if hasattr(type(part), "__dataclass_fields__"):
        return replace(part, **{one.name: _as_arrays(xp, getattr(part, one.name)) for one in fields(part)})
    return xp.array(part) if isinstance(part, list) else part


COVARIANCE = Engine(Settings(third_order=False, sphere=False, corrected_slopes=False, **GUARDS))


def sizes_of(weights: Sequence[Array]) -> list[int]:
    return [weights[0].shape[0], *(matrix.shape[1] for matrix in weights)]


def run(
    xp: Namespace,
    weights: Sequence[Array],
    engine: Engine,
    *,
    hooks: Hooks | None = None,
    taps: bool = False,
    multiply: Products | None = None,
    start: State | None = None,
) -> Iterator[Layer]:
    """Yield each layer in turn, from the first or from an earlier run's `start`."""
    weights = Model.of(weights)
    engine = engine.for_model(weights).on(xp)
    multiply = multiply or Products(xp, 5 if xp.billed else 0, _CALL_PRICE)
    attached = Attachments(taps or engine.corrector is not None, engine.head, hooks)
    start = start or _first_state(xp, engine.settings, len(weights[0]))
    layers = _damped(xp, weights, engine, attached, multiply, start)
    return layers if engine.corrector is None else engine.corrector(xp, layers)


def _expansion(
    xp: Namespace,
    weights: Model,
    engine: Engine,
    attached: Attachments,
    multiply: Products,
    state: State | None,
) -> Iterator[Layer]:
    """The engine proper. It stops where nothing of it can be trusted."""
    depth, watched = len(weights), attached != Attachments()
    radial = mean_radius(len(weights[0])) if engine.settings.sphere else 1.0
    while state is not None and state.trust > 0:
        constants = engine.constants[min(state.layer, len(engine.constants) - 1)]
        neurons = weights.biases[state.layer], weights.activations[state.layer]
        step = Step(xp, multiply, engine.settings, constants, state.layer, depth, radial, watched, *neurons)
        arguments = (step, state, weights[state.layer], attached)
        large = len(weights[state.layer]) >= _LARGE and attached.hooks is None
        layer, state = xp.recomputed(advance, *arguments) if large else advance(*arguments)
        yield layer


def _damped(
    xp: Namespace,
    weights: Model,
    engine: Engine,
    attached: Attachments,
    multiply: Products,
    start: State,
) -> Iterator[Layer]:
    """The expansion, with covariance propagation in its place as far as it is not trusted."""
    expansion, done = _expansion(xp, weights, engine, attached, multiply, start), 0
    for index in range(start.layer, len(weights)):
        layer = next(expansion, None)
        if layer is not None and layer.trust == 1:
            yield layer
            continue
        if not done:
            fallback = run(xp, weights, COVARIANCE, taps=attached.taps, multiply=multiply)
        safe, done = next(islice(fallback, index - done, None)), index + 1
        if layer is None or layer.trust == 0:
            yield replace(safe, trust=0.0, start=replace(start, layer=index, trust=0.0))
        else:
            yield _blend(xp, layer, safe)


def _blend(xp: Namespace, layer: Layer, safe: Layer) -> Layer:
    """The layer with its means moved toward `safe`'s, as far as it is not trusted."""
    frame = layer.pre.frame
    target = safe.means(xp) * (safe.pre.frame.scale / frame.scale / layer.radial)
    target = target if frame.order is None else xp.take(target, frame.order)
    target = target if frame.unit is None else target / frame.unit
    return replace(layer, post=replace(layer.post, mean=target + (layer.post.mean - target) * layer.trust))


def _first_state(xp: Namespace, settings: Settings, inputs: int) -> State:
    kappa, mean = -6 / (inputs + 2) if settings.sphere else 0.0, xp.zeros(inputs)
    return State(0, Carried(None, mean, mean + 1.0, None, Fourth(kappa)), (), Advice({}))


def mean_radius(dimension: int) -> float:
    """E[chi_n] / sqrt(n)."""
    return math.exp(math.lgamma((dimension + 1) / 2) - math.lgamma(dimension / 2)) * math.sqrt(2 / dimension)
