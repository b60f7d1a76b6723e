"""The engine for users: checked input, float64 results in the network's own order and units."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import pairwise
from types import ModuleType

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from analytic.frames import to_network
from analytic.portable.engine import Engine, Hooks, Layer, run, sizes_of
from analytic.portable.guard import LOST, size_of_terms
from analytic.portable.taps import TAPS
from analytic.weights_file import Preset, engine_on
from sampling import UserError
from sampling.network import MAX_DEPTH, MAX_WIDTH, Activations, Network, per_layer
from sampling.portable.model import Model
from sampling.portable.namespace import FlopscopeNamespace, Namespace, NumpyNamespace, TorchNamespace

_LEAST_VARIANCE = 1e-8
"""Below this, the floors that keep the engine's quotients finite would move its means."""


class DampedWarning(UserWarning):
    """The network is too deep for its width, so the result is no better than covariance propagation's.

    >>> with warnings.catch_warnings(action="error", category=DampedWarning):
    ...     result = propagate([[[1.0]]])
    """


@dataclass(frozen=True)
class LayerState:
    """One layer as the engine saw it. Where `Propagation.sphere` is set, it is for an input on the sphere.

    `pre` has z's mean, variance, k3 and k4, and the slices cov, k21, k31 and k22 (zero on the diagonal, NaN
    where cut), as far as the preset carries them. `post` has h's first four cumulants, and `taps` what
    a head reads. Where `Settings.folds`, as from ``recipe`` up, k21 also holds r k31 / 3 for the part of
    k31 that the sources make, with r = -mean / variance, and k31 is only the rest.

    >>> propagate([[[3.0]]], "covariance", states=True).states[0].pre["variance"]
    array([9.])
    """

    pre: Mapping[str, np.ndarray]
    post: Mapping[str, np.ndarray]
    taps: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Propagation:
    """What `propagate` found. Any `states` are for an input on the sphere if `sphere` is set.

    >>> propagate([[[1.0]]]).trust
    array([1.])
    """

    means: np.ndarray
    """E[h] under Gaussian input, (depth, width). Layers narrower than the widest are padded with NaN."""
    trust: np.ndarray
    """For each layer, the factor on the higher terms: 1 unless they were damped."""
    sphere: bool
    states: tuple[LayerState, ...] | None = None


def propagate(
    weights: Sequence[ArrayLike] | Network,
    preset: Preset = "default",
    *,
    biases: Sequence[ArrayLike] | None = None,
    activations: Activations | None = None,
    states: bool = False,
    hooks: Hooks | None = None,
    xp: ModuleType | Namespace | None = None,
) -> Propagation:
    """Every neuron's mean under Gaussian input, without sampling.

    Layer l takes ``h @ weights[l]``, adds its vector of any `biases`, and applies one of `activations`: a
    name, or one for each layer, and by default ReLU. A `sampling.Network` as `weights` brings its own.
    It computes in the type of `weights`, with the module `xp`: numpy (the default), torch or flopscope.numpy.
    `states` also returns every layer's cumulants, slices and taps, and `hooks` can replace them on the way.
    `preset` can also be the path of a trained corrector or a fit, or an `Engine` with settings of your own.

    >>> propagate([[[3.0, 0.0], [4.0, 0.0]]]).means.round(3)
    array([[1.995, 0.   ]])
    >>> propagate([[[2.0]]], "k3-simple", biases=[[1.0]], activations="square").means.round(3)
    array([[5.]])
    """
    matrices, vectors, names = _parts(weights, biases, activations)
    single = all(matrix.dtype.kind == "f" and matrix.itemsize <= 4 for matrix in matrices)
    xp = xp if isinstance(xp, Namespace) else _namespace(xp or np, "float32" if single else "float64")
    sizes = sizes_of(matrices)
    model = Model(map(xp.array, matrices), map(xp.array, vectors), names)
    engine = engine_on(preset, model).on(xp)
    means, trust, found = np.full((len(matrices), max(sizes[1:])), np.nan), [], []
    lost = False
    with np.errstate(all="ignore"):
        layers = run(xp, model, engine, hooks=hooks, taps=states)
        for index, layer in enumerate(layers):
            row = np.asarray(layer.means(xp), np.float64) * layer.pre.frame.scale
            _check_usable(xp, row, layer, engine)
            lost = lost or _has_lost(xp, layer, engine)
            means[index, : len(row)] = row
            trust.append(layer.trust)
            if states:
                found.append(_state(xp, layer))
    if min(trust) < 1:
        warnings.warn(
            f"the higher cumulants stop being small at layer {np.argmax(np.less(trust, 1))}, so they were "
            "damped toward covariance propagation: expect its accuracy, and bake this network for better",
            DampedWarning,
            stacklevel=2,
        )
    if lost:
        warnings.warn(
            "the higher cumulants stop being small on this network, and this preset does not damp them, "
            "so its means can be far off: use the preset default or accurate, or without ReLUs covariance",
            DampedWarning,
            stacklevel=2,
        )
    return Propagation(means, np.array(trust), engine.settings.sphere, tuple(found) if states else None)


def _namespace(library: ModuleType, dtype: str) -> Namespace:
    match getattr(library, "__name__", None):
        case "numpy":
            return NumpyNamespace(np, scipy.special, dtype)
        case "torch":
            return TorchNamespace(library, dtype)
        case "flopscope" | "flopscope.numpy":
            return FlopscopeNamespace(import_module("flopscope"), dtype)
    raise UserError(f"xp cannot be {library!r}: give the module numpy, torch or flopscope.numpy")


def _parts(
    weights: Sequence[ArrayLike] | Network,
    biases: Sequence[ArrayLike] | None,
    activations: Activations | None,
) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray], Sequence[str]]:
    if isinstance(weights, Network):
        if biases is not None or activations is not None:
            raise UserError(f"{weights.name} has its own biases and activations: leave those out")
        return weights.weights, weights.biases or (), weights.activations
    matrices = _checked(weights)
    biased = biases is not None and Network.from_weights(matrices, biases, "checked").biases
    vectors = [np.atleast_1d(vector) for vector in biases] if biases is not None and biased else []
    return matrices, vectors, per_layer("relu" if activations is None else activations, len(matrices))


def _checked(weights: Sequence[ArrayLike]) -> list[np.ndarray]:
    try:
        matrices = [np.asarray(matrix) for matrix in weights]
    except (TypeError, ValueError) as error:
        raise UserError(f"the weights are not a list of matrices ({error}): give one, or a Network") from None
    if not 1 <= len(matrices) <= MAX_DEPTH:
        raise UserError(f"depth {len(matrices)} is out of range: give 1 to {MAX_DEPTH:,} matrices")
    for layer, matrix in enumerate(matrices):
        if matrix.ndim != 2 or not 1 <= min(matrix.shape) <= max(matrix.shape) <= MAX_WIDTH:
            raise UserError(
                f"layer {layer}'s weights have shape {matrix.shape}: "
                f"give a list of (in, out) matrices with sides of 1 to {MAX_WIDTH:,}"
            )
        if matrix.dtype.kind not in "fiub" or not np.isfinite(matrix).all():
            raise UserError(f"layer {layer}'s weights are not all finite real numbers: replace the others")
    for layer, (before, after) in enumerate(pairwise(matrices)):
        if before.shape[1] != after.shape[0]:
            raise UserError(
                f"layer {layer} has {before.shape[1]} outputs but layer {layer + 1} takes "
                f"{after.shape[0]} inputs: give (in, out) matrices, in order"
            )
    return matrices


def _has_lost(xp: Namespace, layer: Layer, engine: Engine) -> bool:
    """Whether an engine that is not damped has gone where one that is would give up."""
    if engine.settings.damped or not engine.settings.third_order or not layer.pre.frame.layer:
        return False
    return size_of_terms(xp, layer.pre, replace(layer.post, wick=list(map(abs, layer.post.wick)))) >= LOST


def _check_usable(xp: Namespace, means: np.ndarray, layer: Layer, engine: Engine) -> None:
    index = layer.pre.frame.layer
    floored = layer.activation == "relu" and not engine.settings.rescaled
    if floored and 0 < float(xp.lib.max(layer.pre.variance)) < _LEAST_VARIANCE:
        raise UserError(
            f"the activations of layer {index} are too small for this preset, which needs He-scaled "
            "weights: use the preset default or accurate"
        )
    if np.isfinite(means).all():
        return
    if engine.settings.damped:
        raise UserError(f"the activations overflow at layer {index}: scale the weights down")
    raise UserError(
        f"this preset's expansion diverges at layer {index} (it needs dense, He-scaled weights and a depth "
        "under about a quarter of the width): use the preset default or accurate, or without ReLUs covariance"
    )


def _state(xp: Namespace, layer: Layer) -> LayerState:
    frame, width = layer.pre.frame, len(layer.pre.mean)

    def convert(holder: object, names: Sequence[str]) -> dict[str, np.ndarray]:
        held = {name: getattr(holder, name) for name in names}
        return {
            name: to_network(frame, name, np.asarray(value), width)
            for name, value in held.items()
            if value is not None
        }

    own = ("mean", "variance", "k3", "k4")
    taps = np.asarray(layer.in_network_order(xp, layer.taps), np.float64)
    return LayerState(
        convert(layer.pre, (*own, "cov", "k21", "k31", "k22")),
        convert(layer.post, own),
        dict(zip(TAPS, taps.T, strict=True)),
    )
