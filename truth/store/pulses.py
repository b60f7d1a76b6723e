"""The sign of life that a running bake keeps at a store's root: a small file that it replaces as it goes."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from truth.store.nodes import decode_node, encode_node
from truth.store.storage import Storage

PULSE = re.compile(r"\.bake-[0-9a-f]{8}\.json")
FIRST_SECONDS, PULSE_SECONDS = 2.0, 10.0
SILENT_SECONDS = 90.0
"""After so long without a pulse, a bake on another machine counts as stopped."""


@dataclass(frozen=True)
class Pulse:
    places: dict[str, list[str]]
    """The networks that it bakes under each spec."""
    machine: str
    process: int
    time: float = 0.0
    rate: float | None = None
    """Samples a second."""
    seconds_left: float | None = None

    @property
    def alive(self) -> bool:
        import psutil

        if time.time() - self.time > SILENT_SECONDS:
            return False
        with suppress(psutil.NoSuchProcess):
            return self.machine != _machine() or psutil.Process(self.process).status() != psutil.STATUS_ZOMBIE
        return False

    def encoded(self) -> bytes:
        return encode_node({"pulse": asdict(self)})


def read_pulse(storage: Storage, path: str) -> Pulse | None:
    """None unless its bake is running."""
    node = decode_node(storage.get(path) or b"")
    return pulse if node and (pulse := Pulse(**node["pulse"])).alive else None


def running(storage: Storage) -> dict[tuple[str, str], Pulse]:
    """The bake that has each network and spec in hand."""
    pulses = filter(None, (read_pulse(storage, path) for path in _paths(storage)))
    return {(name, key): it for it in pulses for key, names in it.places.items() for name in names}


@contextmanager
def beating(storage: Storage, places: Iterable[tuple[str, str]]) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the samples so far and those aimed for. No failure here stops a bake."""
    names = defaultdict(list)
    for name, key in places:
        names[key].append(name)
    path, pulse = f".bake-{secrets.token_hex(4)}.json", Pulse(dict(names), _machine(), os.getpid())
    ended, first = threading.Event(), None

    def report(done: int, aim: int) -> None:
        nonlocal first, pulse
        first = first or (done, time.monotonic())
        if done > first[0]:
            rate = (done - first[0]) / (time.monotonic() - first[1])
            pulse = replace(pulse, rate=rate, seconds_left=(aim - done) / rate)

    def put() -> None:
        with suppress(OSError):
            storage.put({path: replace(pulse, time=time.time()).encoded()})

    def beat() -> None:
        while not ended.wait(PULSE_SECONDS if pulse.rate else FIRST_SECONDS):
            put()
        with suppress(OSError):
            storage.delete(path)

    for old in _paths(storage):
        if not read_pulse(storage, old):
            storage.delete(old)
    put()
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield report
    finally:
        ended.set()
        thread.join(PULSE_SECONDS)


def _paths(storage: Storage) -> list[str]:
    return list(filter(PULSE.fullmatch, storage.children("")))


def _machine() -> str:
    """Stands for the processes that this one can see: a container has its own."""
    space = Path("/proc/self/ns/pid")
    return hashlib.sha256(f"{platform.node()} {space.exists() and space.readlink()}".encode()).hexdigest()[
        :16
    ]
