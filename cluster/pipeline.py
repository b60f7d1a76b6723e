"""The client's loop: keep a bounded window of tasks in flight, add results in order, commit as it goes."""

from __future__ import annotations

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future as Commit
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from distributed import Client, Future

from cluster import tasks
from cluster.jobs import Job
from cluster.pacing import Pacer
from sampling.devices import resolve
from sampling.network import Network
from truth.store import Store
from truth.total import Total

COMMIT_SECONDS = 30.0
WINDOW = 3
"""Tasks in flight for each slot. Results that are out of order wait on their workers."""

Report = Callable[[int, int], None]
"""Called with the samples so far and the samples aimed for, over all unfinished jobs."""


@dataclass(frozen=True)
class _Task:
    job: Job
    blocks: range
    future: Future


class Pipeline:
    def __init__(self, client: Client, store: Store, jobs: Sequence[Job], device: str) -> None:
        self.client, self.store, self.device = client, store, device
        self.waiting = deque(jobs)
        self.active: list[Job] = []
        self.window: deque[_Task] = deque()
        self.commits: deque[Commit[None]] = deque()
        self.weights: dict[str, Future] = {}
        self.run_id, self.sequence = secrets.token_hex(8), 0
        self.done = sum(job.samples for job in jobs)
        self.aim = sum(job.aim for job in jobs)
        self.work_waiting = sum(_work_left(job) for job in jobs)
        kinds = set(client.run(resolve, device).values())
        self.pacer = Pacer(1, "cuda" if kinds == {"cuda"} else "cpu")
        self.surveyed = 0.0

    def run(self, report: Report, stop: threading.Event) -> None:
        """Until every job is finished or `stop` is set. However it ends, what has been added is committed."""
        last_commit = time.monotonic()
        with ThreadPoolExecutor(1) as self.writer:
            try:
                while (self.waiting or self.active) and not stop.is_set():
                    self._fill()
                    self._collect(timeout=0.2)
                    report(self.done, self.aim)
                    if time.monotonic() - last_commit > COMMIT_SECONDS:
                        last_commit = time.monotonic()
                        for job in self.active:
                            self._commit(job)
                self._collect(timeout=0)
            finally:
                self.window.clear()
                for job in self.active:
                    self._commit(job, wait=False)
        for commit in self.commits:
            commit.result()

    def _fill(self) -> None:
        if time.monotonic() - self.surveyed > 2:  # workers join and leave
            threads = self.client.nthreads()
            self.pacer.slots, self.surveyed = max(1, sum(threads.values())), time.monotonic()
            self.pacer.paces = {
                worker: pace for worker, pace in self.pacer.paces.items() if worker in threads
            }
        while len(self.window) < WINDOW * self.pacer.slots:
            job = next((job for job in self.active if job.submitted < job.target), None)
            if job is not None:
                self._submit(job)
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

    def _submit(self, job: Job) -> None:
        blocks = self.pacer.next_task(job, self.work_waiting + sum(map(_work_left, self.active)))
        network = job.network
        identity = network.name if network.seed is not None else network.sha256
        if (
            network.seed is None and identity not in self.weights
        ):  # sent once, and rebuilt if its worker is lost
            self.weights[identity] = self.client.submit(Network.unloaded, network, pure=False)
        self.sequence += 1
        future = self.client.submit(
            tasks.sample,
            *(self.weights.get(identity, network), identity, job.spec, self.device, blocks),
            self.pacer.merges(job, blocks.start),
            key=("sample", self.run_id, self.sequence),
            priority=-self.sequence,
        )
        self.window.append(_Task(job, blocks, future))
        job.submitted = blocks.stop

    def _collect(self, timeout: float) -> None:
        """Add every result at the head of the window."""
        ready = []
        if self.window and timeout:
            try:
                self.window[0].future.exception(timeout)
            except TimeoutError:
                return
        while self.window and self.window[0].future.done() and len(ready) < 32:
            if ready and self.window[0].future.status != "finished":
                break  # keep what came before a failure
            ready.append(self.window.popleft())
        for task, result in zip(ready, self.client.gather([task.future for task in ready]), strict=True):
            job = task.job
            self.pacer.observe(result.worker, result.seconds, len(task.blocks) * job.layout.block_work)
            if job not in self.active:
                continue
            with self._counting(job):
                job.absorb(result)
            if job.finished:
                self._finish(job)

    @contextmanager
    def _counting(self, job: Job) -> Iterator[None]:
        samples, aim = job.samples, job.aim
        yield
        self.done += job.samples - samples
        self.aim += job.aim - aim

    def _finish(self, job: Job) -> None:
        self._commit(job)
        self.active.remove(job)
        self.window = deque(task for task in self.window if task.job is not job)
        if job.network.seed is None:
            self.weights.pop(job.network.sha256, None)
        job.total = Total(job.network.sizes, job.spec)  # memory stays flat over any number of networks

    def _commit(self, job: Job, wait: bool = True) -> None:
        """In the background, so that workers are never left idle; with `wait`, only a few may queue."""
        if job.total.blocks > job.committed:
            job.committed = job.total.blocks
            self.commits.append(self.writer.submit(job.commit, self.store, job.total))
        while wait and self.commits and (self.commits[0].done() or len(self.commits) > 4):
            self.commits.popleft().result()


def _work_left(job: Job) -> float:
    return max(0, job.target - job.submitted) * job.layout.block_work
