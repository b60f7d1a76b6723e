"""`truth.verify`: every file against its digest, the weights, and layer 0 against its closed form."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from sampling.gaussian import first_layer_cumulants
from sampling.network import Network
from truth.store.nodes import DamagedError
from truth.store.snapshot import Snapshot, SnapshotGoneError
from truth.store.tree import WEIGHTS, Map, Store, serially

ROUNDING = 1e-5
"""What float32 may add to an error, relative to the size of the pre-activation."""


@dataclass
class Verdict:
    name: str
    """A network's name, or ``""`` for the store's own marker."""
    snapshots: int = 0
    """Those whose files are whole."""
    problems: list[str] = field(default_factory=list)
    layer0_z: float | None = None
    """The root mean square of layer 0's errors, each in its standard errors: the largest over the specs."""


@dataclass(frozen=True)
class _Case:
    """What the store says of a network, to be held against the network itself."""

    verdict: Verdict
    network: Network | None
    digests: dict[str, str]
    first_layers: dict[str, np.ndarray]
    """For each current snapshot, the sampled means of layer 0 and their errors."""


def verify(
    location: str | os.PathLike[str], mapper: Map = serially, *, only: str | Sequence[str] = ()
) -> list[Verdict]:
    """A verdict for each network of the store at `location`, or `only` those named like these patterns.

    It changes nothing, and reads the files here. Rebuilding the weights, which is the dear part,
    goes through `mapper`.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> [(verdict.name, verdict.problems) for verdict in truth.verify("run.zarr")]
    [('16x3-7', [])]
    """
    store, root = Store.open(location).narrowed(only), Verdict("")
    with _noting(root):
        store.node("")
    names = [name for name in store.names() if store.storage.children(name)]
    verdicts = list(mapper(_judge, (_read(store, name) for name in names), len(names)))
    return [verdict for verdict in (root, *verdicts) if verdict.snapshots or verdict.problems]


@contextmanager
def _noting(verdict: Verdict) -> Iterator[None]:
    try:
        with suppress(KeyError, SnapshotGoneError):  # a stray folder, or a bake at work
            yield
    except DamagedError as error:
        verdict.problems.append(error.fault)


def _read(store: Store, name: str) -> _Case:
    verdict, network, digests, first_layers = Verdict(name), None, {}, {}
    with _noting(verdict):
        store.record(name)
    for key in (WEIGHTS, *store.keys(name)):
        with _noting(verdict):
            store.node(f"{name}/{key}")
        whole = []
        for _, found in store.history(name, key).inspect():
            if isinstance(found, Snapshot):
                whole.append(found)
            else:
                verdict.problems += [error.fault for error in found]
        verdict.snapshots += len(whole)
        if whole and key != WEIGHTS:
            where = f"{store.storage.location}/{whole[0].path}"
            digests[where] = whole[0].attributes["weights_sha256"]
            with _noting(verdict):
                if 0 in whole[0].attributes["layers"]:
                    first_layers[where] = _first_layer(whole[0])
    with _noting(verdict), warnings.catch_warnings(action="ignore"):  # what it would warn of is noted
        network = store.network(name) if digests else None
    return _Case(verdict, network, digests, first_layers)


def _first_layer(snapshot: Snapshot) -> np.ndarray:
    """A bake stores the closed form as layer 0's truth, and keeps what it sampled for this check."""
    if "layer0_sampled" in snapshot.arrays:
        return snapshot.read("layer0_sampled")
    return np.concatenate([snapshot.read(name, slice(1)) for name in ("means", "means_se")])


def _judge(case: _Case) -> Verdict:
    verdict, network = case.verdict, case.network
    if network is None:
        return verdict
    for where, digest in case.digests.items():
        if digest != network.sha256:
            verdict.problems.append(f"{where} is the truth of other weights than those of {network.name}")
    exact = first_layer_cumulants(
        network.weights[0], network.biases[0] if network.biases else None, network.activations[0]
    )
    size = np.sqrt(exact[4] ** 2 + exact[5] + exact[0] ** 2) + np.finfo(np.float32).tiny
    limit = 2 + 5 / min(network.sizes[:2]) ** 0.5  # a narrow layer's errors have few degrees of freedom
    for where, first in case.first_layers.items():
        means, errors = first[:, : network.sizes[1]]
        z = float(np.sqrt(np.mean(((means - exact[0]) / np.hypot(errors, ROUNDING * size)) ** 2)))
        verdict.layer0_z = max(z, verdict.layer0_z or 0)
        if not z < limit:
            verdict.problems.append(f"{where} has layer 0 off its closed form by {z:.1f} standard errors")
    return verdict
