"""Clients of Dask clusters: of one that runs elsewhere, or of a new one that listens on loopback only.

Local workers are plain subprocesses and not Dask's nannies: they start while the client is still importing,
a calling script needs no ``__main__`` guard, and they cannot outlive a client that was killed.
"""

from __future__ import annotations

import logging
import os
import re
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from cluster.runtime.stopping import deferred_interrupts
from sampling.errors import UserError
from sampling.machine import temporary_folder

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10
RESTARTS = 8
"""How often in a row a worker may die young."""
YOUNG_SECONDS = 60
STRAGGLER_SECONDS, SILENT_SECONDS = 20, 120
"""How long the workers are waited for once one has joined, and before it is said that none has."""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,  # it takes the interpreter lock 100 times a second
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # a local worker's death closes its connection
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "logging.distributed": "critical",  # a failed task is raised in the client
}


@contextmanager
def remote_cluster(address: str) -> Iterator[Client]:
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    if not re.fullmatch(r"(\w+://)?(\[[\w:.%]+\]|[\w.-]+):\d{1,5}/?", address):
        raise UserError(f"--scheduler {address!r} is not an address: write it like tcp://HOST:8786")
    with silence_logging_cmgr(logging.CRITICAL):  # failures are raised, each as one line
        client = Client.__new__(Client)
        try:
            Client.__init__(client, address.rstrip("/"), timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            client.close()  # left to the collector, it could close inside the next one's start, and deadlock
            if address.startswith("tls://"):
                advice = "check that it runs there, and the DASK_DISTRIBUTED__COMM__TLS__* certificates"
            else:
                advice = "check that `dask scheduler` runs there, and whether it needs tls://"
            cause = str(error.__cause__ or error).rpartition(": ")[2][:120] or "no answer"
            raise UserError(f"cannot reach a scheduler at {address} ({cause}): {advice}") from None
        with client:
            yield client


class _WorkerProcess:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments, self.stopped, self.lock = arguments, False, threading.Lock()
        self.process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        command = [sys.executable, "-P", "-m", "cluster.local_worker", *self.arguments]
        # In its own session, so that Ctrl-C reaches only the client, which then commits.
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=2, env=environment, start_new_session=True
        )

    def serve(self, address: str) -> None:
        """Point the worker at its scheduler, and start it again if it dies."""
        deaths = 0
        while True:
            started, process = time.monotonic(), self.process
            if process.stdin:
                with suppress(BrokenPipeError), process.stdin:
                    os.write(process.stdin.fileno(), f"{address}\n".encode())
                    process.wait()
            deaths = deaths + 1 if time.monotonic() - started < YOUNG_SECONDS else 0
            with self.lock:
                if self.stopped or deaths > RESTARTS:
                    return
                self.process = self._start()

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            self.process.kill()  # tasks have no side effects
            self.process.wait()


@contextmanager
def local_cluster(workers: int, threads: int = 1, preload: Sequence[str] = ()) -> Iterator[Client]:
    """Each worker imports `preload` as it starts."""
    with ExitStack() as stack:
        # A KeyboardInterrupt that is raised inside an import can be lost, or turn into another error.
        with deferred_interrupts() as stop:
            # Dask's usual scratch folder is shared between users, and may not be writable.
            processes, scratch = [], stack.enter_context(temporary_folder())
            for name in range(workers):
                processes.append(_WorkerProcess([str(name), str(threads), scratch, *preload]))
                stack.callback(processes[-1].stop)
            client = _client_of(processes, scratch, stack, stop)
        yield client


def _client_of(
    processes: Sequence[_WorkerProcess], scratch: str, stack: ExitStack, stop: threading.Event
) -> Client:
    """Start a scheduler, which `stack` will close. Wait until the workers join or `stop` is set."""
    import dask
    from distributed import Client, LocalCluster

    stack.enter_context(dask.config.set(LOCAL_SETTINGS, temporary_directory=scratch))
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = stack.enter_context(
        LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=options, silence_logs=logging.CRITICAL)
    )
    client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))

    def serve(process: _WorkerProcess) -> None:
        process.serve(cluster.scheduler_address)
        if not process.stopped:
            client.close()  # which ends any wait for results

    for process in processes:
        threading.Thread(target=serve, args=[process], daemon=True).start()
        stack.callback(process.stop)
    joined, deadline = cluster.scheduler.workers, time.monotonic() + SILENT_SECONDS
    while len(joined) < len(processes) and time.monotonic() < deadline and not stop.is_set():
        time.sleep(0.02)  # a signal's handler sets `stop`, and would deadlock inside `stop.wait`
        deadline = min(deadline, time.monotonic() + STRAGGLER_SECONDS) if joined else deadline
        if client.status != "running":
            raise ChildProcessError("a local worker keeps failing as it starts: see its output above")
    names = {worker.name for worker in list(joined.values())}
    for name, process in enumerate(processes):
        if name not in names and not stop.is_set():
            late = f"local worker {name} (process {process.process.pid}) has not started"
            warnings.warn(f"{late}: it gets no work until it does", stacklevel=1)
    return client
