"""The activations. This is the one place that defines them, for the baker, the baselines and the engine.

Each is a function of a namespace `xp` and the pre-activation z, in one expression. It may use arithmetic, and
xp's `exp`, `log`, `tanh`, `sigmoid`, `normal_cdf`, `sign` and `maximum`. The CPU's and the GPU's kernels are
compiled from it, and a model's operations are recognised by their values. It may bend sharply only at zero.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .library import Array


@dataclass(frozen=True)
class Activation:
    function: Callable[[Any, Array], Array]
    kinked: bool = False
    """Whether it or its slope jumps at zero."""
    homogeneous: bool = False
    """Whether f(r z) = r f(z) for r > 0."""

    @property
    def jumps(self) -> bool:
        """Whether its value may jump at zero."""
        return self.kinked and not self.homogeneous

    @property
    def name(self) -> str:
        return self.function.__name__.rstrip("_")


ACTIVATIONS: dict[str, Activation] = {}


def activation(**traits: bool) -> Callable[[Callable[[Any, Array], Array]], Activation]:
    def register(function: Callable[[Any, Array], Array]) -> Activation:
        defined = Activation(function, **traits)
        return ACTIVATIONS.setdefault(defined.name, defined)

    return register


@activation(kinked=True, homogeneous=True)
def relu(xp: Any, z: Array) -> Array:
    return xp.maximum(z, 0.0)


@activation(kinked=True, homogeneous=True)
def leaky_relu(xp: Any, z: Array) -> Array:
    return xp.maximum(z, 0.01 * z)


@activation()
def gelu(xp: Any, z: Array) -> Array:
    return z * xp.normal_cdf(z)


@activation()
def gelu_tanh(xp: Any, z: Array) -> Array:
    return z * xp.sigmoid(z * (1.5957691216057308 + 0.07135481627260025 * z * z))


@activation()
def silu(xp: Any, z: Array) -> Array:
    return z * xp.sigmoid(z)


@activation()
def tanh(xp: Any, z: Array) -> Array:
    return xp.tanh(z)


@activation()
def sigmoid(xp: Any, z: Array) -> Array:
    return xp.sigmoid(z)


@activation(kinked=True, homogeneous=True)
def abs_(xp: Any, z: Array) -> Array:
    return xp.maximum(z, -z)


@activation()
def square(xp: Any, z: Array) -> Array:
    return z * z


@activation(kinked=True)
def heaviside(xp: Any, z: Array) -> Array:
    return xp.sign(xp.maximum(z, 0.0))


@activation(homogeneous=True)
def linear(xp: Any, z: Array) -> Array:
    return z
