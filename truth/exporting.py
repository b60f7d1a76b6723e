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
from truth.reader import References
from truth.serial import Map, serially
from truth.storage import appearing
from truth.variables import DIMENSIONS

if TYPE_CHECKING:
    import xarray

FORMATS = ("whest", "zarr", "npz")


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
        held = [name for name in DIMENSIONS if "_se" not in name and any(name in d for d in datasets)]
        wanted = held if "all" in variables or (format == "zarr" and not variables) else ["means", *variables]
        if unknown := [name for name in wanted if name not in held]:
            raise UserError(f"the store has no variable {unknown[0]!r}: use {', '.join(held)} or all")
        wanted = list(dict.fromkeys(wanted))
        with_errors = [v for name in wanted for v in (name, f"{name}_se") if any(v in d for d in datasets)]
        shapes = sorted({f"{dataset.attrs['width']}x{dataset.attrs['depth']}" for dataset in datasets})
        if format != "zarr" and len(shapes) > 1:
            raise UserError(
                f"--format {format} holds one shape, and the store has {', '.join(shapes[:5])}: "
                f"pick one, as in --only '{shapes[0]}-*'"
            )
        if format == "whest":
            _write_whest(references, datasets, split, path, mapper)
        elif format == "npz":
            from truth.formats.npz import write_npz

            write_npz(datasets, with_errors, path)
        else:
            from truth.formats.plain_zarr import write_zarr

            write_zarr(datasets, with_errors, path)
    return Exported(
        [d.attrs["name"] for d in datasets], wanted, [name for name in held if name not in wanted]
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
    splits: dict[str, list[tuple[xarray.Dataset, dict[str, Any]]]] = {}
    for dataset in datasets:
        name = dataset.attrs["name"]
        if len(set(dataset.attrs["sizes"])) > 1 or (
            "mlp_seed" not in dataset.attrs and references.network(name).biases
        ):
            raise UserError(f"WhestBench has no biases or uneven widths, as {name} has: use --format zarr")
        if np.isnan(dataset["means"].values).any():
            raise UserError(
                f"WhestBench needs every layer's means, and {name} lacks some: "
                "add them with mlptruth bake STORE --samples 1e6, which keeps the more precise layers"
            )
        origins = [snapshot.attributes.get("origin", {}) for snapshot in references.snapshots(name)]
        places = {split or origin["split"]: origin for origin in reversed(origins) if "split" in origin}
        for place, origin in (places or {split or whest.DEFAULT_SPLIT: {}}).items():
            splits.setdefault(place, []).append((dataset, origin))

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
    whest.write_metadata(
        folder, {place: len(splits[place]) for place in sorted(splits, key=lambda s: len(splits[s]))}, facts
    )


def _stacked(network: Network) -> np.ndarray:
    return np.stack(network.weights)
