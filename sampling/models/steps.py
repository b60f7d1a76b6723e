"""A model as a list of operations, and the layers that they amount to.

Whatever lies between two products is known by its values: it is either a scale and shift of each neuron,
which folds into the weights, or one of the activations, however it was spelt.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sampling.errors import UserError
from sampling.gaussian import activate
from sampling.portable.activations import ACTIVATIONS

POINTS = 8
"""How many the layers are checked on, against the model's own output."""
MAGNITUDES = np.concatenate([np.geomspace(1e-6, 1e6, 25), np.arange(0.2, 5, 0.3)])
SINGLE = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Step:
    """One operation on values that depend on the input: a `function` of them, or ``x @ weights + bias``."""

    name: str
    inputs: tuple[Hashable, ...]
    output: Hashable
    function: Callable[..., np.ndarray] | None = None
    """Of (points, neurons) arrays in float64."""
    weights: np.ndarray | None = None
    bias: np.ndarray | float = 0.0


class Layer(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    activation: str = "linear"


def refusal(name: str, hint: str = "") -> UserError:
    return UserError(
        f"its operation {name} is not supported: "
        + (hint or f"use linear layers, batch normalisation and {', '.join(ACTIVATIONS)}")
    )


def in_training(name: str) -> UserError:
    return refusal(f"{name} in training mode", "call model.eval() first")


@dataclass(frozen=True)
class Model:
    steps: Sequence[Step]
    output: Hashable
    epsilon: float
    """Of the coarsest precision that it computes in."""

    @cached_property
    def needed(self) -> list[Step]:
        """The steps that the output depends on."""
        wanted, needed = {self.output}, []
        for step in reversed(self.steps):
            if step.output in wanted:
                wanted.update(step.inputs)
                needed.append(step)
        return needed[::-1]

    def layers(self) -> list[Layer]:
        blocks = self._blocks()
        if (first := next((it.weights for it in self.needed if it.weights is not None), None)) is None:
            raise (
                refusal(self.needed[0].name, "it needs a linear layer")
                if self.needed
                else UserError("it applies no linear layer to its input: give a multilayer perceptron")
            )
        chain, done = _Chain(len(first)), 0
        while done < len(blocks):
            if (step := blocks[done][0]).weights is not None:
                chain.multiply(step.name, step.weights, step.bias)
                done += 1
            else:
                done += self._elementwise(blocks[done:], chain)
        if chain.pending:
            chain.multiply("", np.eye(chain.size), 0.0)
        return chain.layers

    def _blocks(self) -> list[list[Step]]:
        """The steps, cut wherever a single value carries everything on."""
        last_use = {key: index for index, step in enumerate(self.needed) for key in step.inputs}
        blocks: list[list[Step]] = []
        start = reach = 0
        for index, step in enumerate(self.needed):
            reach = max(reach, *(last_use[key] for key in step.inputs))
            if reach == index:
                blocks.append(block := self.needed[start : index + 1])
                start = index + 1
                if len(block) > 1 and any(it.weights is not None for it in block):
                    join = next(it.name for it in reversed(block) if len(it.inputs) > 1)
                    raise refusal(join, "it joins two branches, as a residual connection or a gate does")
            reach = max(reach, last_use.get(step.output, 0))
        return blocks

    def _elementwise(self, blocks: list[list[Step]], chain: _Chain) -> int:
        """Take the most blocks that make an activation, or else one that scales and shifts. How many?"""
        z = _probe(chain.size)
        results = [z]
        for block in blocks:
            if block[0].weights is not None or (result := _run(block, results[-1])) is None:
                break
            results.append(result)
        tolerance = 8 * max(self.epsilon / 4, SINGLE)
        for count in range(len(results) - 1, 0, -1):
            # A few neurons choose the activation, and all must then agree with it.
            errors = {it: _error(results[count][:, :4], activate(it, z[:, :4])) for it in ACTIVATIONS}
            name = min(errors, key=errors.__getitem__)
            if _error(results[count], activate(name, z)) <= tolerance:
                chain.activate(name)
                return count
        ends = _run(blocks[0], np.outer([0, 1024], np.ones(chain.size)))
        if len(results) > 1 and ends is not None:
            scale, shift = (ends[1] - ends[0]) / 1024, ends[0]
            if _error(results[1], scale * z + shift) <= 8 * SINGLE:
                chain.scale, chain.shift = scale * chain.scale, scale * chain.shift + shift
                return 1
        name = " + ".join(dict.fromkeys(step.name for step in blocks[0] if step.function is not unchanged))
        if len(results) > 1 and _error(results[1], np.where(z > 0, z, _slopes(z, results[1]) * z)) < 1e-6:
            slope = max(_slopes(z, results[1]), key=lambda it: abs(it - 0.01))
            raise refusal(f"{name} with the slope {slope:.4g}", "leaky_relu has the slope 0.01")
        raise refusal(name, "give the model up to its logits" * ("softmax" in name.lower()))

    def check(self, layers: Sequence[Layer], points: np.ndarray, outputs: np.ndarray) -> None:
        """The layers must give the model's own `outputs`, to within what its rounding explains."""
        points = points.reshape(-1, len(layers[0].weights))
        single, double = (_forward(layers, points.astype(kind)) for kind in (np.float32, np.float64))
        epsilon = max(self.epsilon, SINGLE)
        allowed = epsilon**0.5 * _size(double) + 30 * epsilon / SINGLE * _size(single - double)
        if outputs.size != double.size or not _size(outputs.reshape(double.shape) - double) <= allowed:
            raise UserError("its layers, applied in turn, do not give its output: give a plain perceptron")


class _Chain:
    """The layers so far, and a scale and shift of their output that is yet to be folded."""

    def __init__(self, size: int) -> None:
        self.layers: list[Layer] = []
        self._start(size)

    def _start(self, size: int) -> None:
        self.size, self.scale, self.shift = size, np.ones(size), np.zeros(size)

    @property
    def open(self) -> bool:
        """Whether the last layer has no activation yet."""
        return bool(self.layers) and self.layers[-1].activation == "linear"

    @property
    def pending(self) -> bool:
        """Whether a scale or shift is left, after an open layer has taken its own."""
        changed = bool((self.scale != 1).any() or self.shift.any())
        if changed and self.open:
            weights, bias, _ = self.layers[-1]
            self.layers[-1] = Layer(weights * self.scale, bias * self.scale + self.shift)
            self._start(self.size)
        return changed and not self.open

    def multiply(self, name: str, weights: np.ndarray, bias: np.ndarray | float) -> None:
        inputs, outputs = weights.shape
        if inputs != self.size or np.size(bias) not in (1, outputs):
            raise refusal(name, f"its shape {weights.shape} does not take all {self.size} neurons at once")
        bias = np.broadcast_to(np.ravel(bias), outputs).astype(np.float64)
        if self.pending:
            weights, bias = self.scale[:, None] * weights, bias + self.shift @ weights
        self.layers.append(Layer(weights, bias))
        self._start(outputs)

    def activate(self, name: str) -> None:
        if name != "linear":
            if self.pending or not self.open:
                self.multiply(name, np.eye(self.size), 0.0)
            self.layers[-1] = self.layers[-1]._replace(activation=name)


def unchanged(values: np.ndarray) -> np.ndarray:
    """The function of a step that only reshapes, copies or converts."""
    return values


def _probe(size: int) -> np.ndarray:
    """Each neuron takes the values in an order of its own, so that nothing that mixes neurons can pass."""
    values = np.concatenate([-MAGNITUDES, 1.1 * MAGNITUDES])
    return np.random.default_rng(0).permuted(np.tile(values[:, None], size), axis=0)


def _run(block: list[Step], z: np.ndarray) -> np.ndarray | None:
    """None if the block fails on these values, or changes their shape."""
    values = {block[0].inputs[0]: z}
    with suppress(Exception), np.errstate(all="ignore"):  # it is another library's, and may be anything
        for step in block:
            if step.function is not None:
                values[step.output] = step.function(*(values[key] for key in step.inputs))
        result = np.asarray(values[block[-1].output], np.float64)
        return result if result.shape == z.shape else None
    return None


def _error(found: np.ndarray, exact: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.max(np.abs(found - exact) / np.maximum(np.abs(exact), 1)), nan=np.inf))


def _slopes(z: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values[z.argmin(axis=0), range(z.shape[1])] / z.min(axis=0)


def _forward(layers: Sequence[Layer], points: np.ndarray) -> np.ndarray:
    for layer in layers:
        weights, bias = (it.astype(points.dtype, copy=False) for it in (layer.weights, layer.bias))
        points = activate(layer.activation, points @ weights + bias)
    return points


def _size(values: np.ndarray) -> float:
    """The median over points, since rounding may flip a threshold at one of them."""
    return float(np.median(np.abs(values).mean(axis=1)))
