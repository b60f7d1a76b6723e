"""Activations of Gaussian pre-activations, and so layer 0 exactly."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from sampling.moments import neuron_cumulants
from sampling.portable.activations import ACTIVATIONS
from sampling.portable.namespace import NumpyNamespace

REACH, NODES = 12, 12
BENDS = np.array([0, *(sign * 2.0**power for sign in (-1, 1) for power in range(-1, 6))])
"""Where an activation's own shape ends a panel of the quadrature."""


def activate(name: str, z: np.ndarray) -> np.ndarray:
    if name == "relu":  # which thus needs no scipy, a slow import
        return np.maximum(z, 0)
    from scipy import special

    return ACTIVATIONS[name].function(NumpyNamespace(np, special), z)


@cache
def is_nonnegative(name: str) -> bool:
    return bool(activate(name, BENDS).min() >= 0)


@cache
def second_moment(name: str) -> float:
    """Of the activation of a standard Gaussian."""
    mean, variance = _post_cumulants(name, np.zeros(1), np.ones(1))[:2, 0]
    return float(variance + mean * mean)


def first_layer_cumulants(
    weights: np.ndarray, bias: np.ndarray | None, activation: str = "relu"
) -> np.ndarray:
    """The (9, width) neuron rows of a table of cumulants."""
    variance = np.square(weights, dtype=np.float64).sum(axis=0)
    mean, deviation = np.zeros_like(variance) if bias is None else bias.astype(np.float64), np.sqrt(variance)
    ratio = np.divide(mean, deviation, out=np.where(mean > 0, np.inf, -np.inf), where=deviation > 0)
    active = [math.erfc(-a / math.sqrt(2)) / 2 for a in ratio]
    return np.array(
        [*_post_cumulants(activation, mean, deviation), mean, variance, 0 * mean, 0 * mean, active]
    )


def _post_cumulants(activation: str, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """By Gauss-Legendre panels out to `REACH` deviations, about the activation of the mean."""
    mean, deviation = mean[:, None], deviation[:, None]
    bends = np.clip((BENDS - mean) / np.maximum(deviation, 1e-100), -REACH, REACH)
    ends = np.sort(np.hstack([bends, np.tile(np.arange(-REACH, REACH + 1), (len(mean), 1))]))[..., None]
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    half = np.diff(ends, axis=1) / 2
    x = (ends[:, 1:] + half * (nodes - 1)).reshape(len(mean), -1)
    density = (half * weights).reshape(x.shape) * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    level = activate(activation, mean)
    e = activate(activation, mean + deviation * x) - level
    moments = []
    for _ in range(4):
        density *= e
        moments.append(density.sum(axis=1))
    found = neuron_cumulants(np, np.array(moments)[:, None])[:, 0]
    found[0] += level[:, 0]
    return found


def first_layer_slices(weights: np.ndarray) -> np.ndarray:
    """The (4, width, width) pair rows: a covariance, and no higher cumulants."""
    wide = weights.astype(np.float64)
    slices = np.zeros((4, wide.shape[1], wide.shape[1]))
    slices[0] = wide.T @ wide
    return slices
