"""One run of the engine, kept as the corrector sees it, and the folder that caches such runs."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import scipy.special

from analytic import portable
from analytic.portable.correction import layers_of
from analytic.portable.engine import run
from analytic.portable.features import describe
from analytic.portable.learned import Learned, plain
from analytic.training.corrector.own import OwnBase
from sampling import Network, UserError
from sampling.devices import resolve
from sampling.portable.namespace import Namespace, NumpyNamespace, TorchNamespace

Example = dict[str, np.ndarray]
"""`inputs`, `slope`, `means` and `trust` from layer 1 on, and every `sigma`, in the network's own units."""


def make_example(network: Network, base: Learned | OwnBase, device: str = "cpu") -> Example:
    xp: Namespace = NumpyNamespace(np, scipy.special)
    if on_gpu := resolve(device) == "cuda":
        xp = TorchNamespace(import_module("torch"), device="cuda")
    rows, sigmas = [], []
    weights = network.model(xp.array)
    if isinstance(base, OwnBase):
        means, values = base.run(network)
        layers = layers_of(xp, weights, xp.array(means), values, base.features)
    else:
        engine = replace(base.engine.for_model(weights), corrector=None)
        layers = run(xp, weights, engine, taps=True)
    with np.errstate(all="ignore"):
        for layer, sigma, features in describe(xp, layers):
            frame = layer.pre.frame
            sigma = sigma * layer.radial * frame.scale * (1.0 if frame.unit is None else frame.unit)
            sigmas.append(layer.in_network_order(xp, sigma))
            if features is not None:
                inputs, slope = (layer.in_network_order(xp, x) for x in (features.inputs.T, features.slope))
                rows.append((inputs.T, slope, layer.means(xp) * frame.scale, xp.array(layer.trust)))
    stacks = map(xp.stack, (*zip(*rows, strict=True), sigmas))
    arrays = [stack.cpu().numpy() if on_gpu else stack for stack in stacks]
    if not all(np.isfinite(array).all() for array in arrays):
        way_out = "check its taps" if isinstance(base, OwnBase) else "use default, or wider networks"
        raise UserError(f"the engine {base.preset} diverges on {network.name}: {way_out}")
    return dict(zip(("inputs", "slope", "means", "trust", "sigma"), arrays, strict=True))


def cached_at(folder: Path, base: Learned | OwnBase, networks: Iterable[Network]) -> list[Path]:
    """Each example's file, named by all that decides it, so that runs can share a folder."""
    source = b"".join(path.read_bytes() for path in sorted(Path(portable.__file__).parent.glob("*.py")))
    own = base.digest if isinstance(base, OwnBase) else json.dumps(plain(base.engine))
    engine = hashlib.sha256(source + own.encode()).hexdigest()
    digests = (hashlib.sha256(f"{engine} {network.identity}".encode()).hexdigest() for network in networks)
    return [folder / f"{digest[:32]}.npz" for digest in digests]
