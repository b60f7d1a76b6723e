"""From a request to jobs. Every refusal that can be made before sampling is made here."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from cluster.memory import workers_that_fit
from sampling.errors import UserError
from sampling.network import Network
from sampling.spec import Spec
from truth.store import Store

Request = tuple[Network, Spec]


def requests_for(
    store: Store, networks: Iterable[Network] | None, settings: Mapping[str, Any], local: bool
) -> list[Request]:
    """`settings` are the fields of a spec that the user gave. Without networks, those in the store go on."""
    spec = Spec(**settings)
    if networks is None:
        names = (name for name in store.names() if store.keys(name))
        requests = [(store.network(name), _continued(store, name, spec, settings)) for name in names]
        if not requests:
            raise UserError(
                f"{store.storage.location} has no networks to continue: "
                "give --seeds, --seeds-file, --networks, --weights or --dataset"
            )
    else:
        requests = [(network, spec) for network in _distinct(networks)]
    requests = [(network, spec.for_depth(network.depth)) for network, spec in requests]
    for network, chosen in requests:
        store.check_name(network)
        workers_that_fit(network, chosen, local)
    return requests


def _distinct(networks: Iterable[Network]) -> list[Network]:
    named: dict[str, Network] = {}
    for network in [networks] if isinstance(networks, Network) else networks:
        if not isinstance(network, Network):
            raise UserError(f"cannot bake a {type(network).__name__}: give a list of sampling.Network")
        first = named.setdefault(network.name, network)
        if first.seed != network.seed or (network.seed is None and first.sha256 != network.sha256):
            raise UserError(f"two different networks are named {network.name}: give them different names")
    if not named:
        raise UserError("the list of networks is empty: give at least one")
    return list(named.values())


def _continued(store: Store, name: str, default: Spec, settings: Collection[str]) -> Spec:
    """The stored spec with most samples among those that agree with `settings`, or else a new one.

    A new replicate repeats the spec that would have gone on without `replicate`.
    """
    agreeing = {}
    for key in store.keys(name):
        spec = store.spec(name, key)
        if spec and all(asdict(spec)[field] == asdict(default)[field] for field in settings):
            snapshot = store.latest(name, key)
            agreeing[spec] = snapshot.attributes["n_samples"] if snapshot else 0
    if not agreeing and "replicate" in settings:
        others = [field for field in settings if field != "replicate"]
        return replace(_continued(store, name, default, others), replicate=default.replicate)
    return max(agreeing, key=agreeing.__getitem__, default=default)
