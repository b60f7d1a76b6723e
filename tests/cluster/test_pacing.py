"""How work is cut into tasks."""

import pytest

from cluster.baking.goal import Goal
from cluster.baking.job import Job
from cluster.baking.pacing import Pacer
from sampling import Network, Spec
from truth.estimates.total import Total


def first_task(slots, rounds_left, block_seconds):
    """The share of a round that a 1024x16 bake's first task gets."""
    network = Network.from_seed(0)
    total = Total(network.sizes, Spec())
    layout, pacer = total.layout, Pacer(slots, "cpu")
    job = Job(network, Spec(), Goal(1), total, rounds_left * layout.round_blocks)
    pacer.observe("worker", block_seconds, layout.block_work)
    return len(pacer.next_task(job, job.target * layout.block_work)) / layout.round_blocks


@pytest.mark.parametrize(("rounds_left", "block_seconds"), [(50_000, 1.6), (950, 1.6), (50_000, 6)])
def test_a_thousand_workers_get_whole_rounds_even_for_one_network_or_on_slow_cores(
    rounds_left, block_seconds
):
    assert first_task(1000, rounds_left, block_seconds) == 1


@pytest.mark.parametrize(("slots", "rounds_left"), [(2, 950), (1000, 10)])
def test_a_laptop_and_a_small_request_get_blocks(slots, rounds_left):
    assert first_task(slots, rounds_left, 1.6) < 0.1
