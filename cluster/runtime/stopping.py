"""Stopping at a safe point, and keeping the figures of the networks that were finished by then."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Done = TypeVar("Done")
Result = TypeVar("Result")

STOPS = (KeyboardInterrupt, OSError)
"""Ctrl-C, and a lost cluster or store."""
ECHO_SECONDS = 0.5
"""Launchers pass on a signal that the process also gets itself, so one Ctrl-C can arrive twice."""


@contextmanager
def deferred_interrupts(at_once: bool = False) -> Iterator[threading.Event]:
    """Ctrl-C, SIGTERM or a hang-up sets the event, and is raised as KeyboardInterrupt on leaving.

    A second one is raised at once, and with `at_once` so is the first.
    """
    stop, first = threading.Event(), 0.0

    def handle(number: int, frame: Any) -> None:
        nonlocal first
        if not first:
            first = time.monotonic()
            stop.set()
            if at_once:
                raise KeyboardInterrupt
        elif time.monotonic() - first > ECHO_SECONDS:
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if in_main_thread}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if stop.is_set():
        raise KeyboardInterrupt


def concluded(results: Iterable[Done], conclude: Callable[[list[Done]], Result]) -> Result:
    """`conclude` of all the results. If they stop early, the error gets that of the first ones as `partial`.

    Results come in order, so those are never just the networks that were quick.
    """
    done: list[Done] = []
    try:
        for result in results:
            done.append(result)
    except STOPS as error:
        if done:
            vars(error)["partial"] = conclude(done)
        raise
    return conclude(done)
