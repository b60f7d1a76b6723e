"""Child processes for estimators, so that a crash or a hang costs one run and never the caller.

Hosts outlive a task, since a submission is set up once and not for each network. They wait in a pool,
and close when they have been idle for a while: nothing has to clean up after a Dask worker.
"""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from cluster.estimators.child import GRACE_SECONDS, Request, overtime
from truth.scoring.scores import Run

SETUP_SECONDS = 60.0
IDLE_SECONDS = 30.0
LAUNCH = "import sys, pathlib; from cluster.estimators.child import serve; serve(pathlib.Path(sys.argv[1]))"


class Host:
    """One child process, started again whenever it has died."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.scratch = ""
        self.ready: set[Hashable] = set()
        self.broken: dict[Hashable, Run] = {}

    def run(self, request: Request) -> Run:
        """A method whose set-up failed once is not set up again."""
        key = (request.method, request.network.name)
        if request.method not in self.broken and key not in self.ready:
            setup = replace(request, seed=None, seconds=max(request.seconds, SETUP_SECONDS))
            if failure := self._ask(setup).failure:
                self.broken[request.method] = Run(None, 0, 0.0, failure=f"in set-up, {failure}")
            self.ready.add(key)
        return self.broken.get(request.method) or self._ask(request)

    def _ask(self, request: Request) -> Run:
        process = self.process = self.process or self._start()
        deadline = time.monotonic() + request.seconds
        alarm = threading.Timer(request.seconds + GRACE_SECONDS, _kill, [process])
        alarm.start()
        try:
            if process.stdin and process.stdout:
                pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            pass
        except BaseException:
            _kill(process)
            raise
        finally:
            alarm.cancel()
        late = time.monotonic() > deadline
        self.close()
        if late:
            return Run(None, 0, request.seconds, failure=overtime(request))
        status = process.returncode
        return Run(
            None,
            0,
            0.0,
            failure=f"crashed: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}",
        )

    def _start(self) -> subprocess.Popen[bytes]:
        self.scratch = tempfile.mkdtemp(prefix="mlptruth-")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-P", "-c", LAUNCH, self.scratch]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )

    def close(self) -> None:
        if process := self.process:
            with suppress(subprocess.TimeoutExpired, ValueError):
                process.communicate(timeout=GRACE_SECONDS)
            _kill(process)
            process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.process, self.ready = None, set()


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With whatever it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


_idle: dict[Host, tuple[str, Hashable, threading.Timer]] = {}
_lock = threading.Lock()


@contextmanager
def borrowed(job: str, kind: Hashable) -> Iterator[Host]:
    """A host for this thread alone. Only borrowers with the same `job` and `kind` get it afterwards."""
    with _lock:
        host = next((host for host, entry in _idle.items() if entry[:2] == (job, kind)), None)
        if host:
            _idle.pop(host)[2].cancel()
    host = host or Host()
    try:
        yield host
    finally:
        timer = threading.Timer(IDLE_SECONDS, _retire, [host])
        timer.daemon = True
        with _lock:
            _idle[host] = (job, kind, timer)
        timer.start()


def close_hosts(job: str) -> None:
    """Those of this process."""
    for host, entry in _idle.copy().items():
        if entry[0] == job:
            _retire(host)


def _retire(host: Host) -> None:
    with _lock:
        entry = _idle.pop(host, None)
    if entry:
        entry[2].cancel()
        host.close()
