"""One ordinary Zarr group with a `network` dimension, for ``xarray.open_zarr``. NaN pads smaller networks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import xarray
import zarr
from zarr.codecs import Crc32cCodec

from sampling.errors import UserError
from sampling.network import Network
from truth.estimates.imported import Source
from truth.formats.npz import KNOWN, NO_SEED
from truth.reference import Reference
from truth.store.tree import Store
from truth.variables import DIMENSIONS, PAIR, SLICES

LABELS = (
    *("width", "depth", "activations", "mlp_seed", "weights_sha256", "key"),
    *("n_samples", "effective_samples", "noise_floor", "avg_variance", "calibrated"),
)
CHUNK_BYTES = 2**20
"""Small networks share a chunk, since each costs a file and a millisecond."""


def write_zarr(
    chosen: Sequence[Reference], variables: Sequence[str], path: Path, store: Store, own: Iterable[Network]
) -> None:
    """Each of the networks `own` gets the group ``weights/NAME``."""
    depth, width = (max(reference.attrs[name] for reference in chosen) for name in ("depth", "width"))
    pair_layers = sorted({layer for reference in chosen for layer in reference.pair_layers})
    axes = {"layer": range(depth), "order": range(1, 5), "pair_layer": pair_layers}
    axes |= dict.fromkeys(("neuron", "row", "column"), range(width))
    used = {dimension for name in variables for dimension in DIMENSIONS[name]}
    coordinates = {name: (name, np.array(values)) for name, values in axes.items() if name in used}
    for label in ("name", *LABELS):
        values = [reference.attrs.get(label, NO_SEED) for reference in chosen]
        column = np.array(values, dtype=object if isinstance(values[0], str) else None)
        coordinates["network" if label == "name" else label] = ("network", column)
    xarray.Dataset(coords=coordinates).to_zarr(path, zarr_format=3, consolidated=False)

    group = zarr.open_group(path, mode="r+")
    for name in variables:
        pairs = DIMENSIONS[name] == PAIR
        shape = tuple(len(axes[dimension]) for dimension in DIMENSIONS[name])
        rows = min(len(chosen), max(1, CHUNK_BYTES // (8 * math.prod(shape))))
        array = group.create_array(
            name,
            shape=(len(chosen), *shape),
            chunks=(1, 1, *shape[1:]) if pairs else (rows, *shape),
            dtype="float64",
            fill_value=np.nan,
            compressors=Crc32cCodec(),
            dimension_names=("network", *DIMENSIONS[name]),
        )
        if pairs:
            _write_slices(array, name, chosen, pair_layers)
        else:
            found = store.each(partial(_padded, name, shape), chosen)
            for start in range(0, len(chosen), rows):
                array[start : start + rows] = np.stack(list(islice(found, rows)))
    for network in own:
        arrays = {}
        for layer, matrix in enumerate(network.weights):
            arrays[f"weights{layer}"] = xarray.Variable((f"size{layer}", f"size{layer + 1}"), matrix)
        for layer, bias in enumerate(network.biases or ()):
            arrays[f"bias{layer}"] = xarray.Variable(f"size{layer + 1}", bias)
        xarray.Dataset(arrays).to_zarr(
            path, group=f"weights/{network.name}", zarr_format=3, consolidated=False
        )
    with warnings.catch_warnings(action="ignore"):  # that consolidation is not yet in Zarr 3's specification
        zarr.consolidate_metadata(path)


def read_zarr(path: Path) -> tuple[Iterator[Source], int]:
    """An export's networks, and their number."""
    with _reading(path):
        export = xarray.open_zarr(path, chunks=None)
        labels = {name: export[name].values.tolist() for name in ("network", *LABELS) if name in export}
    rows = [dict(zip(labels, values, strict=True)) for values in zip(*labels.values(), strict=True)]
    for name in labels["network"]:
        if not Store.is_name(name) or not ((path / "weights" / name).is_dir() or Network.from_name(name)):
            raise UserError(
                f"{path} lacks the weights of {name}: export it --with-weights, or copy its store"
            )

    def sources() -> Iterator[Source]:
        with _reading(path):
            names = [name for name in DIMENSIONS if name in export]
            layers = export["pair_layer"].values if "pair_layer" in export.dims else np.zeros(0, int)
            for row, *values in zip(rows, *(_each_row(export[name].variable) for name in names), strict=True):
                yield _source(row, dict(zip(names, values, strict=True)), layers, path)

    return sources(), len(rows)


def _each_row(variable: xarray.Variable) -> Iterator[np.ndarray]:
    """Each chunk is read once."""
    rows = variable.encoding["chunks"][0]
    for start in range(0, len(variable), rows):
        yield from variable[start : start + rows].values


def _source(
    row: dict[str, Any], padded: dict[str, np.ndarray], pair_layers: np.ndarray, path: Path
) -> Source:
    held = np.zeros(len(pair_layers), bool)
    for name in padded.keys() & SLICES:
        held |= ~np.isnan(padded[name]).all(axis=(1, 2))
    own: dict[str, Any] = {"order": slice(None), "layer": slice(row["depth"]), "pair_layer": held}
    arrays = {
        name: values[tuple(own.get(it, slice(row["width"])) for it in DIMENSIONS[name])]
        for name, values in padded.items()
    }
    arrays = {name: values for name, values in arrays.items() if not np.isnan(values).all()}
    known = {name: row[name] for name in KNOWN} | {"pair_layers": pair_layers[held].tolist()}
    return Source(_network(row, path), row["n_samples"], arrays, known)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged or is not an export ({error}): export it again") from None


def _network(row: dict[str, Any], path: Path) -> Network:
    name = row["network"]
    if not (path / "weights" / name).is_dir() and (seeded := Network.from_name(name)):
        return seeded
    with _reading(path):
        own = xarray.open_zarr(path, group=f"weights/{name}", chunks=None, consolidated=False)
        weights = [own[f"weights{layer}"].values for layer in range(row["depth"])]
        biases = [own[f"bias{layer}"].values for layer in range(row["depth"])] if "bias0" in own else None
    network = Network.from_weights(weights, biases, name, row["activations"])
    if network.sha256 != row["weights_sha256"]:
        raise UserError(f"the weights of {name} in {path} are not those that were baked: export it again")
    return network


def _padded(name: str, shape: tuple[int, ...], reference: Reference) -> np.ndarray:
    values = np.full(shape, np.nan)
    if variable := reference.variables.get(name):
        values[tuple(map(slice, variable.shape))] = variable.read()
    return values


def _write_slices(array: zarr.Array, name: str, chosen: Sequence[Reference], pair_layers: list[int]) -> None:
    """A layer at a time, since all of a network's may not fit in memory."""
    for row, reference in enumerate(chosen):
        width = reference.attrs["width"]
        for place, layer in enumerate(reference.pair_layers if name in reference.variables else ()):
            (values,) = reference.read(name, slice(place, place + 1))
            array[row, pair_layers.index(layer), :width, :width] = values
