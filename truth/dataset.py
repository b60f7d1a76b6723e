"""A reference as an `xarray.Dataset` that reads only the layers that are used."""

from __future__ import annotations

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


def dataset_of(reference: Reference) -> xarray.Dataset:
    variables = {}
    for name, own in reference.variables.items():
        lazy: Any = indexing.LazilyIndexedArray(_Layers(own))
        variables[name] = xarray.Variable(DIMENSIONS[name], indexing.CopyOnWriteArray(lazy), own.attrs)
    coordinates = {
        "layer": np.arange(reference.attrs["depth"]),
        "neuron": np.arange(reference.attrs["width"]),
        "order": np.arange(1, 5),
        "pair_layer": np.array(reference.pair_layers),
    }
    used = {dimension for name in variables for dimension in DIMENSIONS[name]}
    return xarray.Dataset(
        variables, {it: coordinates[it] for it in coordinates if it in used}, reference.attrs
    )
