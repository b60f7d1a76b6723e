"""A dry run's estimates, from timing the shortest possible bake on the real workers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cluster.baking import task
from cluster.baking.job import Job
from cluster.runtime.queue import TaskQueue
from sampling.layout import layout_of
from sampling.network import Network
from sampling.spec import Spec
from truth.estimates.total import Total

HEAVY_WORK = 1e13
"""A shape whose shortest bake is more work than this is timed on a 1024x16 stand-in."""


def forecast(queue: TaskQueue[None], jobs: Sequence[Job]) -> dict[Job, float]:
    """Each job's seconds. One trial serves each shape and spec, and sets a new error goal's `target`."""
    trials: dict[tuple[tuple[int, ...], Spec], tuple[Total, float]] = {}
    queue.discard(lambda tag: True)  # an earlier forecast's, which was refused
    pool, seconds = queue.pool, {}
    for job in jobs:
        shape = (job.network.sizes, job.spec)
        if shape not in trials:
            trials[shape] = _trial(queue, job)
        total, pace = trials[shape]
        if job.goal.mse is not None and job.blocks < job.layout.min_blocks:
            job.target = job.layout.blocks_for(total.layout.samples(job.goal.blocks(total, job.others)))
        speed = sum(1 if pool.kinds.get(worker) == "cuda" else n for worker, n in pool.threads.items())
        blocks = job.target - job.blocks
        seconds[job] = blocks * job.layout.block_work * pace / max(1, min(speed, blocks * len(jobs)))
    return seconds


def _trial(queue: TaskQueue[None], job: Job) -> tuple[Total, float]:
    """A short total, and one worker's seconds for a unit of work on a block of the usual kind."""
    network, spec = job.network, job.spec
    if job.layout.min_blocks * job.layout.block_work > HEAVY_WORK:
        network, spec = Network.from_seed(0), Spec(spec.design, spec.precision, "cumulants")
    layout = layout_of(network.sizes, spec)
    pool, total = queue.pool, Total(network.sizes, spec)

    def run(blocks: range, near: str | None = None) -> task.Sampled:
        call = partial(task.sample, network, network.identity, spec, pool.device, blocks, False)
        queue.push(None, call, near=near)
        while not (ready := queue.pop()):
            pass
        return ready[0][1]

    first = run(range(layout.min_blocks if job.goal.mse else 1))
    for piece in first.pieces:
        total = total.add(piece)
    span = layout.span(pool.kinds.get(first.worker, pool.kind))
    start = -(-layout.min_blocks // span) * span
    return total, run(range(start, start + span), first.worker).seconds / (span * layout.block_work)
