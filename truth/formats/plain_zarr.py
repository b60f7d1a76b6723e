"""One ordinary Zarr group with a `network` dimension, for ``xarray.open_zarr``. NaN pads smaller networks."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray
import zarr
from zarr.codecs import Crc32cCodec

from truth.formats.npz import NO_SEED
from truth.variables import DIMENSIONS, PAIR

LABELS = (
    *("width", "depth", "mlp_seed", "weights_sha256", "key"),
    *("n_samples", "effective_samples", "noise_floor", "avg_variance", "calibrated"),
)


def write_zarr(datasets: Sequence[xarray.Dataset], variables: Sequence[str], path: Path) -> None:
    depth, width = (max(dataset.attrs[name] for dataset in datasets) for name in ("depth", "width"))
    pair_layers = sorted({int(layer) for dataset in datasets for layer in dataset.get("pair_layer", ())})
    axes = {"layer": range(depth), "order": range(1, 5), "pair_layer": pair_layers}
    axes |= dict.fromkeys(("neuron", "row", "column"), range(width))
    used = {dimension for name in variables for dimension in DIMENSIONS[name]}
    coordinates = {name: (name, np.array(values)) for name, values in axes.items() if name in used}
    for label in ("name", *LABELS):
        values = [dataset.attrs.get(label, NO_SEED) for dataset in datasets]
        column = np.array(values, dtype=object if isinstance(values[0], str) else None)
        coordinates["network" if label == "name" else label] = ("network", column)
    xarray.Dataset(coords=coordinates).to_zarr(path, zarr_format=3, consolidated=False)

    group = zarr.open_group(path, mode="r+")
    for name in variables:
        pairs = DIMENSIONS[name] == PAIR
        shape = tuple(len(axes[dimension]) for dimension in DIMENSIONS[name])
        array = group.create_array(
            name,
            shape=(len(datasets), *shape),
            chunks=(1, 1, *shape[1:]) if pairs else (1, *shape),
            dtype="float64",
            fill_value=np.nan,
            compressors=Crc32cCodec(),
            dimension_names=("network", *DIMENSIONS[name]),
        )
        for index, dataset in enumerate(datasets):
            if name in dataset and pairs:
                for layer in dataset[name]:
                    _place(array, (index, pair_layers.index(int(layer["pair_layer"]))), layer.values)
            elif name in dataset:
                _place(array, (index,), dataset[name].values)
    with warnings.catch_warnings(
        action="ignore"
    ):  # that consolidation is not yet in the Zarr 3 specification
        zarr.consolidate_metadata(path)


def _place(array: zarr.Array, where: tuple[int, ...], values: np.ndarray) -> None:
    corner: tuple[int | slice, ...] = (*where, *(slice(size) for size in values.shape))
    array[corner] = values
