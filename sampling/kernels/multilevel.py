"""Which copies of the network a block uses, and on how many rows.

For any statistic g and any cheap copy of it, ``E[g] = E[g_cheap] + E[g - g_cheap]``. The cheapest level
runs on every row of a batch, and each dearer one corrects it on a prefix of those rows, down to
float32. With variance V and cost C for each term, rows go in proportion to sqrt(V / C), and a given
error costs (sum of sqrt(V C))^2 (Giles, multilevel Monte Carlo, 2008).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from sampling.kernels.device import Copy, Device, Kernel, Pass
from sampling.kernels.pilot import PilotLayer
from sampling.kernels.quantised import make_copy
from sampling.kernels.tally import Pairs
from sampling.layout import PAIR_WORK, PASS_WORK
from sampling.portable.activations import ACTIVATIONS
from sampling.portable.designs import Design
from sampling.portable.library import Array
from sampling.spec import Spec

TRIAL_POINTS = 256
TRIAL_ROUND, TRIAL_BATCHES = 2**40, 4
"""Where the design's usual gain may not hold, it is measured in a round that no bake reaches."""
WHOLE_ROUND = 0.6
"""Roughly what a whole round leaves of the variance between its batches."""
WORTHWHILE = 1.1
"""What a cheap copy must save, since with it fewer points can see a rare event."""
HEAVY_TAIL = 8
"""Where a rare event can move a neuron by this many deviations, 8-bit codes cannot span it."""


@dataclass(frozen=True)
class Level:
    precision: str
    kernel: Kernel
    rows: int
    """It runs on this many leading rows of each batch."""
    complete: bool
    """Whether its copy has every neuron, and codes with room for a rare event."""


@dataclass(frozen=True)
class _Candidate:
    copy: Copy
    kernel: Kernel
    cost: float
    output: np.ndarray

    def level(self, rows: int) -> Level:
        return Level(self.copy.precision, self.kernel, rows, self.copy.complete)


def choose_levels(
    device: Device,
    pairs: Pairs,
    pilot: Sequence[PilotLayer],
    spec: Spec,
    design: Design,
    rng: np.random.Generator,
    first_layer: Callable[[range], Array] | None,
) -> list[Level]:
    """The levels that a trial on fresh points finds cheapest. For tiny networks that is float32 alone.

    The design's gain is measured on the first layers of some batches, if `first_layer` is there to give them.
    """
    first, last = pilot[0].weights, pilot[-1]
    trial = (device.normal(rng, (TRIAL_POINTS // (1 + design.mirrored), first.shape[0])) @ first)[None]
    signs = (1, -1) if design.mirrored else (1,)
    candidates = []
    for precision in _usable_precisions(device, pilot, spec):
        copy = make_copy(device, pilot, precision, spec.stats != "means", spec.pair_layers)
        kernel = device.kernel(copy)
        output = sum(last_layer(device, kernel, pilot, sign * trial) for sign in signs) / len(signs) ** 0.5
        candidates.append(_Candidate(copy, kernel, _cost(device, pairs, copy, kernel, spec), output))

    unit = _relative_units(last)
    variance = float(last.neurons.post_variance @ unit**2) / design.gain
    if first_layer and candidates[1:]:
        start = TRIAL_ROUND * design.batches
        batches, powers = (
            first_layer(range(start, start + TRIAL_BATCHES)),
            _powers(device, pilot, TRIAL_BATCHES),
        )
        trip = Pass(batches, design.mirrored, range(len(batches) + 1), design.points**-0.5)
        candidates[1].kernel.add(trip, powers)
        between = device.fetch(powers)[:, 0, -1, : len(unit)].var(axis=0, ddof=1) @ unit**2
        variance = float(between) * (WHOLE_ROUND if design.batches > 1 else 1)
    variance += 1e-30
    *cheap, exact = candidates
    choices = [(*some, exact) for count in range(len(candidates)) for some in combinations(cheap, count)]
    best = min(choices, key=lambda levels: _effort(levels, variance))
    shares = [math.sqrt(v / level.cost) for v, level in zip(_variances(best, variance), best, strict=True)]
    chosen = [best[0].level(design.rows)]
    for candidate, share in zip(best[1:], shares[1:], strict=True):
        above = chosen[-1].rows
        rows = device.convenient_rows(max(design.rows * share / shares[0], above / 64))
        chosen.append(candidate.level(max(1, min(rows, above // 2))))
    return chosen


def _usable_precisions(device: Device, pilot: Sequence[PilotLayer], spec: Spec) -> list[str]:
    counted = (layer for layer in pilot if spec.stats != "means" or ACTIVATIONS[layer.activation].jumps)
    if spec.precision != "mixed" or any(layer.neurons.crowded.any() for layer in counted):
        return ["float32"]
    heavy = any(layer.neurons.event_ratio() > HEAVY_TAIL for layer in pilot)
    return [precision for precision in device.costs if precision != "int8" or not heavy]


def exact_rows(levels: Sequence[Level]) -> int:
    """The rows of a batch that go through a copy which would show a rare event."""
    return next((level for level in levels if level.complete), levels[-1]).rows


def weighted_runs(levels: Sequence[Level]) -> Iterator[tuple[Level, slice, float]]:
    """The telescoping sum as a weight for each run of rows, so that no row goes through a kernel twice."""
    for level, below in pairwise(levels):
        yield level, slice(below.rows, level.rows), 1 / level.rows
        yield level, slice(0, below.rows), 1 / level.rows - 1 / below.rows
    yield levels[-1], slice(0, levels[-1].rows), 1 / levels[-1].rows


def _variances(levels: Sequence[_Candidate], variance: float) -> list[float]:
    return [variance, *(float((b.output - a.output).var(axis=0).sum()) for a, b in pairwise(levels))]


def _effort(levels: Sequence[_Candidate], variance: float) -> float:
    terms = zip(_variances(levels, variance), levels, strict=True)
    return sum(math.sqrt(v * level.cost) for v, level in terms) ** 2 * (WORTHWHILE if levels[1:] else 1)


def _cost(device: Device, pairs: Pairs, copy: Copy, kernel: Kernel, spec: Spec) -> float:
    products = copy.operations * kernel.overhead * device.costs[copy.precision]
    passes = PASS_WORK * sum(layer.columns for layer in copy.layers)
    slices = sum(PAIR_WORK * copy.layers[layer].columns ** 2 for layer in spec.pair_layers)
    return products + passes + slices * device.costs[pairs.precision]


def last_layer(device: Device, kernel: Kernel, pilot: Sequence[PilotLayer], first_layer: Array) -> np.ndarray:
    """The last layer's activations, less a constant for each neuron, in its largest unit."""
    last, parts = pilot[-1], list[np.ndarray]()
    watchers = {len(pilot) - 1: lambda group, centred: parts.append(device.fetch(centred))}
    kernel.add(Pass(first_layer, False, [0, 1], 1.0, watchers), _powers(device, pilot, 1))
    d = np.concatenate(parts)
    return last.post(np.pad(d, ((0, 0), (0, last.columns - d.shape[1])))) * _relative_units(last)


def _powers(device: Device, pilot: Sequence[PilotLayer], groups: int) -> Array:
    return device.zeros((groups, 2, len(pilot), max(layer.columns for layer in pilot)))


def _relative_units(layer: PilotLayer) -> np.ndarray:
    return layer.neurons.post_unit / layer.neurons.post_unit.max()
