"""The workers of a cluster that may be given tasks, as they join, leave and fall silent."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
import warnings
from collections.abc import Awaitable, Iterator
from concurrent import futures
from contextlib import contextmanager
from itertools import chain
from typing import Any

from distributed import Client, Future
from distributed.comm import CommClosedError

from cluster import admission
from cluster.runtime.queue import Pool
from sampling.errors import UserError

SURVEY_SECONDS = 2.0
"""Between surveys, for each 200 workers, since a large cluster's heartbeats are rarer."""
SILENT_SURVEYS = 10
"""Silence is counted in surveys, so that a client that was itself suspended blames no worker."""
CALL_SECONDS = 60.0
"""The limit on a call. It is longer than Dask's own on connecting, whose error says more."""
ANSWER_SECONDS = 5.0
"""How long a survey waits for new workers. A later one collects the answers of the slow."""
CALLS_AT_ONCE = 128


class DaskPool(Pool):
    def __init__(self, client: Client, device: str, local: bool) -> None:
        super().__init__(device)
        self.client, self.address = client, client.scheduler.address
        self.build = None if local else admission.build()  # a local worker imports the client's own files
        self.refused: dict[str, str] = {}
        """The workers that are not admitted, each with the reason."""
        self.aside: dict[str, str] = {}
        """Those, and the ones that have stalled."""
        self.stranded: set[object] = set()
        """The keys of the tasks and results that workers have which are set aside."""
        self.overdue: dict[str, Future] = {}
        """The task that each of these must finish before it is given another."""
        self._heartbeats: dict[str, tuple[float, int]] = {}
        """Each worker's last one, and in how many surveys in a row it was silent or paused."""
        self._asked: dict[str, futures.Future[Any]] = {}
        self._answers: dict[str, object] = {}
        self._demand: Future | None = None
        self._told: set[str] = set()
        self._lock, self._calls = threading.Lock(), asyncio.Semaphore(CALLS_AT_ONCE)

    @property
    def in_doubt(self) -> bool:
        """Whether a worker is refused, or has yet to say if it fits."""
        return bool(self.refused or self._asked)

    def start(self, call: Awaitable[Any], seconds: float | None = None) -> futures.Future[Any]:
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, seconds), loop.asyncio_loop)

    def ask_scheduler(self, question: str, **options: Any) -> Any:
        try:
            return self.start(getattr(self.client.scheduler, question)(**options)).result(CALL_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"the scheduler at {self.address} has stopped answering") from None

    def survey(self) -> None:
        with self._lock:
            present = self.ask_scheduler("identity", n_workers=-1)["workers"]
            stalled = self._stalled(present)
            self._admit(present.keys() - stalled.keys())
            aside = stalled | self.refused
            held = [self.ask_scheduler(it, workers=list(aside)) for it in ("processing", "has_what") if aside]
            self.stranded, self.aside = {key for keys in held for key in chain(*keys.values())}, aside
            self.kinds = {
                worker: answer for worker, answer in self._answers.items() if isinstance(answer, str)
            }
            self.threads = {worker: present[worker]["nthreads"] for worker in self.kinds}

    def doubt_all(self) -> None:
        """Have the next survey ask every worker again, since one has found a fault in itself."""
        with self._lock:
            self._answers = {
                it: answer for it, answer in self._answers.items() if not isinstance(answer, str)
            }

    def _stalled(self, present: dict[str, Any]) -> dict[str, str]:
        stalled, before, self._heartbeats = {}, self._heartbeats, {}
        for worker, facts in present.items():
            (heartbeat, count), paused = before.get(worker, (None, 0)), facts["status"] == "paused"
            count = count + 1 if paused or facts["last_seen"] == heartbeat else 0
            self._heartbeats[worker] = (facts["last_seen"], count)
            if count >= SILENT_SURVEYS:
                stalled[worker] = "is paused, for lack of memory" if paused else "has stopped answering"
            elif worker in self.overdue and not self.overdue[worker].done():
                stalled[worker] = "is overdue with a task"
        return {it: f"worker {it} {why}: it gets no work until it goes on" for it, why in stalled.items()}

    def _admit(self, workers: set[str]) -> None:
        """Ask each new worker whether it fits, and again each that has given no answer."""
        answers = {worker: answer for worker, answer in self._answers.items() if worker in workers}
        refused = {worker: reason for worker, reason in self.refused.items() if worker in workers}
        asked = {worker: call for worker, call in self._asked.items() if worker in workers}
        new = [it for it in workers - asked.keys() if isinstance(answers.get(it, OSError()), OSError)]
        asked |= {worker: self.start(self._ask(worker)) for worker in new}
        futures.wait([asked[worker] for worker in new], ANSWER_SECONDS)
        for worker in [worker for worker, call in asked.items() if call.done()]:
            call = asked.pop(worker)
            answer = call.exception() or call.result()
            if isinstance(answer, str):
                refused.pop(worker, None)
            elif worker in answers or not isinstance(answer, OSError):  # the first time, it may be leaving
                refused[worker] = _reason(worker, answer)
            answers[worker] = answer
        self._answers, self.refused, self._asked = answers, refused, asked

    async def _ask(self, worker: str) -> object:
        async with self._calls, asyncio.timeout(CALL_SECONDS):
            answers = await self.client.run(
                admission.admit, self.build, self.device, workers=[worker], asynchronous=True
            )
        return answers[worker]

    def check_scheduler(self) -> None:
        if self.client.status != "running":
            raise CommClosedError

    def _tell(self, *news: str) -> None:
        for line in sorted({*news} - self._told):
            warnings.warn(line, stacklevel=1)
        self._told |= {*news}

    def _call_for_workers(self) -> None:
        print(f"Waiting for a worker to join {self.address} (Ctrl-C stops).", file=sys.stderr)
        self._demand = self.client.submit(int, pure=False)  # an adaptive cluster grows only for a task

    def _await_first(self) -> None:
        self.survey()
        while not self.threads:
            if self.build and not self._heartbeats and self._demand is None:
                self._call_for_workers()
            if self.refused and not self._asked:
                raise UserError(min(self.refused.values()))
            self._tell(*self.aside.values())
            time.sleep(SURVEY_SECONDS if self._heartbeats else 0.25)
            self.check_scheduler()
            self.survey()

    def _watch(self, stop: threading.Event) -> None:
        """In a thread, so that a worker that is slow to answer holds up no results."""
        self._tell(*self.aside.values())
        idle = False
        while not stop.wait(SURVEY_SECONDS * max(1, len(self._heartbeats) / 200)):
            try:
                self.survey()
                self._tell(*self.aside.values())
                if not self.threads and not idle and (self.build or self.aside):
                    self._call_for_workers()
                idle = not self.threads
            except Exception as error:  # whoever waits for results reports a lost scheduler
                if isinstance(error, TimeoutError) and not stop.is_set():
                    self._tell(f"{error}: waiting for it (Ctrl-C stops)")


@contextmanager
def dask_pool(client: Client, device: str = "cpu", local: bool = False) -> Iterator[DaskPool]:
    """Waits for a first worker. If none of those that are there fits, it refuses."""
    pool, stop = DaskPool(client, device, local), threading.Event()
    try:
        pool._await_first()
        threading.Thread(target=pool._watch, args=[stop], daemon=True).start()
        yield pool
    except Exception as error:
        if client.status == "running" and not isinstance(error, CommClosedError | futures.CancelledError):
            raise
        lost = "the local workers keep dying" if local else f"lost the scheduler at {pool.address}"
        raise ConnectionError(f"{lost}: once the cluster is back, run the same command again") from error
    finally:
        stop.set()


def _reason(worker: str, error: object) -> str:
    if isinstance(error, admission.UnfitWorkerError):
        return f"worker {worker} is refused: {error}"
    if isinstance(error, OSError):
        cause = str(error) or "no answer"
        return f"worker {worker} is refused: {cause}; let the scheduler connect to it, or change its --host"
    return f"worker {worker} is refused: {error}; install mlptruth version {admission.build()} there"
