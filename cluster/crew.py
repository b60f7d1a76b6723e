"""The workers of a cluster that may be given tasks, as they join and leave."""

from __future__ import annotations

import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from distributed import Client
from distributed.comm import CommClosedError

from cluster import admission
from cluster.ordering import Workers
from sampling.errors import UserError

SURVEY_SECONDS = 2.0


class Crew(Workers):
    def __init__(self, client: Client, device: str, local: bool) -> None:
        super().__init__(device)
        self.client, self.address = client, client.scheduler.address
        self.build = None if local else admission.build()  # a local worker imports the client's own files
        self.refused: dict[str, str] = {}
        """The workers that are not admitted, each with the reason."""
        self._answers: dict[str, object] = {}
        self._lock = threading.Lock()

    def survey(self) -> None:
        """Ask each new worker whether it fits, and again each that has given no answer."""
        with self._lock:
            present, before = self.client.nthreads(), self._answers
            answers = {w: it for w, it in before.items() if w in present and not isinstance(it, OSError)}
            if new := list(present.keys() - answers.keys()):
                answers |= self.client.run(
                    admission.admit, self.build, self.device, workers=new, on_error="return"
                )
            kinds = {worker: answer for worker, answer in answers.items() if isinstance(answer, str)}
            self.refused = {
                worker: _reason(worker, answer)
                for worker, answer in answers.items()
                # One that gives no answer for the first time is probably leaving.
                if worker not in kinds and (worker in before or not isinstance(answer, OSError))
            }
            self.threads = {worker: present[worker] for worker in kinds}
            self.kinds, self._answers = kinds, answers

    def check_scheduler(self) -> None:
        if self.client.status != "running":
            raise CommClosedError

    def _watch(self, stop: threading.Event) -> None:
        """In a thread, so that a worker that is slow to answer holds up no results."""
        told: set[str] = set()
        idle = False
        while not stop.is_set():
            for worker, reason in self.refused.items():
                if worker not in told:
                    warnings.warn(reason, stacklevel=1)
                    told.add(worker)
            if self.build and not self.threads and not idle:
                _say_waiting(self.address)
            idle = not self.threads
            if not stop.wait(SURVEY_SECONDS):
                with suppress(Exception):  # whoever waits for results reports a lost scheduler
                    self.survey()


@contextmanager
def crew_of(client: Client, device: str = "cpu", local: bool = False) -> Iterator[Crew]:
    """Waits for a first worker. If none of those that are there fits, it refuses."""
    crew, stop = Crew(client, device, local), threading.Event()
    try:
        crew.survey()
        if not crew.threads and not crew.refused:
            _say_waiting(crew.address)
        while not crew.threads:
            if crew.refused:
                raise UserError(min(crew.refused.values()))
            time.sleep(0.25)
            crew.check_scheduler()
            crew.survey()
        threading.Thread(target=crew._watch, args=[stop], daemon=True).start()
        yield crew
    except Exception as error:
        if client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
            raise
        lost = "the local workers keep dying" if local else f"lost the scheduler at {crew.address}"
        raise ConnectionError(f"{lost}: once the cluster is back, run the same command again") from error
    finally:
        stop.set()


def _reason(worker: str, error: object) -> str:
    if isinstance(error, admission.UnfitWorkerError):
        return f"worker {worker} is refused: {error}"
    if isinstance(error, OSError):
        return f"worker {worker} is refused: {error}; let the scheduler connect to it, or change its --host"
    return f"worker {worker} is refused: {error}; install mlptruth version {admission.build()} there"


def _say_waiting(address: str) -> None:
    print(f"Waiting for a worker to join {address} (Ctrl-C stops).", file=sys.stderr)
