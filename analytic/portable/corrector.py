"""Yoo's corrector: a GRU that runs along the layers, with the same weights for every neuron.

With V the links, D the slope, x the inputs, and e a neuron's correction in units of ``scale * sigma``:

    H = GRU([x, e V, |e| V^2, H[:4] V^2 / sqrt 2], H V / sqrt 2)        e = D (e V) + w . (head H + bias)

The first term of e carries earlier corrections through the layer, and the second is the layer's own. Two
things are not in the paper. The head has a row for each of w2 to w6, so it estimates errors of cumulants, and
is silent where a neuron is dead or linear. And a few rows of H pass through V^2, as errors of variances do.

Y. Yoo, "A learned corrector on factored cumulant propagation" (WhestBench Phase 2 write-up), section 4.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array, Namespace

from .features import BASIS, INPUTS, Features, describe
from .layer import Layer

MESSAGES, SQUARED = 2, 4
CLIP = 6.0
_BASIS = slice(INPUTS.index(BASIS[0]) - len(INPUTS), INPUTS.index(BASIS[-1]) + 1 - len(INPUTS))
"""From the end, since a user's engine has extra inputs after the taps."""


@dataclass(frozen=True)
class Scaling:
    """Measured on the training networks. It holds every power of the width, so that the cell holds none."""

    center: Array
    inverse_spread: Array
    """Both (len(INPUTS), 1)."""
    scale: float
    """The size of the engine's error, over sigma."""
    limit: float
    """The `strangeness` past which a network is unlike any that was trained on."""


@dataclass(frozen=True)
class Cell:
    """The GRU's weights, with rows for the reset gate, the update gate and the candidate."""

    from_inputs: Array
    input_bias: Array
    from_state: Array
    state_bias: Array
    head: Array
    head_bias: Array
    memory: Array
    carry: Array
    """The factors on the last H and on D (e V). They are never trained, and an ablation makes one zero."""


def cell_shapes(hidden: int, extra: int = 0) -> dict[str, tuple[int, int]]:
    gates = 3 * hidden
    return {
        "from_inputs": (gates, len(INPUTS) + extra + MESSAGES + SQUARED),
        "input_bias": (gates, 1),
        "from_state": (gates, hidden),
        "state_bias": (gates, 1),
        "head": (len(BASIS), hidden),
        "head_bias": (len(BASIS), 1),
        "memory": (1, 1),
        "carry": (1, 1),
    }


def standardise(scaling: Scaling, inputs: Array) -> Array:
    return (inputs - scaling.center) * scaling.inverse_spread


def strangeness(xp: Namespace, scaling: Scaling, inputs: Array) -> Array:
    """For each input, how many spreads its neurons lie from the training mean, on average."""
    return xp.sum(xp.lib.abs(standardise(scaling, inputs)), -1) / inputs.shape[-1]


def advance(xp: Namespace, scaling: Scaling, cell: Cell, features: Features, state: Array) -> Array:
    """The next layer's state: (hidden + 1, neurons), the rows of H and then e. It is zero at layer 0."""
    hidden, links = cell.head.shape[-1], features.links
    moved = state @ links
    shift, memory = moved[..., hidden:, :], xp.clip(moved[..., :hidden, :] * cell.memory, -CLIP, CLIP)
    even = xp.concatenate([xp.lib.abs(state[..., hidden:, :]), state[..., :SQUARED, :] * cell.memory], -2)
    inputs = xp.concatenate([standardise(scaling, features.inputs), shift, even @ (links * links)], -2)
    inputs = xp.clip(inputs, -CLIP, CLIP)

    new, old = cell.from_inputs @ inputs + cell.input_bias, cell.from_state @ memory + cell.state_bias
    gates = xp.sigmoid(new[..., : 2 * hidden, :] + old[..., : 2 * hidden, :])
    candidate = xp.tanh(new[..., 2 * hidden :, :] + gates[..., :hidden, :] * old[..., 2 * hidden :, :])
    memory = candidate + gates[..., hidden:, :] * (memory - candidate)

    own = xp.sum((cell.head @ memory + cell.head_bias) * features.inputs[..., _BASIS, :], -2)[..., None, :]
    return xp.concatenate([memory, features.slope[..., None, :] * cell.carry * shift + own], -2)


def apply(xp: Namespace, scaling: Scaling, state: Array, sigma: Array, means: Array, floor: Array) -> Array:
    return xp.maximum(means + state[..., -1, :] * sigma * scaling.scale, floor)


def floor_of(activation: str) -> float:
    """The least that a corrected mean may be."""
    return 0.0 if activation == "relu" else -math.inf


@dataclass(frozen=True)
class Corrector:
    scaling: Scaling
    cell: Cell

    @property
    def hidden(self) -> int:
        return len(self.cell.head[0])

    def __call__(self, xp: Namespace, layers: Iterable[Layer]) -> Iterator[Layer]:
        """The engine's layers with corrected means. It gives up at a strange or diverged one."""
        state, familiar = None, True
        for layer, sigma, features in describe(xp, layers):
            if features is None:
                state = xp.zeros(self.cell.head.shape[-1] + 1, len(sigma))
            elif familiar := familiar and layer.trust > 0 and self._knows(xp, features):
                state = advance(xp, self.scaling, self.cell, features, state)
                mean = apply(xp, self.scaling, state, sigma, layer.post.mean, floor_of(layer.activation))
                layer = replace(layer, post=replace(layer.post, mean=mean))
            yield layer

    def _knows(self, xp: Namespace, features: Features) -> bool:
        return float(xp.lib.max(strangeness(xp, self.scaling, features.inputs))) <= self.scaling.limit
