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
    from cluster import cli, crew, pacing, pipeline, progress
    from cluster.window import Window
    from truth import history

    pipeline.COMMIT_SECONDS = crew.SURVEY_SECONDS = 0.1
    crew.SILENT_SURVEYS = int(os.environ.get("SILENT_SURVEYS", 10**9))
    history.GRACE_SECONDS, progress.LOG_SECONDS = GRACE_SECONDS, math.inf
    gate, numbers, push = Gate(Path.cwd()), count(), Window.push

    def gated_push(window, tag, call, *shared):
        push(window, tag, partial(gate.run, next(numbers), call), *shared)

    def one_block(pacer, job, work_left):
        return range(job.submitted, job.submitted + 1)

    Window.push, pacing.Pacer.next_task = gated_push, one_block
    cli.main()
