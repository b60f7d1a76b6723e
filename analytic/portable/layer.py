"""One layer: a pure step from state to state, and the two points at which everything else attaches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array, Namespace

from .birth import give_birth
from .closure import close
from .compression import compress
from .guard import trust_in
from .head import Advice, Head, advise, shift_post, shift_pre
from .hermite import activate
from .linear import Linear, transport
from .reading import read
from .readouts import Legs, all_legs
from .rectifier import rectify, rectify_pairs
from .sources import Source, prepare, push, settle
from .state import Carried, Post, Pre, Step
from .taps import tap


class Hooks:
    """Subclass this to look at, or replace, the engine's values. They are in the units of ``pre.frame``.

    >>> import analytic
    >>> class Watch(Hooks):
    ...     def mean(self, pre, mean):
    ...         print("layer", pre.frame.layer)
    ...         return mean
    >>> result = analytic.propagate([[[1.0]]], hooks=Watch())
    layer 0
    """

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        """Called just before the rectifier. ``legs()`` computes every source's legs, newest first."""
        return pre

    def mean(self, pre: Pre, mean: Array) -> Array:
        """Called with the mean of h. Whatever is returned goes on, with the central moments unchanged."""
        return mean


@dataclass(frozen=True)
class Attachments:
    """What acts on a layer from outside its formulas."""

    taps: bool = False
    head: Head | None = None
    hooks: Hooks | None = None


@dataclass(frozen=True)
class State:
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
    start: State
    activation: str = "relu"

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


def advance(step: Step, state: State, weights: Array, attached: Attachments) -> tuple[Layer, State | None]:
    """The layer, and the state after it. There is none after the last layer, or one that has diverged."""
    linear = transport(step, state.carried, weights)
    sources = push(step, state.sources, linear)
    reading = read(step, sources, linear.pre)
    pre = close(step, state.carried, linear, reading)
    pre, taps, advice = _before_rectifier(step, state, attached, replace(linear, pre=pre), sources)
    post = (rectify if step.activation == "relu" else activate)(step, pre)
    post, mean, trust = _after_rectifier(step, state, attached, pre, post, advice)
    layer = Layer(
        pre, replace(post, mean=mean), linear.weights, step.radial, trust, taps, state, step.activation
    )
    if step.last or trust == 0:
        return layer, None
    pairs = rectify_pairs(step, pre, post)
    older = compress(
        step, settle(step, sources, reading and reading.inherited, pre, post), reading, len(mean)
    )
    older = prepare(step, older, pre.frame.layout)
    birth = give_birth(step, pre, post, pairs, advice.shifts)
    carried = Carried(pre.frame, mean, post.variance, pairs.covariance, pairs.fourth, *birth.traces)
    return layer, State(step.layer + 1, carried, [*birth.sources, *older], advice, trust)


def _before_rectifier(
    step: Step, state: State, attached: Attachments, linear: Linear, sources: Sequence[Source]
) -> tuple[Pre, Array | None, Advice]:
    """The taps read z's cumulants, the head shifts them, and the hooks have the last word."""
    xp, pre, advice = step.xp, linear.pre, state.advice
    taps = tap(step, pre) if attached.taps or attached.head else None
    if attached.head:
        advice = advise(xp, attached.head, pre, taps, linear.weights, advice)
        pre = shift_pre(xp, pre, advice.shifts) if step.layer else pre  # the first z is exact
    if attached.hooks is not None:
        pre = attached.hooks.before(pre, functools.partial(all_legs, xp, sources))
    return pre, taps, advice


def _after_rectifier(
    step: Step, state: State, attached: Attachments, pre: Pre, post: Post, advice: Advice
) -> tuple[Post, Array, float]:
    """The head shifts h's cumulants, the guard weighs them, and the hooks choose the mean that goes on."""
    if advice.shifts:
        shifted = shift_post(step.xp, post, advice.shifts)
        post = replace(post, slopes=shifted.slopes) if step.exact else shifted
    trust = min(state.trust, trust_in(step, pre, post))
    return post, post.mean if attached.hooks is None else attached.hooks.mean(pre, post.mean), trust
