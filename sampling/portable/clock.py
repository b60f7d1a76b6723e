"""How many more calls fit WhestBench's limits: 0.4 s outside flopscope, 120 s in all, and 5 s to set up.

Nothing here changes flopscope or its accounts. It reads Python's clocks, and flopscope's public figures.
"""

from __future__ import annotations

import gc
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

CALLS = 32_000
"""Three quarters of the requests that a graded entry has made within the limit."""
OUTSIDE_SECONDS = 0.4

_PLANNED, _SPENT = 0.84, 0.92
"""The shares of that limit that a plan may fill, and past which only what is needed to answer is done."""
_SETUP_SECONDS = 2.2
_FIRST_SECONDS, _LAST_SECONDS, _HURRY_SECONDS = 15.0, 85.0, 100.0
"""The times by which a run is to have started and finished, and past which it only answers."""
_CLIENT_SHARE = 0.15
"""The client cannot read its time outside flopscope. In whole runs that was 0.14 of its processor time."""
_UNTIMED_CALL_SECONDS = 25e-6
_TIMED_CALLS = 3000
"""What was timed before a run weighs as much as this many calls of a run."""


class Allowance:
    """A fixed number of calls for each network, so that the bill does not depend on the machine."""

    timed = False
    arrays = True
    """Whether arrays can be made before the first network."""
    in_process = False
    """Whether the arrays share a process with the runner, so that freeing them is timed."""

    def __init__(self, calls: float = CALLS) -> None:
        self.calls = calls

    def may_set_up(self) -> bool:
        """Whether there is time to prepare more."""
        return True

    def start(self) -> None:
        """A network's run begins."""

    def finish(self, made: float) -> None:
        """It has ended, after so many calls."""

    def calls_left(self, made: float, progress: float = 0.0) -> float:
        """After `made` calls, with this share of the work done. Zero asks for the fastest products."""
        return self.calls - made

    def must_stop(self, made: float, calls: float) -> bool:
        """Whether so many more calls would risk the limits."""
        return False


class Clock(Allowance):
    """The same allowance, or less as far as this machine is slow. Make it with `setting_up`."""

    timed = True

    def __init__(self, flopscope: Any, calls: float, outside_seconds: float) -> None:
        super().__init__(calls)
        self.flopscope, self.limit, self.arrays = flopscope, outside_seconds, False
        self.call_seconds, self.in_process = _UNTIMED_CALL_SECONDS, not _is_client(flopscope)
        self._born = self._started = time.perf_counter()
        self._outside, self._scale = 0.0, 1.0
        self._seen, self._stall = (0.0, 0.0), 0.0
        """The calls and seconds at the last look, and the most that a step has taken beyond its calls."""

    def time_calls(self, exact: Callable[[], float] | None) -> None:
        """`exact` reads the time outside flopscope, if that can be done. Large calls cool the caches."""
        lib, meters = self.flopscope.numpy, [*filter(None, [exact]), self._read]
        rounds: list[list[float]] = []
        small, large = lib.zeros(64, dtype="float32"), lib.zeros(2**23, dtype="float32")
        while len(rounds) < 7 and (not rounds or time.perf_counter() < self._born + _SETUP_SECONDS / 4):
            before = [meter() for meter in meters]
            for _ in range(4):
                lib.add(large, large, out=large)
                lib.add(small, small * small, out=small)
            rounds.append([(meter() - start) / 12 for meter, start in zip(meters, before, strict=True)])
        medians = [max(statistics.median(times), 1e-7) for times in zip(*rounds, strict=True)]
        self.call_seconds = medians[0]
        if _is_client(self.flopscope) and not exact:
            # This call sends nothing, so it times the way into flopscope and out: usually a fifth of a call.
            way = min(timeit.repeat(lambda: lib.array(small), number=20, repeat=9)) / 20
            self.call_seconds += max(0.0, way - self.call_seconds / 5)
        self.arrays, self._scale = True, max(1.0, self.call_seconds / medians[-1])

    def may_set_up(self) -> bool:
        return time.perf_counter() < self._born + _SETUP_SECONDS

    def start(self) -> None:
        self._started, self._outside = time.perf_counter(), self._read()
        self._seen, self._stall = (0.0, 0.0), 0.0

    def finish(self, made: float) -> None:
        """The next run starts from this one's pace, and so from a price whose buffers are made."""
        self.call_seconds = self._pace(made)[1]

    def calls_left(self, made: float, progress: float = 0.0) -> float:
        due = _FIRST_SECONDS + (_LAST_SECONDS - _FIRST_SECONDS) * progress
        if made and time.perf_counter() - self._started > due:
            return 0.0
        return min(self.calls - made, self._fit(made, _PLANNED))

    def must_stop(self, made: float, calls: float) -> bool:
        return calls > self._fit(made, _SPENT) or time.perf_counter() - self._started > _HURRY_SECONDS

    def _fit(self, made: float, share: float) -> float:
        """On a busy machine time is lost in lumps, so it leaves room for one like the largest so far."""
        spent, each = self._pace(made)
        self._stall = max(self._stall, spent - self._seen[1] - (made - self._seen[0]) * each)
        self._seen = made, spent
        return (self.limit * share - spent - self._stall) / each

    def _pace(self, made: float) -> tuple[float, float]:
        """The seconds outside flopscope so far, and those to expect of a call."""
        spent = (self._read() - self._outside) * self._scale if made else 0.0
        return spent, (spent + self.call_seconds * _TIMED_CALLS) / (made + _TIMED_CALLS)

    def _read(self) -> float:
        """Seconds outside flopscope, from any start."""
        if _is_client(self.flopscope):
            return time.thread_time() * _CLIENT_SHARE
        inside = self.flopscope.budget_summary_dict()
        return time.perf_counter() - inside["flopscope_backend_time_s"] - inside["flopscope_overhead_time_s"]


def _is_client(flopscope: Any) -> bool:
    return "RemoteArray" in vars(flopscope)


@contextmanager
def setting_up(
    flopscope: Any, calls: float = CALLS, outside_seconds: float = OUTSIDE_SECONDS
) -> Iterator[Clock]:
    """A clock that has timed this machine. If its `arrays` is set, arrays can be made inside the block.

    A grader has a budget open during `setup`. Where a local server has none, this opens one.
    """
    clock = Clock(flopscope, calls, outside_seconds)
    with ExitStack() as stack, uncollected():
        own = None
        with suppress(flopscope.FlopscopeError, RuntimeError):
            if not _budget_is_open(flopscope):
                own = stack.enter_context(flopscope.BudgetContext(10**15, quiet=True))
            clock.time_calls(own and (lambda: own.residual_wall_time_s))
        yield clock


def _budget_is_open(flopscope: Any) -> bool:
    try:
        flopscope.numpy.zeros(1)
    except flopscope.NoBudgetContextError:
        return False
    return True


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector walks flopscope's record of every call, and that counts as time outside flopscope.

    So it is off in the block, and stays away for a few more allocations, while the run is handed in.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            if _collect_as_usual not in gc.callbacks:
                _thresholds[:] = gc.get_threshold()
                gc.callbacks.append(_collect_as_usual)
            gc.set_threshold(gc.get_count()[0] + 2000)
            gc.enable()


_thresholds: list[int] = []


def _collect_as_usual(phase: str, info: Any) -> None:
    gc.set_threshold(*_thresholds)
    gc.callbacks.remove(_collect_as_usual)
