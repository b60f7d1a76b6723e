"""Refusing a bake that cannot fit in memory, and starting no more workers than do."""

from __future__ import annotations

from itertools import pairwise

from sampling.errors import UserError
from sampling.layout import layout_of
from sampling.machine import memory_limit
from sampling.moments import neuron_rows
from sampling.network import Network
from sampling.spec import Spec

GB = 2**30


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


def workers_that_fit(network: Network, spec: Spec, local: bool) -> int:
    """How many workers this machine has room for beside the client. If none, or no client, it refuses."""
    memory = memory_limit()
    client, worker = 12 * piece_bytes(network, spec), worker_bytes(network, spec)
    if client + worker * local > memory:
        remedy = "fewer --layers" if len(spec.pair_layers) > 1 else "a smaller shape or more memory"
        raise UserError(
            f"{network.name} with --stats {spec.stats} needs about {(client + worker * local) / GB:,.1f} GB "
            f"of memory and this machine or job has {memory / GB:,.1f}: use {remedy}"
        )
    return max(1, (memory - client) // worker)
