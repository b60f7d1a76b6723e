"""`truth.export`: a store's references in a format that other tools read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sampling.errors import UserError
from sampling.network import Network
from truth.formats.npz import write_npz
from truth.reader import References
from truth.reference import Reference
from truth.selector import Selector
from truth.store.storage import appearing
from truth.store.tree import Map, serially
from truth.variables import DIMENSIONS

FORMATS = ("whest", "zarr", "npz")
Entry = tuple[Reference, dict[str, Any]]
"""A row's truth, and the labels that it was imported with."""


@dataclass(frozen=True)
class Exported:
    names: list[str]
    variables: list[str]
    left_out: list[str]
    """Variables that the store has and the export does not."""
    without_weights: list[str]
    """Networks that the export does not define, since no seed gives them."""


def export(
    references: References,
    out: str | os.PathLike[str],
    format: str,
    *,
    only: str | Sequence[str] = (),
    variables: str | Sequence[str] = (),
    split: str | None = None,
    with_weights: bool = False,
    mapper: Map = serially,
) -> Exported:
    """Write `references` to the new path `out`, whole or not at all, in the `format` whest, zarr or npz.

    `only` holds patterns of names (default: all). `variables` default to all for ``zarr``, and to the means
    for ``npz``; each comes with its error. `split` names one for ``whest``, whose weights `mapper` rebuilds.
    The other formats hold the weights and biases of your own networks only `with_weights`.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> truth.export(truth.open("run.zarr"), "labels.npz", "npz", only="16x3-*").names
    ['16x3-7']
    """
    if format not in FORMATS:
        raise UserError(f"unknown format {format!r}: use one of {', '.join(FORMATS)}")
    if (split and format != "whest") or (variables and format == "whest"):
        raise UserError("--split goes with --format whest, and --variables with zarr and npz: leave it out")
    only, variables = ([given] if isinstance(given, str) else given for given in (only, variables))
    with appearing(out) as path:
        chosen = Selector(only=only).read(references, references.find)
        held = [name for name in DIMENSIONS if any(name in reference.variables for reference in chosen)]
        values = [name for name in held if not name.endswith("_se")]
        if unknown := set(variables) - {"all", *values}:
            raise UserError(f"the store has no variable {min(unknown)!r}: use {', '.join(values)} or all")
        every = "all" in variables or (format == "zarr" and not variables)
        wanted = [name for name in values if every or name in ("means", *variables)]
        with_errors = [name for name in held if name.removesuffix("_se") in wanted]
        unseeded = [it.name for it in chosen if not it.attrs.keys() & {"seed", "mlp_seed"}]
        own = map(references.network, unseeded if with_weights else ())
        if format != "zarr":
            _check_one_shape(chosen, format)
        if format == "whest":
            _write_whest(references, chosen, split, path, mapper)
        elif format == "npz":
            write_npz(chosen, with_errors, path, references.store, own)
        else:
            from truth.formats.plain_zarr import write_zarr

            write_zarr(chosen, with_errors, path, references.store, own)
    left_out = [name for name in values if name not in wanted]
    undefined = [] if with_weights or format == "whest" else unseeded
    return Exported([reference.name for reference in chosen], wanted, left_out, undefined)


def _check_one_shape(chosen: Sequence[Reference], format: str) -> None:
    shapes = sorted({f"{reference.attrs['width']}x{reference.attrs['depth']}" for reference in chosen})
    if len(shapes) > 1:
        raise UserError(
            f"--format {format} holds one shape, and the store has {', '.join(shapes[:5])}: "
            f"pick one, as in --only '{shapes[0]}-*'"
        )


def _write_whest(
    references: References, chosen: Sequence[Reference], split: str | None, folder: Path, mapper: Map
) -> None:
    """Imported networks keep their splits, order and labels; `split` puts all networks in one."""
    from importlib.metadata import version

    from truth.formats import whest

    if split is not None and not whest.SPLIT.fullmatch(split):
        raise UserError(f"WhestBench does not allow the split name {split!r}: use a-z, digits and hyphens")
    splits: dict[str, list[Entry]] = {}
    for found in references.store.each(lambda reference: _entries(references, reference, split), chosen):
        for place, entry in found.items():
            splits.setdefault(place or whest.DEFAULT_SPLIT, []).append(entry)

    width, depth = chosen[0].attrs["width"], chosen[0].attrs["depth"]
    for place, entries in splits.items():
        entries.sort(key=lambda entry: entry[1].get("mlp_id", np.inf))
        networks = (references.network(reference.name) for reference, _ in entries)
        stacks = mapper(_stacked, networks, len(entries))
        rows = ((weights, *entry) for weights, entry in zip(stacks, entries, strict=True))
        whest.write_split(folder, place, rows, len(entries), 4 * depth * width * width)
    facts = {
        "width": width,
        "depth": depth,
        "n_samples": min(reference.attrs["n_samples"] for reference in chosen),
        "effective_samples": min(reference.attrs["effective_samples"] for reference in chosen),
        "noise_floor": float(np.mean([reference.attrs["noise_floor"] for reference in chosen])),
        "mlptruth_version": version("mlptruth"),
    }
    whest.write_metadata(folder, {place: len(entries) for place, entries in splits.items()}, facts)


def _entries(references: References, reference: Reference, split: str | None) -> dict[str | None, Entry]:
    """A network's row in each split that it was imported from. No split takes the truth of another."""
    name = reference.name
    if len(set(reference.attrs["sizes"])) > 1 or references.store.has_biases(name):
        raise UserError(f"WhestBench has no biases or uneven widths, as {name} has: use --format zarr")
    if set(reference.attrs["activations"].split(",")) != {"relu"}:
        raise UserError(
            f"WhestBench has a ReLU after every layer, and {name} has not: use --format zarr or npz"
        )
    if np.isnan(reference.read("means")).any():
        raise UserError(
            f"WhestBench needs every layer's means, and {name} lacks some: "
            "add them with mlptruth bake STORE --samples 1e6, which keeps the more precise layers"
        )
    entries: dict[str | None, Entry] = {}
    for snapshot in references.snapshots(name):
        if "split" in (origin := snapshot.attributes.get("origin", {})):
            own = reference
            if "split" in reference.attrs:
                own = Reference.of(name, references.store.record(name), [snapshot])
            entries.setdefault(split or origin["split"], (own, origin))
    return entries or {split: (reference, {})}


def _stacked(network: Network) -> np.ndarray:
    return np.stack(network.weights)
