"""One run of the engine, kept as the corrector sees it, and the folder that caches such runs."""

from __future__ import annotations

import hashlib
import io
import zipfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import scipy.special

from analytic import portable
from analytic.portable import presets
from analytic.portable.engine import run
from analytic.portable.features import describe
from sampling import Network, UserError
from sampling.devices import resolve
from sampling.portable.namespace import Array, Namespace, NumpyNamespace, TorchNamespace
from truth.store.storage import LocalStorage


@dataclass(frozen=True)
class Example:
    """In the network's own order and units. Only `sigma` has a row for layer 0."""

    inputs: np.ndarray
    slope: np.ndarray
    means: np.ndarray
    trust: np.ndarray
    sigma: np.ndarray


def make_example(network: Network, preset: str, device: str = "cpu") -> Example:
    xp, rows, sigmas = _namespace(device), [], []
    engine = replace(presets.engine_for(xp, preset, network.sizes), corrector=None)
    weights = [xp.array(matrix) for matrix in network.unloaded().weights]
    with np.errstate(all="ignore"):
        for layer, sigma, features in describe(xp, run(xp, weights, engine, taps=True)):
            frame = layer.pre.frame
            sigma = sigma * layer.radial * frame.scale * (1.0 if frame.unit is None else frame.unit)
            sigmas.append(layer.in_network_order(xp, sigma))
            if features is not None:
                inputs, slope = (layer.in_network_order(xp, x) for x in (features.inputs.T, features.slope))
                rows.append((inputs.T, slope, layer.means(xp) * frame.scale, xp.array(layer.trust)))
    arrays = [_on_host(xp.stack(column)) for column in (*zip(*rows, strict=True), sigmas)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise UserError(f"the preset {preset} diverges on {network.name}: use default, or wider networks")
    return Example(*arrays)


def _namespace(device: str) -> Namespace:
    if resolve(device) == "cpu":
        return NumpyNamespace(np, scipy.special)
    import torch

    return TorchNamespace(torch, device="cuda")


def _on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


class ExampleCache:
    """A file for each network, named by all that decides it, so that runs can share a folder."""

    def __init__(self, folder: Path, preset: str) -> None:
        self.storage, self.engine = LocalStorage(folder), f"{presets.fingerprint(preset)} {_source_digest()}"

    def get(self, network: Network) -> Example | None:
        """None if it is absent or damaged."""
        arrays = unpack(self.storage.get(self._file(network)))
        return Example(**arrays) if arrays else None

    def put(self, network: Network, example: Example) -> None:
        self.storage.put({self._file(network): pack(vars(example))})

    def _file(self, network: Network) -> str:
        return hashlib.sha256(f"{self.engine} {network.identity}".encode()).hexdigest()[:32] + ".npz"


def pack(arrays: dict[str, np.ndarray]) -> bytes:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(data: bytes | None) -> dict[str, np.ndarray] | None:
    """None for a missing file, or one that fails its checksums: both can be made again."""
    try:
        return dict(np.load(io.BytesIO(data))) if data else None
    except (zipfile.BadZipFile, ValueError, EOFError):
        return None


@cache
def _source_digest() -> str:
    files = sorted(Path(portable.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
