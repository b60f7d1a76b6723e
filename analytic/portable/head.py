"""A small network inside the loop: from a neuron's taps to shifts of its cumulants, slopes and source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array, Namespace

from .linear import inverse_root
from .state import Post, Pre

SHIFTS = {
    "variance": (1e-3, 2, 1.5),
    "k3": (1e-2, 3, 1.5),
    "k4": (2e-2, 4, 1.5),
    "k21_rows": (1e-1, 0, 1.0),
    "k22_rows": (1e-2, 2, 1.5),
    "mean": (1e-4, 1, 1.5),
    "post_variance": (3e-4, 2, 1.5),
    "slope1": (1e-3, 0, 1.0),
    "slope2": (1e-2, -1, 1.0),
    "slope3": (3e-2, -2, 0.5),
    "gain": (2e-2, 0, 1.0),
    "leg": (3e-2, 0, 1.0),
    "d": (1e-1, -1, 1.0),
    "y6": (2e-1, 1, 1.0),
    "f": (2e-1, 3, 0.5),
    "bend0": (5e-1, -1, 0.0),
    "bend1": (1.0, 1, 0.0),
    "bend2": (5e-1, -1, 0.0),
    "trace": (3e-4, 1, 1.5),
}
"""For each output: its typical size at width 1024, its power of sigma, and its power of 1 / width."""
_FUNCTIONS_OF_A = 5
MESSAGES = 4
"""Outputs that go to the next layer's head through W, and as many again through its square."""


@dataclass(frozen=True)
class Head:
    """out = (tanh(tanh(x A + a_layer) B + b_layer) * (x C + c_layer)) D, for standardised inputs x.

    What the engine misses is nearly linear in the small taps, with coefficients that depend on a: hence
    the product of a gate and a linear map.
    """

    first: Array
    second: Array
    linear: Array
    biases: Array
    """(layers, 3, hidden)."""
    out: Array


@dataclass(frozen=True)
class Advice:
    shifts: Mapping[str, Array]
    messages: Array | None = None


def advise(xp: Namespace, head: Head, pre: Pre, taps: Array, weights: Array, previous: Advice) -> Advice:
    """The head's outputs for one layer, in the engine's units."""
    layer, width = pre.frame.layer, len(taps)
    # All but the functions of a are standardised over the layer, which makes them alike at every width.
    own, small = xp.split(taps, [_FUNCTIONS_OF_A], 1)
    small = small - xp.lib.mean(small, 0)
    small = xp.clip(small * (xp.lib.mean(small * small, 0) + 1e-12) ** -0.5, -6.0, 6.0)
    if previous.messages is None:
        messages = [xp.zeros(width, 2 * MESSAGES)]
    else:
        square = weights * weights
        norms = xp.sum(square, 0) / 2 + 1e-30  # near one for He's weights
        odd, even = xp.split(previous.messages, [MESSAGES])
        messages = [(odd @ weights / xp.sqrt(norms)).T, (even @ square / norms).T]
    inputs = xp.concatenate([xp.clip(own, -3.5, 3.5), small, *messages], 1)
    biases = xp.unstack(head.biases[min(layer, len(head.biases) - 1)])
    gate = xp.tanh(xp.tanh(inputs @ head.first + biases[0]) @ head.second + biases[1])
    outputs = ((gate * (inputs @ head.linear + biases[2])) @ head.out).T

    # A saturated neuron is exactly zero or linear, so it needs no shift; only its variance passes on.
    sizes = xp.table(tuple((size * (1024 / width) ** fall,) for size, _, fall in SHIFTS.values()))
    units = sizes * inverse_root(xp, pre.variance) ** xp.table(
        tuple((-power,) for _, power, _ in SHIFTS.values())
    )
    shifts, messages = xp.split(outputs, [len(SHIFTS)])
    shifts, envelope = shifts * units, xp.sqrt(taps[:, 1] + 1e-12)
    named = dict(zip(SHIFTS, xp.unstack(shifts * envelope), strict=True))
    return Advice(named | {"variance": shifts[0]}, messages * envelope)


def shift_pre(xp: Namespace, pre: Pre, shifts: Mapping[str, Array]) -> Pre:
    covered = pre.frame.layout.covered
    half = xp.outer(xp.part(shifts["k22_rows"], covered), xp.part(pre.variance, covered))
    return replace(
        pre,
        k21=pre.k21 * (1 + shifts["k21_rows"][covered, None]),
        k22=xp.with_diagonal(pre.k22 + half + half.T, 0.0),
        **{name: getattr(pre, name) + shifts[name] for name in ("variance", "k3", "k4")},
    )


def shift_post(xp: Namespace, post: Post, shifts: Mapping[str, Array]) -> Post:
    names = ("mean", "slope1", "slope2", "slope3")
    return replace(
        post,
        mean=xp.maximum(post.mean + shifts["mean"], 0.0),
        variance=xp.maximum(post.variance + shifts["post_variance"], 0.0),
        slopes=[slope + shifts[name] for slope, name in zip(post.slopes, names, strict=True)],
    )
