"""A reference as an `xarray.Dataset` that reads only the layers that are used."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from truth.reference import Reference, Variable
from truth.variables import DIMENSIONS


class _Layers(BackendArray):
    def __init__(self, variable: Variable) -> None:
        self.variable, self.shape, self.dtype = variable, variable.shape, np.dtype(np.float64)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        axis = self.variable.axis
        before, wanted, after = key[:axis], key[axis], key[axis + 1 :]
        if isinstance(wanted, slice):
            return self.variable.read(wanted)[(*before, slice(None), *after)]
        return self.variable.read(slice(wanted, wanted + 1 or None))[(*before, 0, *after)]


class Dataset(xarray.Dataset):
    """It differs only in that it can be saved as netCDF, which has no nested attributes."""

    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        flat = self.copy()
        flat.attrs = _flat(self.attrs)
        return xarray.Dataset.to_netcdf(flat, *arguments, **options)


def _flat(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    """What every netCDF library can hold. The classic format's integers have 32 bits."""

    def flat(name: str, value: Any) -> Any:
        texts = isinstance(value, list | tuple) and not (value and all(isinstance(it, Real) for it in value))
        if value is None or isinstance(value, dict) or texts:
            return json.dumps(value)
        if isinstance(value, int) and abs(value) >= 2**31:
            return float(value) if name == "n_samples" else str(value)
        return int(value) if isinstance(value, bool) else value

    return {name: flat(name, value) for name, value in attributes.items()}


def dataset_of(reference: Reference) -> xarray.Dataset:
    variables, flat = {}, {}
    for name, own in reference.variables.items():
        lazy: Any = indexing.LazilyIndexedArray(_Layers(own))
        if id(own.attrs) not in flat:  # most variables share theirs
            flat[id(own.attrs)] = _flat(own.attrs)
        values = indexing.CopyOnWriteArray(lazy)
        variables[name] = xarray.Variable(DIMENSIONS[name], values, flat[id(own.attrs)], fastpath=True)
    axes = {
        "layer": range(reference.attrs["depth"]),
        "neuron": range(reference.attrs["width"]),
        "order": range(1, 5),
        "pair_layer": tuple(reference.pair_layers),
    }
    used = {dimension for name in variables for dimension in DIMENSIONS[name]}
    return Dataset(variables, _coordinates(*(it for it in axes.items() if it[0] in used)), reference.attrs)


@lru_cache(64)
def _coordinates(*axes: tuple[str, Sequence[int]]) -> xarray.Coordinates:
    """A dataset takes a copy, which is quicker than building the indexes."""
    return xarray.Coordinates({name: np.array(values) for name, values in axes})


@dataclass(frozen=True)
class _Held:
    array: xarray.DataArray

    def read(self, layers: slice) -> np.ndarray:
        return self.array.isel(layer=layers, pair_layer=layers, missing_dims="ignore").values


def reference_of(dataset: xarray.Dataset) -> Reference:
    """For reading a dataset that its user may have changed."""
    variables: Any = {name: _Held(array) for name, array in dataset.items()}
    pair_layers = dataset["pair_layer"].values.tolist() if "pair_layer" in dataset.dims else []
    return Reference(dataset.attrs["name"], dataset.attrs, variables, pair_layers)
