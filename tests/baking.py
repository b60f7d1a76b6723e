"""Baking without Dask or a store, and a plain float64 Monte Carlo to hold it against."""

import numpy as np
import pytest
from scipy.special import erf, expit

from sampling.kernels.cpu.device import CpuDevice
from sampling.kernels.cpu.processors import usable_processors
from sampling.sampler import Sampler
from truth.estimates.standard_errors import standard_errors
from truth.estimates.total import Total

EVERY_PROCESSOR = pytest.mark.parametrize("processor", usable_processors(), ids=lambda it: it.name)
TEXTBOOK = {
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, z / 100),
    "gelu": lambda z: z * (1 + erf(z / 2**0.5)) / 2,
    "gelu_tanh": lambda z: z * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z * z * z))) / 2,
    "silu": lambda z: z * expit(z),
    "tanh": np.tanh,
    "sigmoid": expit,
    "abs": np.abs,
    "square": np.square,
    "heaviside": lambda z: np.heaviside(z, 0),
    "linear": lambda z: z,
}


def int8_device(processor=None):
    """A CPU that prefers int8 even for networks too small to gain from it."""
    device = CpuDevice(processor)
    device.costs = {it: {"int8": 1.0, "int16": 30.0, "float32": 200.0}[it] for it in device.costs}
    return device


def total_of(network, spec, samples, device=None, sampler=None):
    total = Total(network.sizes, spec)
    sampler = sampler or Sampler(network, spec, device or int8_device())
    for piece in sampler.sums(range(total.layout.blocks_for(int(samples)))):
        total = total.add(piece)
    return total


def estimates(total):
    """Tables of values and of standard errors."""
    return total.cumulants(), standard_errors(total)


def plain_monte_carlo(network, pair_layers, batches=64, points=2**14):
    """The same two tables from textbook formulas on Gaussian points, sharing no code with the product."""
    rng = np.random.default_rng(5)
    tables = {"neuron": [], "pair": []}
    for _ in range(batches):
        h = rng.standard_normal((points, network.sizes[0]))
        neuron = np.zeros((9, network.depth, network.width))
        pair = np.zeros((4, len(pair_layers), network.width, network.width))
        for layer, weights in enumerate(network.weights):
            z = h @ weights + (network.biases[layer] if network.biases else 0)
            h, n = TEXTBOOK[network.activations[layer]](z), z.shape[1]
            neuron[:, layer, :n] = [*plain_cumulants(h), *plain_cumulants(z), (z > 0).mean(axis=0)]
            if layer in pair_layers:
                pair[:, pair_layers.index(layer), :n, :n] = plain_slices(z)
        tables["neuron"].append(neuron)
        tables["pair"].append(pair)
    return (
        {family: np.mean(rows, axis=0) for family, rows in tables.items()},
        {family: np.std(rows, axis=0, ddof=1) / batches**0.5 for family, rows in tables.items()},
    )


def plain_cumulants(x):
    d = x - x.mean(axis=0)
    dd = d * d
    return (
        x.mean(axis=0),
        dd.mean(axis=0),
        (dd * d).mean(axis=0),
        (dd * dd).mean(axis=0) - 3 * dd.mean(axis=0) ** 2,
    )


def plain_slices(z):
    d = z - z.mean(axis=0)
    dd = d * d
    cov, v = d.T @ d / len(d), dd.mean(axis=0)
    k31 = (dd * d).T @ d / len(d) - 3 * v[:, None] * cov
    return cov, dd.T @ d / len(d), k31, dd.T @ dd / len(d) - np.outer(v, v) - 2 * cov**2
