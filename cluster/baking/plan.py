"""What to bake, its memory and its time. Every refusal that can be made before sampling is made here."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

from cluster.baking.goal import Goal
from cluster.baking.job import Job
from sampling.errors import UserError
from sampling.layout import PAIR_WORK, layout_of
from sampling.machine import memory_limit
from sampling.moments import neuron_rows
from sampling.network import Network
from sampling.spec import Spec
from truth.store.pools import poolable
from truth.store.requests import remembered
from truth.store.tree import Store

GB = 2**30
WORK_SECONDS = 1.6e-12
"""About what a core takes for a unit of work."""
NETWORK_WORK, POINT_WORK = 3e10, 4e5
"""What even the smallest network adds, which is mostly Python's and so gains little from threads."""


def requests_for(
    store: Store, networks: Iterable[Network] | None, settings: Mapping[str, Any], local: bool
) -> list[tuple[Network, Spec]]:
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
    for network, _ in requests:
        store.check_name(network)
    workers_that_fit(requests, local)
    return requests


def remembered_requests(store: Store, local: bool) -> list[tuple[Network, Spec, Goal]]:
    """What was last asked of each of the store's references."""
    requests = []
    for name in store.names():
        snapshots = store.snapshots(name)
        asked = {key: remembered(store, name, key, snapshots) for key in store.keys(name)}
        specs = [(spec, Goal(**it)) for key, it in asked.items() if it and (spec := store.spec(name, key))]
        if specs:
            network = store.network(name)
            requests += [(network, spec, goal) for spec, goal in specs]
    workers_that_fit(((network, spec) for network, spec, _ in requests), local)
    return requests


def _distinct(networks: Iterable[Network]) -> list[Network]:
    named: dict[str, Network] = {}
    for network in [networks] if isinstance(networks, Network) else networks:
        if not isinstance(network, Network):
            raise UserError(f"cannot bake a {type(network).__name__}: give a list of sampling.Network")
        first = named.setdefault(network.name, network)
        if first.identity != network.identity:
            raise UserError(f"two different networks are named {network.name}: give them different names")
    if not named:
        raise UserError("the list of networks is empty: give at least one")
    return list(named.values())


def _continued(store: Store, name: str, default: Spec, settings: Collection[str]) -> Spec:
    """The stored spec with most samples among those that agree with `settings`, or else a new one.

    A new replicate repeats the spec that would have gone on without `replicate`.
    """
    agreeing, snapshots = {}, store.snapshots(name)
    samples = {it.key: it.attributes["n_samples"] for it in poolable(snapshots)}
    for key in store.keys(name):
        spec = store.spec(name, key)
        if spec and all(asdict(spec)[field] == asdict(default)[field] for field in settings):
            agreeing[spec] = samples.get(key, 0)
    if not agreeing and "replicate" in settings:
        others = [field for field in settings if field != "replicate"]
        return replace(_continued(store, name, default, others), replicate=default.replicate)
    return max(agreeing, key=agreeing.__getitem__, default=default)


def piece_bytes(network: Network, spec: Spec) -> int:
    """The size of one block's sums."""
    width = network.width
    return 16 * width * (neuron_rows(spec.stats) * network.depth + 4 * len(spec.pair_layers) * width)


def worker_bytes(network: Network, spec: Spec) -> int:
    """Roughly a CPU worker's peak: the weights and their copies, a group's first layer, and sums."""
    weights = 4 * sum(before * after for before, after in pairwise(network.sizes))
    layout = layout_of(network.sizes, spec)
    points = max(map(len, layout.groups(layout.min_blocks))) * layout.design.points
    return GB // 3 + 4 * weights + points * network.width * 12 + 10 * piece_bytes(network, spec)


def workers_that_fit(requests: Iterable[tuple[Network, Spec]], local: bool) -> int:
    """How many workers this machine has room for beside the client. If none, or no client, it refuses."""
    memory = memory_limit()
    return min((_room(network, spec, local, memory) for network, spec in requests), default=1)


def _room(network: Network, spec: Spec, local: bool, memory: int) -> int:
    client, worker = 12 * piece_bytes(network, spec), worker_bytes(network, spec)
    if client + worker * local > memory:
        remedy = "fewer --layers" if len(spec.pair_layers) > 1 else "a smaller shape or more memory"
        raise UserError(
            f"{network.name} with --stats {spec.stats} needs about {(client + worker * local) / GB:,.1f} GB "
            f"of memory and this machine or job has {memory / GB:,.1f}: use {remedy}"
        )
    return max(1, (memory - client) // worker)


def core_seconds(job: Job) -> float:
    """A guess, which serves only to say whether a cluster pays."""
    each = POINT_WORK + job.layout.point_work + PAIR_WORK * job.layout.pairs
    return WORK_SECONDS * (NETWORK_WORK + (job.aim - job.samples) * each)
