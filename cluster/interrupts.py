"""Stopping at a safe point."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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
