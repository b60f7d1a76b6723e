"""`truth.export`: a store's references in a format that other tools read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sampling.errors import UserError
from sampling.network import Network
from truth.formats.npz import write_npz
from truth.reader import References
from truth.serial import Map, serially
from truth.storage import appearing
from truth.variables import DIMENSIONS

if TYPE_CHECKING:
    import xarray

FORMATS = ("whest", "zarr", "npz")
Entry = tuple["xarray.Dataset", dict[str, Any]]
"""A row's truth, and the labels that it was imported with."""


@dataclass(frozen=True)
class Exported:
    names: list[str]
    variables: list[str]
    left_out: list[str]
    """Variables that the store has and the export does not."""


def export(
    references: References,
    out: str | os.PathLike[str],
    format: str,
    *,
    only: Sequence[str] = (),
    variables: Sequence[str] = (),
    split: str | None = None,
    mapper: Map = serially,
) -> Exported:
    """Write the networks whose names match any pattern in `only` (default: all).

    `out` appears whole or not at all. `variables` default to all for ``zarr``, and to the means for
    ``npz``; each comes with its error.
    """
    if format not in FORMATS:
        raise UserError(f"unknown format {format!r}: use one of {', '.join(FORMATS)}")
    if (split and format != "whest") or (variables and format == "whest"):
        raise UserError("--split goes with --format whest, and --variables with zarr and npz: leave it out")
    with appearing(out) as path:
        datasets = _chosen(references, only)
        held = [name for name in DIMENSIONS if any(name in dataset for dataset in datasets)]
        values = [name for name in held if not name.endswith("_se")]
        if unknown := set(variables) - {"all", *values}:
            raise UserError(f"the store has no variable {min(unknown)!r}: use {', '.join(values)} or all")
        every = "all" in variables or (format == "zarr" and not variables)
        wanted = [name for name in values if every or name in ("means", *variables)]
        with_errors = [name for name in held if name.removesuffix("_se") in wanted]
        if format != "zarr":
            _check_one_shape(datasets, format)
        if format == "whest":
            _write_whest(references, datasets, split, path, mapper)
        elif format == "npz":
            write_npz(datasets, with_errors, path)
        else:
            from truth.formats.plain_zarr import write_zarr

            write_zarr(datasets, with_errors, path)
    left_out = [name for name in values if name not in wanted]
    return Exported([dataset.attrs["name"] for dataset in datasets], wanted, left_out)


def _check_one_shape(datasets: Sequence[xarray.Dataset], format: str) -> None:
    shapes = sorted({f"{dataset.attrs['width']}x{dataset.attrs['depth']}" for dataset in datasets})
    if len(shapes) > 1:
        raise UserError(
            f"--format {format} holds one shape, and the store has {', '.join(shapes[:5])}: "
            f"pick one, as in --only '{shapes[0]}-*'"
        )


def _chosen(references: References, patterns: Sequence[str]) -> list[xarray.Dataset]:
    names = list(references)
    if not names:
        raise UserError(f"{references.store.storage.location} has no such truth to export: see mlptruth info")
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UserError(f"no network is named like {pattern!r}: see mlptruth info for the names")
    return [references[name] for name in names if any(fnmatchcase(name, p) for p in patterns or ["*"])]


def _write_whest(
    references: References, datasets: Sequence[xarray.Dataset], split: str | None, folder: Path, mapper: Map
) -> None:
    """Imported networks keep their splits, order and labels; `split` puts all networks in one."""
    from importlib.metadata import version

    from truth.formats import whest

    if split is not None and not whest.SPLIT.fullmatch(split):
        raise UserError(f"WhestBench does not allow the split name {split!r}: use a-z, digits and hyphens")
    splits: dict[str, list[Entry]] = {}
    for dataset in datasets:
        for place, entry in _entries(references, dataset, split).items():
            splits.setdefault(place or whest.DEFAULT_SPLIT, []).append(entry)

    width, depth = datasets[0].attrs["width"], datasets[0].attrs["depth"]
    for place, entries in splits.items():
        entries.sort(key=lambda entry: entry[1].get("mlp_id", np.inf))
        networks = (references.network(dataset.attrs["name"]) for dataset, _ in entries)
        stacks = mapper(_stacked, networks, len(entries))
        rows = (whest.Row(weights, *entry) for weights, entry in zip(stacks, entries, strict=True))
        whest.write_split(folder, place, rows, len(entries), 4 * depth * width * width)
    facts = {
        "width": width,
        "depth": depth,
        "n_samples": min(dataset.attrs["n_samples"] for dataset in datasets),
        "effective_samples": min(dataset.attrs["effective_samples"] for dataset in datasets),
        "noise_floor": float(np.mean([dataset.attrs["noise_floor"] for dataset in datasets])),
        "mlptruth_version": version("mlptruth"),
    }
    whest.write_metadata(folder, {place: len(entries) for place, entries in splits.items()}, facts)


def _entries(references: References, dataset: xarray.Dataset, split: str | None) -> dict[str | None, Entry]:
    """A network's row in each split that it was imported from. No split takes the truth of another."""
    name = dataset.attrs["name"]
    if len(set(dataset.attrs["sizes"])) > 1 or references.network(name).biases:
        raise UserError(f"WhestBench has no biases or uneven widths, as {name} has: use --format zarr")
    if np.isnan(dataset["means"].values).any():
        raise UserError(
            f"WhestBench needs every layer's means, and {name} lacks some: "
            "add them with mlptruth bake STORE --samples 1e6, which keeps the more precise layers"
        )
    entries: dict[str | None, Entry] = {}
    for snapshot in references.snapshots(name):
        if "split" in (origin := snapshot.attributes.get("origin", {})):
            own = references.pick(key=snapshot.key)[name] if "split" in dataset.attrs else dataset
            entries.setdefault(split or origin["split"], (own, origin))
    return entries or {split: (dataset, {})}


def _stacked(network: Network) -> np.ndarray:
    return np.stack(network.weights)
