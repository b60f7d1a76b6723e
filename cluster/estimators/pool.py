"""Child processes for estimators, so that a crash or a hang costs one run and never the caller.

They outlive a task, since a submission is set up once and not for each network. They wait in a pool,
and close when they have been idle for a while: nothing has to clean up after a Dask worker.
"""

from __future__ import annotations

import math
import os
import pickle
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from cluster.estimators.child import GRACE_SECONDS, Answer, Request
from cluster.estimators.clock import Watch
from cluster.estimators.methods import Submission
from cluster.runtime.clusters import THREAD_VARIABLES
from cluster.runtime.executor import Ahead
from sampling.network import Network
from truth.scoring.scores import Attempt

if TYPE_CHECKING:
    from analytic.tapping import Taps

START_SECONDS = 60.0
"""For a child to start, build a network and set a method up."""
IDLE_SECONDS = 30.0
HANDED_WEIGHTS = range(2**18, 2**26 + 1)
"""A child draws fewer as fast as it would read them, and more are too large to hold here too."""
LAUNCH = "import sys, pathlib; from cluster.estimators.child import serve; serve(pathlib.Path(sys.argv[1]))"


def _weights(sizes: Sequence[int]) -> int:
    return sum(map(math.prod, pairwise(sizes)))


def _load(network: Network) -> None:
    """Draw its weights here, once for all children, if that pays."""
    if _weights(network.sizes) in HANDED_WEIGHTS:
        _ = network.weights


def loading(network_at: Callable[[int], Network], shapes: Iterable[Sequence[int]]) -> Ahead:
    """An executor's `ahead`. `network_at` must keep the last two networks that it gave."""
    pays = any(_weights(sizes) in HANDED_WEIGHTS for sizes in shapes)
    return (lambda index: _load(network_at(index))) if pays else None


class ChildProcess:
    """One child process, started again whenever it has died."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.scratch = ""
        self.held = ""
        """The network whose weights it has."""
        self.ready: set[Hashable] = set()
        self.broken: dict[Hashable, Attempt] = {}
        self.setup_seconds = 0.0
        """The longest of its set-ups."""
        self.taps: Taps | None = None
        """Those of the last request, as its run filled them."""

    def run(self, request: Request) -> Attempt:
        """A method whose set-up failed once is not set up again. A large network is loaded as a set-up."""
        slow = request.network.name != self.held and _weights(request.network.sizes) >= HANDED_WEIGHTS.start
        if request.method not in self.broken and (slow or request.method not in self.ready):
            setup = replace(request, seed=None, seconds=max(request.seconds, START_SECONDS))
            prepared = self._ask(setup, request.setup_seconds)
            self.setup_seconds = max(self.setup_seconds, prepared.seconds or 0)
            if failure := prepared.failure:
                self.broken[request.method] = Attempt(None, 0, 0.0, failure=f"in set-up, {failure}")
            self.ready.add(request.method)
        return self.broken.get(request.method) or self._ask(request, request.seconds)

    def _ask(self, request: Request, limit: float) -> Attempt:
        process = self.process or self.start()
        request = self._lacking(request)
        watch = Watch(process.pid, request.seconds + GRACE_SECONDS, lambda: _kill(process))
        watch.start()
        try:
            if process.stdin and process.stdout:
                pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                watch.asleep = 0  # it was waiting for the request
                answer: Answer = pickle.load(process.stdout)
                self.taps = answer.taps
                return _on_own_time(answer, watch, limit)
        except (OSError, EOFError, pickle.UnpicklingError):
            pass
        except BaseException:
            _kill(process)
            raise
        finally:
            watch.done.set()
        self.close()
        if watch.expired or -process.returncode == getattr(signal, "SIGPROF", None):
            return Attempt(None, 0, limit, failure=_overtime(limit))
        status = process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Attempt(None, 0, 0.0, failure=f"crashed: {cause}")

    def _lacking(self, request: Request) -> Request:
        """A child is sent a submission's files once, and a network's weights once."""
        method, network = request.method, request.network
        if self.held and isinstance(method, Submission):
            method = replace(method, files=())
        if network.name == self.held:
            network = replace(network, given=None, biases=None)
        else:
            _load(network)
            network = replace(network, given=vars(network).get("weights", network.given))
        self.held = network.name
        return replace(request, method=method, network=network)

    def start(self) -> subprocess.Popen[bytes]:
        self.scratch = tempfile.mkdtemp(prefix="mlptruth-")
        # flopscope's variables would change the bill, and differently on each worker.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FLOPSCOPE_")}
        # BLAS threads round differently, and on a busy machine they spin waiting for one another.
        environment |= dict.fromkeys((*THREAD_VARIABLES, "VECLIB_MAXIMUM_THREADS"), "1")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        command = [sys.executable, "-P", "-c", LAUNCH, self.scratch]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        return self.process

    def close(self) -> None:
        if process := self.process:
            with suppress(subprocess.TimeoutExpired, ValueError):
                process.communicate(timeout=GRACE_SECONDS if self.ready else 0)  # time for a teardown
            _kill(process)
            process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.process, self.held, self.ready = None, "", set()


def _on_own_time(answer: Answer, watch: Watch, limit: float) -> Attempt:
    """The wait for a processor is taken out of the time outside flopscope in proportion."""
    run, slept = answer.run, watch.slept(answer.idle_seconds)
    if not run.seconds:
        return run
    if run.residual_seconds is not None:
        share = run.seconds / (run.seconds + max(answer.idle_seconds - slept, 0))
        napped = min(slept, run.residual_seconds)
        run = replace(run, residual_seconds=napped + (run.residual_seconds - napped) * share)
    seconds = (run.seconds or 0) + slept
    if seconds > limit and not run.failure:
        return Attempt(None, run.flops, seconds, failure=_overtime(limit))
    return replace(run, seconds=seconds)


def _overtime(limit: float) -> str:
    return f"ran past the time limit of {limit:g} s"


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With whatever it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


@dataclass(frozen=True)
class _Waiting:
    job: str
    kind: Hashable
    timer: threading.Timer


_UNUSED = object()
_idle: dict[ChildProcess, _Waiting] = {}
_lock = threading.Lock()


@contextmanager
def pooled_job(warm: bool) -> Iterator[str]:
    """A job's name. If `warm`, one child starts at once. The job's children in this process end with it."""
    job = secrets.token_hex(8)
    if warm:
        with borrowed(job, _UNUSED) as child:
            child.start()
    try:
        yield job
    finally:
        for child, entry in _idle.copy().items():
            if entry.job == job:
                _retire(child)


@contextmanager
def borrowed(job: str, kind: Hashable) -> Iterator[ChildProcess]:
    """A child for this thread alone. Only borrowers with the same `job` and `kind` get it afterwards."""
    with _lock:
        fitting = (
            child for child, entry in _idle.items() if entry.job == job and entry.kind in (kind, _UNUSED)
        )
        if child := next(fitting, None):
            _idle.pop(child).timer.cancel()
    child = child or ChildProcess()
    try:
        yield child
    finally:
        timer = threading.Timer(IDLE_SECONDS, _retire, [child])
        timer.daemon = True
        with _lock:
            _idle[child] = _Waiting(job, kind, timer)
        timer.start()


def _retire(child: ChildProcess) -> None:
    with _lock:
        entry = _idle.pop(child, None)
    if entry:
        entry.timer.cancel()
        child.close()
