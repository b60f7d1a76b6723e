"""A bake's total as the arrays and attributes of a snapshot, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from sampling.gaussian import first_layer_cumulants, first_layer_slices, is_nonnegative
from sampling.moments import ACTIVE, POST, PRE, Table
from sampling.network import Network
from sampling.spec import FORMAT, Spec
from sampling.sums import Scales, Sums
from truth.estimates.standard_errors import final_mse_parts, is_calibrated, rounding_errors, standard_errors
from truth.estimates.total import Total
from truth.store.snapshot import Contents, Snapshot
from truth.variables import SLICES

COUNTS = ("blocks", "batches", "exact_points", "degrees")
ROUNDING_SHARE = "rounding_share"
"""An array for pooling, as (layer, row, neuron): rounding over the whole error."""
NOTABLE_SHARE, NOTABLE_MOVE = 0.03, 0.01
"""Of an error: the least rounding, and the least move by `bounded`, that a pool is told of."""
STEADY = 30
"""Up to this |mean| / sd, float32 about zero errs by less than 10^10 samples do."""


def contents_of(total: Total, network: Network, provenance: dict[str, Any]) -> Contents:
    """What readers want (values and errors), and what a later bake needs to go on (the sums)."""
    spec, width = total.spec, total.sizes[1]
    values, errors = total.cumulants(), standard_errors(total)
    arrays = {"layer0_sampled": np.array([values["neuron"][0, 0, :width], errors["neuron"][0, 0, :width]])}

    first = network.first_weights
    exact = first_layer_cumulants(
        first, network.biases[0] if network.biases else None, network.activations[0]
    )
    values["neuron"][:, 0, :width] = exact[: len(values["neuron"])]
    errors["neuron"][:, 0] = 0
    if 0 in spec.pair_layers:
        values["pair"][:, 0, :width, :width], errors["pair"][:, 0] = first_layer_slices(first), 0
    neuron = values["neuron"]
    sampled = neuron.copy()
    neuron[POST] = bounded("post_cumulants", neuron[POST], network.activations)
    neuron[ACTIVE:] = bounded("p_active", neuron[ACTIVE:], network.activations)
    moved = np.argwhere(np.abs(sampled - neuron) > NOTABLE_MOVE * errors["neuron"]).tolist()
    share = rounding_errors(total.pooled()) / np.where(errors["neuron"] > 0, errors["neuron"], np.inf)
    if share.max() > NOTABLE_SHARE:
        arrays[ROUNDING_SHARE] = share.swapaxes(0, 1).astype(np.float32)
    arrays |= _variables(values, total, "") | _variables(errors, total, "_se")

    for name, part in total.parts.items():
        arrays |= {f"{name}_{family}_moments": array for family, array in part.moments.items()}
        arrays |= {f"{name}_{family}_scatter": array for family, array in part.scatter.items()}
    arrays |= {f"round_{family}_scatter": array for family, array in total.round_scatter.items()}
    if total.scales:
        arrays["scales"] = np.array(list(vars(total.scales).values()))

    floors = final_mse_parts(total)
    noise, variance = sum(floors), float(neuron[1, -1, : total.sizes[-1]].mean())
    attributes = {
        "spec": asdict(spec),
        "sampling_format": FORMAT,
        "n_samples": total.samples,
        "effective_samples": variance / noise if noise else float(total.samples),
        "noise_floor": noise,
        "rounding_floor": floors[-1],
        "overshoot": [[*place, float(sampled[*place] - neuron[*place])] for place in moved],
        "avg_variance": variance,
        "calibrated": bool(is_calibrated(total)),
        "rounds": total.rounds,
        "layers": list(range(network.depth)),
        "pair_layers": list(spec.pair_layers),
        "parts": {
            name: {count: getattr(part, count) for count in COUNTS} for name, part in total.parts.items()
        },
    }
    return Contents(total.blocks, arrays, attributes | _centring(total, network, neuron) | provenance)


def bounded(name: str, values: np.ndarray, activations: Sequence[str]) -> np.ndarray:
    """A correction can push a rare neuron just out of its range; the nearest possible value is closer."""
    least = np.where([is_nonnegative(it) for it in activations], 0, -np.inf)[:, None]
    if name == "post_cumulants":
        return np.array([np.maximum(values[0], least), np.maximum(values[1], 0), *values[2:]])
    return (
        np.maximum(values, least) if name == "means" else values.clip(0, 1) if name == "p_active" else values
    )


def _centring(total: Total, network: Network, neuron: np.ndarray) -> dict[str, bool]:
    """What tells a pool whether sums from sampling format 1 may join it. Only biases make a neuron steady."""
    if not network.biases:
        return {}
    if total.scales is None or not total.scales.origin.any():
        return {"uncentred": True}
    means, variances = neuron[0:ACTIVE:4], neuron[1:ACTIVE:4]
    return {"steady": bool((np.abs(means) > STEADY * np.sqrt(np.abs(variances))).any())}


def total_of(snapshot: Snapshot, sizes: tuple[int, ...]) -> Total:
    def table(prefix: str, kind: str) -> Table:
        names = {family: f"{prefix}_{family}_{kind}" for family in ("neuron", "pair")}
        return {family: snapshot.read(name) for family, name in names.items() if name in snapshot.arrays}

    scales = None
    if "scales" in snapshot.arrays:  # a field that is not stored is zero
        stored = snapshot.read("scales")
        scales = Scales(*stored, *np.zeros_like(stored)[: len(fields(Scales)) - len(stored)])
    parts = {
        name: Sums(**counts, moments=table(name, "moments"), scatter=table(name, "scatter"), scales=scales)
        for name, counts in snapshot.attributes["parts"].items()
    }
    between_rounds = table("round", "scatter")
    if snapshot.attributes["sampling_format"] == 1:
        between_rounds = {
            family: _shared_out(sums, parts["closed"].scatter[family])
            for family, sums in between_rounds.items()
        }
    return Total(sizes, Spec(**snapshot.attributes["spec"]), **parts, round_scatter=between_rounds)


def _shared_out(layer_sums: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Sampling format 1 kept the scatter between rounds only as its sum over each layer."""
    within = tuple(range(2, scatter.ndim))
    whole = scatter.sum(within, keepdims=True)
    return np.expand_dims(layer_sums, within) * np.divide(
        scatter, whole, np.zeros_like(scatter), where=whole > 0
    )


def _variables(table: Table, total: Total, suffix: str) -> dict[str, np.ndarray]:
    absent = np.arange(max(total.sizes[1:])) >= np.array(total.sizes[1:])[:, None]
    neuron = np.where(absent, np.nan, table["neuron"])
    variables = {"means": neuron[0]}
    if total.spec.stats != "means":
        variables |= {
            "post_cumulants": neuron[POST],
            "pre_cumulants": neuron[PRE],
            "p_active": neuron[ACTIVE],
        }
    if layers := list(total.spec.pair_layers):
        outside = absent[layers, :, None] | absent[layers, None, :]
        variables |= dict(zip(SLICES, np.where(outside, np.nan, table["pair"]), strict=True))
    return {name + suffix: array for name, array in variables.items()}
