"""What a bake needs of whoever runs its tasks: threads of this process, or a Dask cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Tag = TypeVar("Tag")

POLL_SECONDS = 0.2


class Workers:
    """Those that may be given tasks now."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.threads: dict[str, int] = {}
        self.kinds: dict[str, str] = {}
        """Each one's kind of device."""

    @property
    def slots(self) -> int:
        return max(1, sum(self.threads.values()))

    @property
    def kind(self) -> str:
        """The kind of device to size tasks for."""
        return "cuda" if set(self.kinds.values()) == {"cuda"} else "cpu"


class InOrder(ABC, Generic[Tag]):
    """Tasks in flight, whose results come back in the order that they were pushed."""

    def __init__(self, crew: Workers) -> None:
        self.crew = crew
        self._tickets: deque[Any] = deque()
        """Each has a `tag` and a `future`."""

    def __len__(self) -> int:
        return len(self._tickets)

    def room(self, running: int, held: int) -> int:
        """How many more to push, for `running` unfinished tasks a slot and at most `held` in all.

        Results that are out of order wait on their workers, so `held` bounds their memory, and also how far
        fast workers can get ahead of a slow one.
        """
        unfinished = sum(not ticket.future.done() for ticket in self._tickets)
        return max(0, min(running * self.crew.slots - unfinished, held * self.crew.slots - len(self)))

    def discard(self, unwanted: Callable[[Tag], bool]) -> None:
        self._tickets = deque(ticket for ticket in self._tickets if not unwanted(ticket.tag))

    @abstractmethod
    def share(self, value: object) -> Any:
        """Send a large argument once, for many tasks."""

    @abstractmethod
    def push(self, tag: Tag, call: Callable[..., object], *shared: Any) -> None:
        """Start ``call(*shared)``."""

    @abstractmethod
    def pop(self, timeout: float = POLL_SECONDS) -> list[tuple[Tag, Any]]:
        """The results that are next in order, if any come in time. A task's error is raised in its turn."""
