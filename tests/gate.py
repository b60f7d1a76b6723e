"""The command line with short tasks and frequent commits, whose tasks wait for the test's leave.

So a test meets a bake at a known point, with a task in flight, on a machine of any speed.
"""

import math
import os
import time
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

GRACE_SECONDS = 1


@dataclass(frozen=True)
class Gate:
    folder: Path

    def allow(self, tasks):
        """Let the client's first `tasks` begin."""
        (draft := self.folder / "draft").write_text(str(tasks))
        draft.replace(self.folder / "allowed")

    def is_holding(self):
        return (self.folder / "holding").exists()

    def run(self, number, call, *shared):
        while number >= int((self.folder / "allowed").read_text()):
            (self.folder / "holding").touch()
            time.sleep(0.02)
        return call(*shared)


def main():
    from cluster import cli
    from cluster.baking import loop, pacing
    from cluster.runtime import dask_pool, progress
    from cluster.runtime.dask_queue import DaskQueue
    from cluster.runtime.queue import TaskQueue
    from truth.store import history

    loop.COMMIT_SECONDS = dask_pool.SURVEY_SECONDS = 0.1
    dask_pool.SILENT_SURVEYS = int(os.environ.get("SILENT_SURVEYS", 10**9))
    history.GRACE_SECONDS, progress.LOG_SECONDS = GRACE_SECONDS, math.inf
    gate, numbers = Gate(Path.cwd()), count()

    def gated(push):
        return lambda queue, tag, call, *shared: push(
            queue, tag, partial(gate.run, next(numbers), call), *shared
        )

    def one_block(pacer, job, work_left):
        return range(job.submitted, job.submitted + 1)

    TaskQueue.push, DaskQueue.push = gated(TaskQueue.push), gated(DaskQueue.push)
    pacing.Pacer.next_task = one_block
    cli.main()
