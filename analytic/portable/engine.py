"""The loop over layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from sampling.portable.namespace import Array, Namespace
from sampling.portable.strassen import Products

from .birth import give_birth
from .closure import close
from .compression import compress
from .guard import trust
from .head import Advice, Head, advise, shift_post, shift_pre
from .linear import inverse_root, transport
from .reading import read
from .readouts import Legs, all_legs
from .rectifier import rectify, rectify_pairs, with_exact_mean
from .settings import Constants, Settings
from .sources import Source, push, settle
from .state import Carried, Fourth, Post, Pre, Step
from .taps import tap

_CALL_PRICE, _CALL_PRICE_WITH_TAPS = 1.5e7, 2.5e7
"""What one more call must save, in FLOPs, for a 1024x16 network to stay inside the time outside flopscope."""
_TILT_LIMIT = 3.0
"""The folds expand around z_i = 0, which is |a| standard deviations away; past this they stop growing."""


@dataclass(frozen=True)
class Engine:
    """Everything that decides the result. Layers past the end of `constants` use its last entry."""

    settings: Settings
    constants: Sequence[Constants] = (Constants(),)
    head: Head | None = None
    corrector: Callable[[Namespace, Iterator[Layer]], Iterator[Layer]] | None = None
    """Reads the finished layers, with their taps, and changes only their means."""


COVARIANCE = Engine(Settings(third_order=False, sphere=False, higher_terms=False, guarded=True))


class Hooks:
    """Subclass this to look at, or replace, the engine's values. They are in the units of ``pre.frame``."""

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        """Called just before the rectifier. ``legs()`` computes every source's legs, newest first."""
        return pre

    def mean(self, pre: Pre, mean: Array) -> Array:
        """Called with the mean of h. Whatever is returned goes on, with the central moments unchanged."""
        return mean


@dataclass(frozen=True)
class Checkpoint:
    """All that the engine holds on entering a layer. Nothing writes to it, so many runs can start from it."""

    layer: int
    carried: Carried
    sources: Sequence[Source]
    advice: Advice
    trust: float = 1.0


@dataclass(frozen=True)
class Layer:
    """One layer's results, in the order and units of ``pre.frame``."""

    pre: Pre
    post: Post
    weights: Array
    """(in, out), with the rows in the previous layer's frame."""
    radial: float
    """The factor that turns this layer's means into those for Gaussian input."""
    trust: float
    """The expansion's share of the means. The rest, and at zero the whole layer, is from `COVARIANCE`."""
    taps: Array | None
    start: Checkpoint

    def in_network_order(self, xp: Namespace, values: Array) -> Array:
        """An array with a row for each neuron, back in the network's order."""
        order = self.pre.frame.order
        return values if order is None else xp.take(values, xp.argsort(order))

    def means(self, xp: Namespace) -> Array:
        """E[h] in the network's order, still to be multiplied by ``pre.frame.scale``, a float64."""
        unit = self.pre.frame.unit
        return self.in_network_order(
            xp, self.post.mean * (self.radial if unit is None else unit * self.radial)
        )


def run(
    xp: Namespace,
    weights: Sequence[Array],
    engine: Engine,
    *,
    hooks: Hooks | None = None,
    taps: bool = False,
    multiply: Products | None = None,
    start: Checkpoint | None = None,
) -> Iterator[Layer]:
    """Yield each layer in turn, from the first or from an earlier run's `start`."""
    if engine.corrector is not None:
        plain = replace(engine, corrector=None)
        layers = run(xp, weights, plain, hooks=hooks, taps=True, multiply=multiply)
        yield from engine.corrector(xp, layers)
        return
    price = _CALL_PRICE_WITH_TAPS if taps else _CALL_PRICE
    price *= max(1.0, len(weights) / 16) ** 4  # a deeper network needs its calls for the layers themselves
    multiply = multiply or Products(xp, 5 if xp.billed else 0, price)
    start = start or _first_checkpoint(xp, engine.settings, len(weights[0]))
    expansion = _expand(xp, weights, engine, hooks, taps or engine.head is not None, multiply, start)
    fallback, done = run(xp, weights, COVARIANCE, taps=taps, multiply=multiply), 0
    for index in range(start.layer, len(weights)):
        layer = next(expansion, None)
        if layer is not None and layer.trust == 1:
            yield layer
            continue
        safe, done = next(islice(fallback, index - done, None)), index + 1
        if layer is None or layer.trust == 0:
            yield replace(safe, trust=0.0, start=replace(start, layer=index, trust=0.0))
        else:
            yield _blend(xp, layer, safe)


def _expand(
    xp: Namespace,
    weights: Sequence[Array],
    engine: Engine,
    hooks: Hooks | None,
    taps: bool,
    multiply: Products,
    start: Checkpoint,
) -> Iterator[Layer]:
    """The engine proper. It stops where nothing of it can be trusted."""
    settings, depth = engine.settings, len(weights)
    radial = mean_radius(len(weights[0])) if settings.sphere else 1.0
    while start.trust > 0:
        layer, share = start.layer, start.trust
        constants = engine.constants[min(layer, len(engine.constants) - 1)]
        step, last = Step(xp, multiply, settings, constants, layer, depth), layer == depth - 1
        complete = not last or taps or hooks is not None
        linear = transport(step, start.carried, weights[layer], complete)
        pre, sources, advice, reading, r = linear.pre, start.sources, start.advice, None, None
        if sources:
            sources = [push(step, sources[0], linear.weights, pre.frame.layout), *sources[1:]]
            r = _row_tilts(step, pre)
            reading = read(step, sources, pre.frame.layout, r, complete)
        if settings.third_order:
            pre = close(step, start.carried, linear, reading, r)
        tapped = tap(step, pre) if taps else None
        if engine.head is not None:
            advice = advise(xp, engine.head, pre, tapped, linear.weights, advice)
            pre = shift_pre(xp, pre, advice.shifts) if layer else pre  # the first z is exact
        if hooks is not None:
            pre = hooks.before(pre, functools.partial(all_legs, xp, sources))
        post = rectify(step, pre)
        post = shift_post(xp, post, advice.shifts) if advice.shifts else post
        if settings.guarded and layer == 0:
            post = with_exact_mean(xp, post, pre.variance, radial)
        elif settings.guarded and settings.third_order:
            share = min(share, trust(xp, pre, post))
        mean = post.mean if hooks is None else hooks.mean(pre, post.mean)
        yield Layer(pre, replace(post, mean=mean), linear.weights, radial, share, tapped, start)
        if last or share == 0:
            return

        pairs = rectify_pairs(step, pre, post)
        covariance = xp.with_diagonal(pairs.cov * 1.0, post.variance[: pre.frame.layout.kept])
        carried = Carried(pre.frame, mean, post.variance, covariance, pairs.fourth)
        if reading:
            settled = settle(step, sources[0], pre.frame.layout, post, reading.inherited)
            sources = compress(step, [settled, *sources[1:]], reading, len(mean))
        if settings.third_order:
            birth = give_birth(step, pre, post, pairs, advice.shifts)
            carried = replace(carried, trace=birth.trace, whole_trace=birth.whole_trace)
            sources = [birth.source, *sources]
        start = Checkpoint(layer + 1, carried, sources, advice, share)


def _blend(xp: Namespace, layer: Layer, safe: Layer) -> Layer:
    """The layer with its means moved toward `safe`'s, as far as it is not trusted."""
    frame = layer.pre.frame
    target = safe.means(xp) * (safe.pre.frame.scale / frame.scale / layer.radial)
    target = target if frame.order is None else xp.take(target, frame.order)
    target = target if frame.unit is None else target / frame.unit
    return replace(layer, post=replace(layer.post, mean=target + (layer.post.mean - target) * layer.trust))


def _first_checkpoint(xp: Namespace, settings: Settings, inputs: int) -> Checkpoint:
    kappa = -6 / (inputs + 2) if settings.sphere else 0.0
    return Checkpoint(
        0, Carried(None, xp.zeros(inputs), xp.zeros(inputs) + 1.0, None, Fourth(kappa)), (), Advice({})
    )


def mean_radius(dimension: int) -> float:
    """E[chi_n] / sqrt(n)."""
    return math.exp(math.lgamma((dimension + 1) / 2) - math.lgamma(dimension / 2)) * math.sqrt(2 / dimension)


def tilt(xp: Namespace, settings: Settings, mean: Array, variance: Array) -> Array:
    """The folds' r = -a / sigma."""
    inverse = inverse_root(xp, variance)
    a = mean * inverse
    return (xp.clip(a, -_TILT_LIMIT, _TILT_LIMIT) if settings.tilted else a) * -inverse


def _row_tilts(step: Step, pre: Pre) -> Array:
    """r for the rows that are read, and zero for those that read only k3."""
    xp, layout = step.xp, pre.frame.layout
    r = tilt(xp, step.settings, pre.mean[layout.pairs], pre.variance[layout.pairs])
    return xp.add_into(xp.zeros(layout.rows.stop - layout.rows.start), layout.pairs_in_rows, r)
