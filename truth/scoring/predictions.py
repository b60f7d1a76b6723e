"""Predictions that were made elsewhere, as an ``.npz``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sampling.errors import UserError
from truth.formats.arrays import load_numpy
from truth.scoring.prediction_keys import places
from truth.scoring.rules import Rules
from truth.scoring.scores import Attempt
from truth.scoring.targets import Target


def load_predictions(
    path: Path, targets: Sequence[Target], rules: Mapping[tuple[int, ...], Rules]
) -> list[Attempt]:
    """One run for each target. An array is (depth, width), or a vector for the last layer alone."""
    loaded = load_numpy(path)
    file = loaded if isinstance(loaded, dict) else {"means": loaded}
    try:
        placed = zip(targets, places(file, targets), strict=True)
        return [_run(file, target, *place, rules[target.sizes]) for target, place in placed]
    except UserError as error:
        raise UserError(f"cannot score {path}: {error}") from None


def _run(
    file: dict[str, np.ndarray], target: Target, key: str, row: int | None, rows: int, rules: Rules
) -> Attempt:
    given = file[key] if row is None else _row(file, key, row, rows)
    if given.dtype.kind not in "fiu":
        raise UserError(f"the means of {target.name} have dtype {given.dtype}: give real numbers")
    depth, width = target.means.shape
    if given.squeeze().ndim < 2 and given.size == target.sizes[-1] < width:
        given = np.append(given, np.full(width - given.size, np.nan))
    layers = np.ravel(file.get("layer", range(depth) if given.size == depth * width else -1))
    if layers.dtype.kind not in "iu" or depth - 1 not in layers % depth or layers.max() >= depth:
        raise UserError(f"layer is {layers.tolist()}: name layers from 0 to {depth - 1}, the last among them")
    if given.squeeze().shape != tuple(size for size in (len(layers), width) if size != 1):
        raise UserError(
            f"the means of {target.name} have shape {given.shape}: give {(depth, width)}, "
            f"or {target.sizes[-1:]} for the last layer"
        )
    means = np.full((depth, width), np.nan)
    means[layers] = given.reshape(-1, width)
    flops = _flops(file, row, rows)
    means[~(np.abs(means) <= np.finfo(np.float32).max)] = np.nan
    if np.isnan(means[-1, : target.sizes[-1]]).any():
        return Attempt(None, flops, failure="the last layer holds NaN or infinity")
    if flops and flops > rules.budget:
        return Attempt(None, flops, failure=f"overspent the budget of {rules.budget:,} FLOPs")
    return Attempt(means, flops)


def _row(file: dict[str, np.ndarray], name: str, row: int, rows: int) -> np.ndarray:
    if rows == 1:
        return file[name]
    if file[name].shape[:1] != (rows,):
        raise UserError(f"{name} has shape {file[name].shape}: give a row for each of the {rows} networks")
    return file[name][row]


def _flops(file: dict[str, np.ndarray], row: int | None, rows: int) -> float | None:
    if "flops" not in file:
        return None
    flops = file["flops"] if file["flops"].size == 1 else _row(file, "flops", row or 0, rows)
    if flops.size != 1 or flops.dtype.kind not in "fiu" or not 0 <= flops.item() < np.inf:
        raise UserError("flops must be one number of at least zero, or one for each row of means")
    return float(flops.item())
