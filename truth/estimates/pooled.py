"""Independent bakes of one network as one estimate, a run of layers at a time.

A neuron's cumulants are those of the pooled moments, taken about the first bake's mean so that nothing
cancels. Slices are weighted means: their pooled moments would take three times the reading, to move a value
by about 1 / sqrt(samples) of its error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sampling.moments import ACTIVE, POST, PRE, mixture
from truth.estimates.baked import ROUNDING_SHARE, bounded
from truth.estimates.standard_errors import pair_floors
from truth.store.pools import weight
from truth.store.snapshot import Snapshot
from truth.variables import SLICES

ROWS: dict[str, int | slice] = {"means": 0, "post_cumulants": POST, "pre_cumulants": PRE, "p_active": ACTIVE}
"""Of the neuron family."""


@dataclass(frozen=True)
class Run:
    """Consecutive `chunks` of one snapshot's variable, and the `layers` that they are."""

    snapshot: Snapshot
    chunks: slice
    layers: list[int]

    def read(self, name: str) -> np.ndarray:
        return self.snapshot.read(name, self.chunks)


def pooled(name: str, runs: Sequence[Run], activations: Sequence[str]) -> np.ndarray:
    """A variable, or its errors, at the layers of `runs`. `activations` are the whole network's."""
    if len(runs) == 1:
        return runs[0].read(name)
    shares = np.array([weight(run.snapshot.attributes) for run in runs], float)
    shares /= shares.sum()
    if name.endswith("_se"):
        return _errors(name.removesuffix("_se"), runs, shares)
    if name.endswith("cumulants"):
        values = mixture([_unbounded(name, run) for run in runs], shares)
    else:  # about the first, so that what is exact in all of them stays exact
        values = _unbounded(name, runs[0])
        values += sum(
            it * (_unbounded(name, run) - values) for it, run in zip(shares[1:], runs[1:], strict=True)
        )
    return bounded(name, values, [activations[layer] for layer in runs[0].layers])


def _unbounded(name: str, run: Run) -> np.ndarray:
    """As it was sampled: a mean of values that were each moved into their range would be biased."""
    values = run.read(name)
    rows = np.arange(ACTIVE + 1)[ROWS[name]].ravel().tolist() if name in ROWS else []
    table = values if name.endswith("cumulants") else values[None]
    for row, layer, neuron, amount in run.snapshot.attributes.get("overshoot", ()):
        if row in rows and layer in run.layers:
            table[rows.index(row), run.layers.index(layer), neuron] += amount
    return values


def _errors(name: str, runs: Sequence[Run], shares: np.ndarray) -> np.ndarray:
    """Sampling errors and unseen events add in squares. Rounding adds as it is, and so does not shrink."""
    variance, rounding = 0.0, 0.0
    for share, run in zip(shares, runs, strict=True):
        errors = run.read(f"{name}_se")
        own = _rounding(name, run, errors)
        variance += share**2 * (errors * errors - own * own)
        rounding += share * own
    return np.sqrt(variance + rounding * rounding)


def _rounding(name: str, run: Run, errors: np.ndarray) -> np.ndarray | float:
    if ROUNDING_SHARE not in run.snapshot.arrays:
        return 0.0
    span = run.snapshot.read(ROUNDING_SHARE, slice(run.layers[0], run.layers[-1] + 1))
    shares = span[np.subtract(run.layers, run.layers[0])].swapaxes(0, 1).astype(np.float64)
    if name in ROWS:
        return shares[ROWS[name]] * errors
    margins = shares[PRE] * run.snapshot.read("pre_cumulants_se")[:, run.layers]
    return np.minimum(errors, pair_floors(margins, [SLICES.index(name)])[0])
