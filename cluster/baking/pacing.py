"""How many blocks go into a task. It affects only speed: a total's bits do not depend on it."""

from __future__ import annotations

from dataclasses import dataclass, field

from cluster.baking.job import Job
from cluster.baking.plan import piece_bytes

SHORTEST, LONGEST = 4.0, 60.0
"""The cap on a task's seconds rises between these with the cluster's size, to spare the client."""
RESULTS_A_SECOND = 15
RESULT_BYTES = 2**25
BYTES_A_SECOND = 2.5e8
"""Of results, well within what a client can take."""
FIRST_PACE = 5e-11
"""Slower than any hardware on any shape, so that tasks are short until one has been timed."""


@dataclass
class Pacer:
    slots: int
    """Tasks that the cluster runs at once."""
    device_kind: str
    """``cuda`` only if every worker has a GPU."""
    paces: dict[str, float] = field(default_factory=dict)
    """Each worker's latest seconds for a unit of work."""

    def observe(self, worker: str, seconds: float, work: float) -> None:
        self.paces[worker] = seconds / work

    def next_task(self, job: Job, work_left: float) -> range:
        """Long tasks while much is left, and short ones near the end so that workers finish together."""
        layout, start = job.layout, job.submitted
        size, span = layout.round_blocks, layout.span(self.device_kind)
        pace = max(self.paces.values(), default=FIRST_PACE)  # any task may land on the slowest worker
        cap = min(max(SHORTEST, self.slots / RESULTS_A_SECOND), LONGEST)
        blocks = min(cap / pace, work_left / (2 * self.slots)) / layout.block_work
        pieces = max(1, RESULT_BYTES // piece_bytes(job.network, job.spec))
        # Blocks that would come faster than the client can add them go as whole rounds, however long.
        supply = min(self.slots, work_left / (size * layout.block_work)) / (pace * layout.block_work)
        crowded = supply * piece_bytes(job.network, job.spec) > BYTES_A_SECOND
        if start % size == 0 and (crowded or max(2 * blocks, span) >= size) and self.merges(job, start):
            count = size * min(max(1, int(blocks / size)), pieces)
        else:
            count = min(max(1, int(blocks)), pieces, size - start % size)
        return range(start, min(job.target, -(-(start + count) // span) * span))

    @staticmethod
    def merges(job: Job, start: int) -> bool:
        """An error goal is tested after each block of the first round, so those must arrive apart."""
        return job.goal.mse is None or start >= job.layout.round_blocks
