"""How many more calls fit WhestBench's limits: 0.4 s outside flopscope, 120 s in all, and 5 s to set up.

Nothing here changes flopscope or its accounts. It reads Python's clocks, and flopscope's public figures.
"""

from __future__ import annotations

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

CALLS = 32_000
"""Three quarters of the requests that a graded entry has made within the limit."""
OUTSIDE_SECONDS = 0.4

_PLANNED, _SPENT = 0.84, 0.92
"""The shares of that limit that a plan may fill, and past which only what is needed to answer is done."""
_SETUP_SECONDS = 2.0
_FIRST_SECONDS, _LAST_SECONDS, _HURRY_SECONDS = 15.0, 85.0, 100.0
"""The times by which a run is to have started and finished, and past which it only answers."""
_CLIENT_SHARE = 0.135
"""The client cannot read its time outside flopscope. That was 0.10 to 0.13 of its processor time."""
_UNTIMED_CALL_SECONDS = 25e-6
_TIMED_CALLS = 2000
"""The timing in `setup` weighs as much as this many calls of a run."""


class Allowance:
    """A fixed number of calls for each network, so that the bill does not depend on the machine."""

    timed = False
    arrays = True
    """Whether arrays can be made before the first network."""

    def __init__(self, calls: float = CALLS) -> None:
        self.calls = calls

    def may_set_up(self) -> bool:
        """Whether there is time to prepare more."""
        return True

    def start(self) -> None:
        """A network's run begins."""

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
        self.call_seconds = _UNTIMED_CALL_SECONDS
        self._born = self._started = time.perf_counter()
        self._outside, self._scale = 0.0, 1.0

    def time_calls(self, exact: Callable[[], float] | None) -> None:
        """`exact` reads the time outside flopscope, if that can be done. Large calls cool the caches."""
        lib, meters = self.flopscope.numpy, (exact or self._read, self._read)
        rounds: list[list[float]] = []
        small, large = lib.zeros(64, dtype="float32"), lib.zeros(2**21, dtype="float32")
        while len(rounds) < 9 and (not rounds or time.perf_counter() < self._born + _SETUP_SECONDS / 4):
            before = [meter() for meter in meters]
            for _ in range(8):
                lib.add(large, large, out=large)
                lib.add(small, small * small, out=small)
            rounds.append([(meter() - start) / 24 for meter, start in zip(meters, before, strict=True)])
        self.call_seconds, read = (max(statistics.median(times), 1e-7) for times in zip(*rounds, strict=True))
        self.arrays, self._scale = True, max(1.0, self.call_seconds / read)

    def may_set_up(self) -> bool:
        return time.perf_counter() < self._born + _SETUP_SECONDS

    def start(self) -> None:
        self._started, self._outside = time.perf_counter(), self._read()

    def calls_left(self, made: float, progress: float = 0.0) -> float:
        due = _FIRST_SECONDS + (_LAST_SECONDS - _FIRST_SECONDS) * progress
        if made and time.perf_counter() - self._started > due:
            return 0.0
        return min(self.calls - made, self._fit(made, _PLANNED))

    def must_stop(self, made: float, calls: float) -> bool:
        return calls > self._fit(made, _SPENT) or time.perf_counter() - self._started > _HURRY_SECONDS

    def _fit(self, made: float, share: float) -> float:
        spent = (self._read() - self._outside) * self._scale if made else 0.0
        each = (spent + self.call_seconds * _TIMED_CALLS) / (made + _TIMED_CALLS)
        return (self.limit * share - spent) / each if self.limit < math.inf else math.inf

    def _read(self) -> float:
        """Seconds outside flopscope, from any start."""
        if _is_client(self.flopscope):
            return time.thread_time() * _CLIENT_SHARE
        return self.flopscope.budget_summary_dict()["residual_wall_time_s"] or 0.0


def _is_client(flopscope: Any) -> bool:
    return "RemoteArray" in vars(flopscope)


@contextmanager
def setting_up(
    flopscope: Any, calls: float = CALLS, outside_seconds: float = OUTSIDE_SECONDS
) -> Iterator[Clock]:
    """A clock that has timed this machine. If its `arrays` is set, arrays can be made inside the block.

    A grader has a budget open during `setup`. Where none is, as in local runs, this opens one.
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
    """In this process a budget is always at hand, but only one that was entered keeps time."""
    try:
        flopscope.numpy.zeros(1)
    except flopscope.NoBudgetContextError:
        return False
    return _is_client(flopscope) or flopscope.current_budget().flop_budget < 10**15


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector walks flopscope's record of every call, and that counts as time outside flopscope."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # the pair moves the records to the oldest generation, unwalked
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
