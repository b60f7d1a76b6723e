"""The layers after a design's points, for any network, and what flopscope charges for them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from .activations import ACTIVATIONS
from .library import Array, Library
from .model import Model, form_of
from .namespace import Namespace
from .schedule import Schedule

RADIUS_PRICE = 38
_PRICES = {"exp": 16, "log": 16, "tanh": 16, "sigmoid": 19, "normal_cdf": 100, "sign": 1, "maximum": 1}


def sample(xp: Namespace, library: Library, model: Model, schedule: Schedule, seed: int) -> list[Array]:
    """Each layer's means. Without homogeneity, each row of a design on a sphere gets a chi radius."""

    def activate(layer: int, z: Array) -> Array:
        return ACTIVATIONS[model.activations[layer]].function(
            xp, z + model.biases[layer] if model.biased else z
        )

    design, totals = schedule.design, list[Any]([0.0] * len(model))
    radii = None if model.homogeneous or design.sphere is None else xp.lib.random.default_rng([seed, 1])
    for first in schedule.first_layer(library, xp.lib.random, seed, model[0]):
        if radii:
            first = first * xp.rounded(
                xp.sqrt(radii.chisquare(design.sphere, (len(first), 1)) / design.sphere)
            )
        sides = [activate(0, first)]
        if design.mirrored:
            sides.append(activate(0, -first) if model.form else sides[0] - first)
        for h in sides:
            for layer, matrix in enumerate(model):
                if layer:
                    h = activate(layer, h @ matrix)
                totals[layer] = totals[layer] + xp.sum(h, 0)
    return [total * ((1.0 if radii else design.radial(1)) / schedule.points) for total in totals]


def point_price(sizes: Sequence[int], activations: Sequence[str], biased: bool) -> int:
    """An upper bound on the FLOPs for one point, after the first layer's product."""
    products = sum((2 * before - 1) * after for before, after in pairwise(sizes[1:]))
    own = sum((_price(name) + biased + 1) * size for name, size in zip(activations, sizes[1:], strict=True))
    return products + own + (RADIUS_PRICE + 2 * sizes[1] if form_of(activations, biased) else 0)


def _price(activation: str) -> int:
    meter = _Meter()
    ACTIVATIONS[activation].function(meter, meter)
    return meter.flops


class _Meter:
    """Stands for both the namespace and the array in a formula, and adds up the prices for one element."""

    flops = 0

    def _charge(self, *operands: Any, price: int = 1) -> _Meter:
        self.flops += price
        return self

    def __getattr__(self, name: str) -> Any:
        return lambda *operands: self._charge(price=_PRICES[name])

    def __pow__(self, exponent: Any) -> _Meter:
        return self._charge(price=_PRICES["exp"])

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _charge
    __truediv__ = __rtruediv__ = __neg__ = _charge
