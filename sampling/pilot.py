"""A short plain run that finds where each neuron lives, and arranges the network for the kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sampling.device import Device
from sampling.errors import UserError
from sampling.network import Network
from sampling.portable.library import Array

PILOT_PAIRS = 512


@dataclass(frozen=True)
class PilotLayer:
    """A layer with its neurons sorted from most to least active, zero-padded, and divided by `unit`."""

    weights: Array
    bias: np.ndarray
    place: np.ndarray
    """The column of each of the network's own neurons."""
    unit: float
    """A power of two that keeps activations near 1, so that no power or copy leaves its float range."""
    mean: np.ndarray
    deviation: np.ndarray
    highest: np.ndarray
    post_mean: np.ndarray
    post_variance: np.ndarray


def run_pilot(
    network: Network, device: Device, rng: np.random.Generator, unsorted: Sequence[int]
) -> list[PilotLayer]:
    """The arranged layers. Nothing here can bias a bake: it only decides how efficient it is."""
    xp = device.xp
    half = device.normal(rng, (PILOT_PAIRS, network.sizes[0]))
    h, unit, rows = xp.concatenate([half, -half]), 1.0, np.arange(network.sizes[0])
    layers: list[PilotLayer] = []
    for index, matrix in enumerate(network.weights):
        weights, width = device.array(matrix), matrix.shape[1]
        bias = network.biases[index].astype(np.float64) if network.biases else np.zeros(width)
        z = h @ weights
        size = max(float(xp.amax(z)) * unit, -float(xp.amin(z)) * unit, float(np.abs(bias).max()))
        if size and not 1e-30 < size < 1e30:
            raise UserError(f"{network.name} has activations of size {size:.0e} at layer {index}: rescale it")
        new_unit = 2.0 ** round(math.log2(size / 8)) if size else unit
        gain, unit = unit / new_unit, new_unit
        z = z * gain + device.array(bias / unit)
        h = z * (z > 0)
        mean, variance = _mean_and_variance(device, z)
        deviation = np.sqrt(variance)
        post_mean, post_variance = _mean_and_variance(device, h)
        order = np.argsort(-mean / (deviation + 1e-30), kind="stable")
        order = np.arange(width) if index in unsorted else order
        padding = -width % device.multiple
        vectors = (bias / unit, mean, deviation, device.fetch(xp.amax(z, axis=0)), post_mean, post_variance)
        bias, *found = (np.pad(vector[order].astype(np.float32), (0, padding)) for vector in vectors)
        height = len(layers[-1].mean) if layers else len(rows)
        arranged = _arrange(device, weights * gain, rows, order, (height, width + padding))
        layers.append(PilotLayer(arranged, bias, np.argsort(order), unit, *found))
        rows = order
    return layers


def _mean_and_variance(device: Device, values: Array) -> tuple[np.ndarray, np.ndarray]:
    mean = device.xp.mean(values, axis=0)
    centred = values - mean
    return device.fetch(mean), device.fetch(device.xp.mean(centred * centred, axis=0))


def _arrange(
    device: Device, weights: Array, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> Array:
    arranged = device.array(device.zeros(shape))
    picked = weights[device.array(rows, "int64")]
    arranged[: len(rows), : len(columns)] = device.take(picked, device.array(columns, "int64"))
    return arranged
