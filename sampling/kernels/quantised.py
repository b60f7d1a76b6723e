"""Copies of a network in float32, float16, int16 and int8.

The int8 copy maps each neuron's likely range of h to codes from -128 to 127, folds the steps into the next
layer's rows, and rounds those with one scale for each column. The pilot's mean goes through the exact
weights, so rounding touches only the fluctuations.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sampling.kernels.device import (
    DROP,
    FLOOR,
    GAIN,
    OFFSET,
    SCALE,
    SHIFT,
    THRESHOLD,
    Copy,
    CopyLayer,
    Device,
)
from sampling.kernels.feedback import round_with_feedback
from sampling.kernels.pilot import FAR, Neurons, PilotLayer
from sampling.portable.library import Array

REACH = 4.6
"""Codes cover this many standard deviations around the mean."""
HEADROOM = {False: 1.3, True: 1.6}
"""And this many times as far as the pilot's highest value: for means, and for cumulants.

What is clipped shows only in the correction's few points, so a heavy tail would spoil k4 and its error bars.
"""
WIDE_REACH = 4
"""The int16 copy's codes and sums cover this many of the pilot's units: 13 standard deviations or more."""
DEAD = -2.5
"""The int8 copy leaves out neurons whose mean is this many standard deviations below zero."""
FELT = 2
"""But none, if an event can move the next layer this many deviations beyond the ordinary."""


def make_copy(
    device: Device, pilot: Sequence[PilotLayer], precision: str, cumulants: bool, unsorted: Sequence[int]
) -> Copy:
    """For `cumulants`, neurons that are left out of the next product still get their statistics."""
    layers: list[CopyLayer] = []
    step = code_mean = code_extreme = np.empty(0)
    for index, layer in enumerate(pilot):
        neurons, live = layer.neurons, layer.columns
        felt = any(later.neurons.event_ratio() > FELT for later in pilot[index + 1 : index + 2])
        if precision == "int8" and layer.activation == "relu" and index not in unsorted and not felt:
            live = max(1, int(np.sum(neurons.centre > DEAD * neurons.deviation)))
            live += -live % device.multiple
        columns = layer.columns if cumulants or index == 0 else live
        constants = np.zeros((7, layer.columns))
        constants[[SCALE, GAIN]] = 1
        constants[OFFSET], constants[FLOOR], constants[DROP] = neurons.offset, neurons.floor, neurons.drop
        constants[THRESHOLD] = neurons.zero + neurons.floor - neurons.drop
        weights, read = layer.weights if index else None, (code_mean, code_extreme)
        if precision != "float32":
            if index:
                levels, scale = _levels(
                    device, layer.weights[: len(step), :columns], step, precision, pilot[index - 1]
                )
                carried = device.fetch(device.array(code_mean) @ levels)
                constants[SCALE, :columns], constants[OFFSET, :columns] = scale, -scale * carried
                weights = device.array(levels, precision)
            step, zero = _code_range(layer, precision, HEADROOM[cumulants])
            constants[GAIN], constants[SHIFT] = 1 / step, -zero / step
            step, zero = step[:live], zero[:live]
            code_mean, code_extreme = (neurons.post_mean[:live] - zero) / step, neurons.extreme[:live] / step
        own = np.ascontiguousarray(constants[:, :columns], np.float32)
        scales = _scales(neurons)[:, :columns]
        scales = (
            np.ascontiguousarray(scales)
            if precision == "float32"
            else scales.clip(-FAR, FAR).astype("f4", order="C")
        )
        layers.append(CopyLayer(weights, own, scales, layer.activation, live, *read))
    return Copy(precision, layers)


def _scales(neurons: Neurons) -> np.ndarray:
    unit, post_unit = neurons.unit, neurons.post_unit
    inverse = np.divide(1, post_unit, np.zeros_like(unit), where=post_unit > 0)
    return np.array([unit, neurons.centre * unit, neurons.zero * unit, neurons.level * post_unit, inverse])


def _code_range(layer: PilotLayer, precision: str, headroom: float) -> tuple[np.ndarray, np.ndarray]:
    """Each neuron's step between codes, and the e that code 0 stands for."""
    neurons, relu = layer.neurons, layer.activation == "relu"
    if precision == "int16":  # with a code for a ReLU's zero, which is its commonest value
        step = np.full_like(neurons.floor, WIDE_REACH / 2**15)
        return step, neurons.post_mean - relu * ((neurons.post_mean - neurons.floor) % step)
    reach = REACH * neurons.deviation
    span = np.maximum(reach, np.maximum(neurons.highest, -neurons.lowest)) + neurons.pre_event
    probed = np.where(neurons.pre_event > 0, span, reach)
    ends = -np.maximum(probed, -headroom * neurons.lowest), np.maximum(probed, headroom * neurons.highest)
    if relu:
        low, high = np.maximum(neurons.drop + ends[0], neurons.floor), neurons.drop + ends[1]
    else:
        values = layer.post(np.array([*np.linspace(*ends, 33), np.clip(-neurons.centre, *ends)]))
        low, high, reach = values.min(axis=0), values.max(axis=0), neurons.firing
    step = np.maximum(np.maximum(high - low, reach), 1e-12) / 255
    return step, low + 128 * step if precision == "int8" else neurons.post_mean


def _levels(
    device: Device, weights: Array, step: np.ndarray, precision: str, before: PilotLayer
) -> tuple[Array, np.ndarray]:
    """The copy's weights, still in float32, and each column's scale."""
    xp = device.xp
    levels = weights * device.array(step)[:, None]
    largest = device.fetch(xp.maximum(xp.amax(levels, axis=0), -xp.amin(levels, axis=0)))
    if precision == "int16":
        scale = np.maximum(largest / 32767, WIDE_REACH / 2**31)
    else:
        scale = largest / device.int8_levels + 1e-30
    levels /= device.array(scale)
    if precision == "int8" and device.feedback:
        round_with_feedback(levels, before.covariances, step, device.int8_levels)
    return levels if precision == "float16" else xp.round(levels, out=levels), scale
