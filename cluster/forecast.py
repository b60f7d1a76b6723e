"""A dry run's estimates, from timing the shortest possible bake on the real workers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cluster import tasks
from cluster.crew import Crew
from cluster.jobs import Job
from cluster.window import Window
from sampling.layout import layout_of
from sampling.network import Network
from sampling.spec import Spec
from truth.total import Total

HEAVY_WORK = 1e13
"""A shape whose shortest bake is more work than this is timed on a 1024x16 stand-in."""


def forecast(crew: Crew, jobs: Sequence[Job]) -> dict[Job, float]:
    """Each job's seconds. One trial serves each shape and spec, and sets a new error goal's `target`."""
    trials: dict[tuple[tuple[int, ...], Spec], tuple[Total, float]] = {}
    seconds = {}
    for job in jobs:
        shape = (job.network.sizes, job.spec)
        if shape not in trials:
            trials[shape] = _trial(crew, job)
        total, pace = trials[shape]
        if job.goal.mse is not None and job.blocks < job.layout.min_blocks:
            job.target = job.layout.blocks_for(total.layout.samples(job.goal.blocks(total)))
        speed = sum(1 if crew.kinds.get(worker) == "cuda" else n for worker, n in crew.threads.items())
        blocks = job.target - job.blocks
        seconds[job] = blocks * job.layout.block_work * pace / max(1, min(speed, blocks * len(jobs)))
    return seconds


def _trial(crew: Crew, job: Job) -> tuple[Total, float]:
    """A short total, and one worker's seconds for a unit of work on a block of the usual kind."""
    network, spec = job.network, job.spec
    if job.layout.min_blocks * job.layout.block_work > HEAVY_WORK:
        network, spec = Network.from_seed(0), Spec(spec.design, spec.precision, "cumulants")
    layout = layout_of(network.sizes, spec)
    total = Total(network.sizes, spec)
    window: Window[None] = Window(crew)

    def run(blocks: range, near: str | None = None) -> tasks.Result:
        call = partial(tasks.sample, network, network.identity, spec, crew.device, blocks, False)
        window.push(None, call, near=near)
        while not (ready := window.pop()):
            pass
        return ready[0][1]

    first = run(range(layout.min_blocks if job.goal.mse else 1))
    for piece in first.pieces:
        total = total.add(piece)
    span = layout.span(crew.kinds.get(first.worker, crew.kind))
    start = -(-layout.min_blocks // span) * span
    return total, run(range(start, start + span), first.worker).seconds / (span * layout.block_work)
