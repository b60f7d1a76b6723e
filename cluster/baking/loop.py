"""The client's loop: keep a bounded number of tasks in flight, add results in order, commit as it goes."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from cluster.baking import task
from cluster.baking.job import Job
from cluster.baking.pacing import RESULT_BYTES, Pacer
from cluster.baking.plan import piece_bytes
from cluster.runtime.queue import POLL_SECONDS, TaskQueue
from truth.estimates.total import Total
from truth.store.tree import Store

COMMIT_SECONDS = 30.0
COMMIT_BYTES = 2**27
"""Larger sums are committed less often in proportion, up to `SLOWEST` times, to spare the disk."""
SLOWEST = 10
QUEUED_COMMITS = 4
RUNNING, HELD = 3, 8
"""For each slot: the unfinished tasks, and those together with results that wait for their turn."""

Report = Callable[[int, int], None]
"""Called with the samples so far and the samples aimed for, over all unfinished jobs."""


class BakeLoop:
    def __init__(self, queue: TaskQueue[tuple[Job, range]], store: Store, jobs: Sequence[Job]) -> None:
        self.queue, self.pool, self.store = queue, queue.pool, store
        self.waiting = deque(jobs)
        self.active: list[Job] = []
        self.commits: deque[Future[None]] = deque()
        self.weights: dict[Job, object] = {}
        self.done = sum(job.samples for job in jobs)
        self.aim = sum(job.aim for job in jobs)
        self.work_waiting = sum(_work_left(job) for job in jobs)
        self.pacer = Pacer(self.pool.slots, self.pool.kind)
        largest = max(piece_bytes(job.network, job.spec) for job in jobs)
        self.held = RUNNING if largest > RESULT_BYTES else HELD
        self.commit_seconds = COMMIT_SECONDS * min(max(1, largest / COMMIT_BYTES), SLOWEST)

    def run(self, report: Report, stop: threading.Event) -> None:
        """Until every job is finished or `stop` is set. However it ends, what has been added is committed."""
        last_commit = time.monotonic()
        with ThreadPoolExecutor(1) as self.writer:
            try:
                while (self.waiting or self.active) and not stop.is_set():
                    self._fill()
                    self._collect(POLL_SECONDS)
                    report(self.done, self.aim)
                    if time.monotonic() - last_commit > self.commit_seconds:
                        self._await_commits(0)  # slow storage holds up the bake, rather than falling behind
                        last_commit = time.monotonic()
                        for job in self.active:
                            self._commit(job)
                    self._await_commits(QUEUED_COMMITS)
                while self.active and self._collect(timeout=0):
                    pass
            finally:
                self.queue.discard(lambda tag: True)
                for job in self.active:
                    self._commit(job)
        self._await_commits(0)

    def _fill(self) -> None:
        pacer, present = self.pacer, self.pool.threads
        pacer.slots, pacer.device_kind = self.pool.slots, self.pool.kind
        pacer.paces = {worker: pace for worker, pace in pacer.paces.items() if worker in present}
        room = self.queue.room(RUNNING if pacer.paces else 1, self.held)  # untimed tasks are short
        while room:
            if job := next((job for job in self.active if job.submitted < job.target), None):
                self._submit(job)
                room -= 1
            elif self.waiting:
                self._activate(self.waiting.popleft())
            else:
                return

    def _activate(self, job: Job) -> None:
        self.work_waiting -= _work_left(job)
        with self._counting(job):
            job.load(self.store)
        if not job.finished:
            self.active.append(job)
            if job.network.seed is None:
                self.weights[job] = self.queue.share(job.network)

    def _submit(self, job: Job) -> None:
        blocks = self.pacer.next_task(job, self.work_waiting + sum(map(_work_left, self.active)))
        network = job.network
        call = partial(
            task.sample,
            identity=network.identity,
            spec=job.spec,
            device=self.pool.device,
            blocks=blocks,
            merge=self.pacer.merges(job, blocks.start),
        )
        if job in self.weights:
            self.queue.push((job, blocks), call, self.weights[job])
        else:
            self.queue.push((job, blocks), partial(call, network))
        job.submitted = blocks.stop

    def _collect(self, timeout: float) -> bool:
        """Add the results at the head of the queue, and say whether there were any."""
        ready = self.queue.pop(timeout)
        for (job, blocks), result in ready:
            self.pacer.observe(result.worker, result.seconds, len(blocks) * job.layout.block_work)
            if job in self.active:
                with self._counting(job):
                    job.absorb(result)
                if job.finished:
                    self._finish(job)
        return bool(ready)

    @contextmanager
    def _counting(self, job: Job) -> Iterator[None]:
        samples, aim = job.samples, job.aim
        yield
        self.done += job.samples - samples
        self.aim += job.aim - aim

    def _finish(self, job: Job) -> None:
        self._commit(job)
        self.active.remove(job)
        self.queue.discard(lambda tag: tag[0] is job)
        self.weights.pop(job, None)
        job.total = Total(job.network.sizes, job.spec)  # memory stays flat over any number of networks

    def _commit(self, job: Job) -> None:
        """In the background, so that workers are never left idle."""
        if job.total.blocks > job.committed:
            job.committed = job.total.blocks
            self.commits.append(self.writer.submit(job.commit, self.store, job.total))

    def _await_commits(self, allowed: int) -> None:
        """Wait until no more than `allowed` are queued, and raise the error of any that failed."""
        while self.commits and (self.commits[0].done() or len(self.commits) > allowed):
            self.commits.popleft().result()


def _work_left(job: Job) -> float:
    return max(0, job.target - job.submitted) * job.layout.block_work
