"""What the corrector reads about each neuron of a layer. All of it is free of the weights' units."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sampling.portable.namespace import Array, Namespace

from .layer import Layer
from .linear import inverse_root
from .state import Post
from .taps import OWN, TAPS

BASIS = ("w2", "w3", "w4", "w5", "w6")
"""The mean's derivatives, for sigma = 1: how it answers to an error in z's second to sixth cumulant."""
DERIVED = (*BASIS, "k3 w3", "k4 w4", "k3 w4", "k4 w5", "k3^2 w6", "k3(h)", "k4(h)")
"""Then the Edgeworth terms of the mean and of its slope, the first one left out, and h's cumulants."""
SUMMED = {
    2: ("k2(h)", "k3 w3", "k4 w4", "w2", "1"),
    3: ("k3(h)", "k3 w3", "k4 w4", "w2"),
    4: ("k4(h)", "k3 w3", "k4 w4", "1"),
    5: ("k5(h)",),
    6: ("k6(h)", "1"),
}
"""The previous layer's values that are summed through each elementwise power of the links."""
NEIGHBOURHOOD = tuple(f"{name} @ links^{power}" for power, names in SUMMED.items() for name in names)
INPUTS = (*TAPS, *DERIVED, *NEIGHBOURHOOD, "layer")
GROUPS = {"own": (*OWN, *DERIVED), "structure": TAPS[len(OWN) :], "neighbourhood": NEIGHBOURHOOD}

_NODES = [step / 4 for step in range(-24, 25)]
_MASSES = [math.exp(-node * node / 2) / (4 * math.sqrt(2 * math.pi)) for node in _NODES]
"""The trapezoid rule for a standard normal variable."""


@dataclass(frozen=True)
class Features:
    """One layer, from layer 1 on. In training every array has more axes in front."""

    inputs: Array
    """(len(INPUTS), neurons)."""
    slope: Array
    """The derivative of h's mean in z's."""
    links: Array
    """See `link`."""


def link(weights: Array, sigma_before: Array, inverse_sigma: Array) -> Array:
    """The (in, out) weights between neurons that are measured in their own standard deviations."""
    return sigma_before[:, None] * weights * inverse_sigma


def describe(xp: Namespace, layers: Iterable[Layer]) -> Iterator[tuple[Layer, Array, Features | None]]:
    """Each layer with its standard deviations and features, in its own frame. Layer 0 has no features."""
    nodes, masses = xp.table(tuple(_NODES))[:, None], xp.table(tuple(_MASSES))
    before, sigma_before = None, None
    for layer in layers:
        taps: Array = layer.taps
        inverse = inverse_root(xp, layer.pre.variance)
        own, features = _own(xp, layer.post, taps, inverse, nodes, masses), None
        if layer.activation == "linear":  # its mean answers to no other cumulant
            own |= dict.fromkeys(BASIS, xp.zeros(len(inverse)))
        if before is not None:
            links = power = link(layer.weights, sigma_before, inverse)
            rows = [taps.T, xp.stack([own[name] for name in DERIVED])]
            for names in SUMMED.values():
                power = power * links
                rows.append(xp.stack([before[name] for name in names]) @ power)
            rows.append(own["1"][None] * float(layer.pre.frame.layer))
            features = Features(xp.concatenate(rows), layer.post.slopes[1], links)
        before, sigma_before = own, 1 / inverse
        yield layer, sigma_before, features


def _own(
    xp: Namespace, post: Post, taps: Array, inverse: Array, nodes: Array, masses: Array
) -> dict[str, Array]:
    """The neuron's own values for sigma = 1, up to constant factors."""
    known = {name: taps[:, TAPS.index(name)] for name in ("a", "density", "k3", "k4")}
    k5, k6 = _high_cumulants(xp, xp.clip(known["a"], -6.0, 6.0), nodes, masses)
    values = xp.pointwise(_derived, inverse=inverse, h2=post.variance, h3=post.k3, h4=post.k4, **known)
    own = dict(zip((*DERIVED, "k2(h)"), values, strict=True))
    return own | {"1": xp.indicator(len(inverse)), "k5(h)": k5, "k6(h)": k6}


def _derived(
    a: Array, density: Array, k3: Array, k4: Array, inverse: Array, h2: Array, h3: Array, h4: Array
) -> list[Array]:
    """`DERIVED`, and then h's variance."""
    w3 = a * density  # Hermite polynomials of norm one, times the density
    w4 = (a * w3 - density) * 2**-0.5
    w5 = (a * w4 - w3 * 2**0.5) * 3**-0.5
    w6 = (a * w5 - w4 * 3**0.5) * 0.5
    square, edgeworth = inverse * inverse, (k3 * w3, k4 * w4, k3 * w4, k4 * w5, k3 * k3 * w6)
    return [density, w3, w4, w5, w6, *edgeworth, h3 * square * inverse, h4 * square * square, h2 * square]


def _high_cumulants(xp: Namespace, a: Array, nodes: Array, masses: Array) -> tuple[Array, Array]:
    """The fifth and sixth cumulants of relu(z) for z ~ N(a, 1), which the engine does not carry."""
    h = xp.maximum(nodes + a, 0.0)
    centred = h - masses @ h
    square = centred * centred
    cube = square * centred
    m2, m3, m4, m5, m6 = (
        masses @ power for power in (square, cube, square * square, square * cube, cube * cube)
    )
    return m5 - 10 * m3 * m2, m6 - 10 * m3 * m3 - m2 * (15 * m4 - 30 * m2 * m2)
