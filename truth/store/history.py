"""The snapshots of one spec of one network: committing, finding the current one, pruning and repair.

A snapshot's folder is ``COUNT-ID``. While it is being written or deleted, an empty file ``COUNT-ID.open``
stands beside it, which tells what a killed writer left from a snapshot that has lost its marker.
"""

from __future__ import annotations

import re
import secrets
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from truth.store.nodes import DamagedError, marker_path
from truth.store.snapshot import Contents, Snapshot, SnapshotGoneError
from truth.store.storage import Storage

SNAPSHOT_NAME = re.compile(r"(\d+)-([0-9a-f]{16})[0-9a-f]{8}")
"""The count, then the time of writing in nanoseconds, then random digits."""
OPEN = ".open"
GRACE_SECONDS = 600
"""How long a replaced snapshot stays for readers that have it open."""
LITTER_SECONDS = 3600
"""How long an uncommitted snapshot stays, since its writer may still be at it."""


@dataclass(frozen=True)
class History:
    storage: Storage
    group: str

    def paths(self) -> list[str]:
        """Committed or not, the largest count first."""
        names = {name.removesuffix(OPEN) for name in self.storage.children(self.group)}
        matches = filter(None, map(SNAPSHOT_NAME.fullmatch, names))
        ordered = sorted(matches, key=lambda match: (int(match[1]), match[0]), reverse=True)
        return [f"{self.group}/{match[0]}" for match in ordered]

    def open(self, path: str) -> Snapshot | None:
        """None if it is not committed."""
        if snapshot := Snapshot.open(self.storage, path):
            return snapshot
        if self.storage.get(path + OPEN) is not None:
            return None
        # No writer has it now, so look again: one may have just committed or deleted it.
        snapshot = Snapshot.open(self.storage, path)
        if snapshot is None and self.storage.children(path):
            raise DamagedError.at(self.storage, marker_path(path), "missing")
        return snapshot

    def current(
        self, check: bool = False, on_damage: Callable[[DamagedError], None] | None = None
    ) -> Snapshot | None:
        """A damaged snapshot gives a warning and is passed over. With `check`, all of its files are read."""
        for path in (paths := self.paths()):
            try:
                if snapshot := self.open(path):
                    if check:
                        snapshot.check()
                    return snapshot
            except DamagedError as error:
                on_damage(error) if on_damage else warnings.warn(str(error), stacklevel=2)
            except SnapshotGoneError:
                pass
            if not set(self.paths()) <= set(paths):  # a writer has moved on, and may have pruned these
                return self.current(check, on_damage)
        return None

    def inspect(self) -> Iterator[tuple[str, Snapshot | list[DamagedError]]]:
        """Each committed snapshot's path, with the snapshot if its files are whole, or else the damage."""
        for path in self.paths():
            try:
                if snapshot := self.open(path):
                    yield path, snapshot.damage() or snapshot
            except DamagedError as error:
                yield path, [error]
            except SnapshotGoneError:
                continue

    def repair(self) -> Snapshot | None:
        """Delete every damaged snapshot, prune, and return the current one."""
        whole = list(self._without_damage())
        self.prune()
        return whole[0] if whole else None

    def sound(self) -> Snapshot | None:
        """The largest snapshot whose files are whole. Damaged ones above it are deleted."""
        return next(self._without_damage(), None)

    def _without_damage(self) -> Iterator[Snapshot]:
        for path, found in self.inspect():
            if isinstance(found, Snapshot):
                yield found
            else:
                warnings.warn(f"{found[0].fault}: discarding that snapshot", stacklevel=2)
                self.delete(path)

    def prune(self) -> None:
        """Keep two, any that was recently current, and any that a writer may still be at."""
        now, newer = time.time(), list[float]()
        for path in self.paths():
            with suppress(DamagedError):
                if snapshot := self.open(path):
                    stale = len(newer) >= 2 and min(newer) < now - GRACE_SECONDS
                    newer.append(snapshot.attributes["committed"])
                else:
                    stale = int(path[-24:-8], 16) / 1e9 < now - LITTER_SECONDS
                if stale:
                    self.delete(path)

    def delete(self, path: str) -> None:
        if self.storage.get(path + OPEN) is None:
            self.storage.put({path + OPEN: b""})
        for part in (marker_path(path), path, path + OPEN):
            self.storage.delete(part, file=part != path)


def commit_all(storage: Storage, groups: Sequence[tuple[str, Contents]]) -> list[Snapshot]:
    """Write a snapshot durably in each group, and only then prune. Together they share their syncs."""
    new = {f"{group}/{it.count}-{time.time_ns():016x}{secrets.token_hex(4)}": it for group, it in groups}
    histories = [History(storage, group) for group, _ in groups]
    try:
        storage.put({path + OPEN: b"" for path in new}, atomic=False)
        written = Snapshot.write_all(storage, new)
    except OSError:
        with suppress(OSError):
            for history, path in zip(histories, new, strict=True):
                history.delete(path)
        raise

    def close(history: History, snapshot: Snapshot) -> Snapshot:
        if storage.get(snapshot.path + OPEN) is None:  # it stalled, and another took its work for litter
            history.delete(snapshot.path)
            return commit_all(storage, [(history.group, new[snapshot.path])])[0]
        storage.delete(snapshot.path + OPEN, file=True)
        history.prune()
        return snapshot

    return list(map(close, histories, written))
