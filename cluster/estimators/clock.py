"""An estimator's own time: what it computes and what it sleeps, but not what it waits for a processor."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

TICK_SECONDS = 0.01
LONGEST_TICK = 10 * TICK_SECONDS
"""In a longer one the watcher itself was held up, and saw nothing."""


class Watch(threading.Thread):
    """Calls `stop` once a process has used `seconds` of its own time."""

    def __init__(self, pid: int, seconds: float, stop: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.pid, self.seconds, self.stop = pid, seconds, stop
        self.asleep, self.expired = 0.0, False
        self.done = threading.Event()

    def run(self) -> None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            first = last = sum(process.cpu_times()[:4])
            then, slept = time.monotonic(), False
            while not self.done.wait(TICK_SECONDS):
                now, busy, status = time.monotonic(), sum(process.cpu_times()[:4]), process.status()
                # Only Linux tells a process that sleeps from one that waits its turn.
                sleeps = status == psutil.STATUS_SLEEPING if psutil.LINUX else status != psutil.STATUS_STOPPED
                if sleeps and slept and busy == last:
                    self.asleep += min(now - then, LONGEST_TICK)
                then, last, slept = now, busy, sleeps
                if busy - first + self.asleep > self.seconds:
                    self.expired = True
                    return self.stop()

    def slept(self, idle: float) -> float:
        """How much of `idle` seconds, off the processor, the process slept. A nap's two ends go unseen."""
        return min(max(idle, 0), self.asleep + 3 * TICK_SECONDS) if self.asleep else 0.0
