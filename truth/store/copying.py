"""Bringing one store's current snapshots into another, as the same files under the same names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from sampling.errors import UserError
from truth.store.history import OPEN
from truth.store.nodes import DamagedError, encode_node, marker_path
from truth.store.patterns import no_such_spec
from truth.store.requests import exceeds
from truth.store.snapshot import Snapshot, SnapshotGoneError
from truth.store.tree import WEIGHTS, Store

BATCH_BYTES, BATCH_NETWORKS = 2**28, 250
"""What is held in memory and made durable together, unless one network has more."""
REMOTE_BATCH_NETWORKS = 32


@dataclass(frozen=True)
class Copied:
    """One reference of the source."""

    name: str
    key: str
    new: bool
    """If not, the target had as many of its samples already."""
    overlap: int = 0
    """The samples that both stores had under this spec, unless one is known to have them from the other."""


@dataclass
class _Place:
    """A spec of a network, or its weights, and what the target lacks of it."""

    name: str
    key: str
    marker: dict[str, Any] | None
    snapshot: Snapshot | None
    replaces: bool
    overlap: int


@dataclass
class _Network:
    name: str
    record: dict[str, Any] | None = None
    """None if the target has it."""
    places: list[_Place] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        arrays = (array for it in self.places if it.snapshot for array in it.snapshot.arrays.values())
        return sum(8 * math.prod(array["shape"]) for array in arrays)


@dataclass
class Copier:
    """Every step leaves a sound target: markers come before their contents, and weights before specs."""

    source: Store
    target: Store
    key: str | None = None
    damage: list[DamagedError] = field(default_factory=list)
    """What was found in the source, and left there."""
    _held: set[str] = field(default_factory=set)
    """The target's names at the start, in lower case since some file systems ignore it."""

    def run(self, report: Callable[[int, int], None]) -> list[Copied]:
        """`report` is called with the networks that are done, and all of them."""
        names, remote = self.source.names(), max(self.source, self.target, key=lambda it: it.storage.threads)
        if self.key is not None:
            keys = dict(zip(names, self.source.each(self.source.keys, names), strict=True))
            if not (names := [name for name in names if self.key in keys[name]]):
                raise no_such_spec(self.key, keys.values())
        self._held = {name.lower() for name in self.target.names()}
        shared = [name for name in names if name.lower() in self._held]
        if clashes := list(compress(shared, remote.each(self._clashes, shared))):
            raise UserError(
                f"{self.source.storage.location} and {self.target.storage.location} have different networks "
                f"named {clashes[0]}{f' (and {len(clashes) - 1} more)' * (len(clashes) > 1)}: "
                "remove one, or leave it out with --only"
            )
        self.target.ensure({"": {}})
        copied, done = [], 0
        most = BATCH_NETWORKS if remote.storage.threads == 1 else REMOTE_BATCH_NETWORKS
        for batch in _batches(remote.each(self._plan, names), most):
            report(done, len(names))
            self.target.ensure({it.name: it.record for it in batch if it.record}, known_wanting=True)
            places = [place for network in batch for place in network.places]
            failed = {it.name for it in self._write([it for it in places if it.key == WEIGHTS])}
            specs = [it for it in places if it.key != WEIGHTS and it.name not in failed]
            self._write(specs)
            copied += [Copied(it.name, it.key, it.snapshot is not None, it.overlap) for it in specs]
            done += len(batch)
        report(done, len(names))
        return copied

    def _clashes(self, name: str) -> bool:
        """A seed's weights depend on numpy, so the bakes' digests are compared as well as the records."""
        ours, ours_digests = _identity(self.target, name)
        if not ours and not ours_digests:
            return False
        theirs, theirs_digests = _identity(self.source.ahead(name), name)
        if ours and theirs and ours != theirs:
            return True
        return bool(ours_digests and theirs_digests and ours_digests != theirs_digests)

    def _plan(self, name: str) -> _Network:
        source = self.source.ahead(name)
        try:
            record = source.record(name)
        except KeyError:  # a stray folder, or it has just been removed
            return _Network(name)
        except DamagedError as error:
            self.damage.append(error)
            return _Network(name)
        keys = [WEIGHTS] * ("weights_sha256" in record) + [
            key for key in source.keys(name) if self.key in (None, key)
        ]
        new = name.lower() not in self._held and self.target.storage.size(marker_path(name)) is None
        places = [self._place(source, name, key, new) for key in keys]
        return _Network(
            name, record if new or not self.target.whole(name) else None, list(filter(None, places))
        )

    def _place(self, source: Store, name: str, key: str, new: bool) -> _Place | None:
        """Bakes of one spec are the same samples, so the longer stands for both."""
        group, held = f"{name}/{key}", None if new else self.target.history(name, key).sound()
        snapshot = source.history(name, key).current(on_damage=self.damage.append)
        try:
            theirs = source.node(group)
        except DamagedError as error:
            self.damage.append(error)
            return None
        if theirs is None:
            return None
        ours = None if new else self.target.whole(group)
        if (
            held
            and snapshot
            and held.path == snapshot.path
            and self.target.storage.size(held.path + OPEN) == 0
        ):
            self.target.storage.delete(held.path + OPEN)  # an earlier copy was killed at its last step
        overlap = 0
        if held and snapshot and key != WEIGHTS and held.path != snapshot.path:
            mirrored = set(self.target.history(name, key).paths()) & set(source.history(name, key).paths())
            overlap = 0 if mirrored else min(it.attributes["n_samples"] for it in (held, snapshot))
        if held and snapshot and held.attributes["count"] >= snapshot.attributes["count"]:
            snapshot = None
        asked = (ours or {}).get("request") or (held and held.attributes.get("goal")) or None
        marker = theirs if ours is None or exceeds(theirs.get("request"), asked) else None
        return _Place(name, key, marker, snapshot, held is not None, overlap)

    def _write(self, places: Sequence[_Place]) -> list[_Place]:
        """Those that it could not copy."""
        storage = self.target.storage
        wanted = [it for it in places if it.snapshot]
        files = {path: data for own in self.source.each(self._fetch, wanted) for path, data in own.items()}
        self.target.ensure(
            {f"{it.name}/{it.key}": it.marker for it in places if it.marker}, known_wanting=True
        )
        ready = [(it, it.snapshot) for it in wanted if it.snapshot]
        try:
            storage.put({snapshot.path + OPEN: b"" for _, snapshot in ready}, atomic=False)
            storage.put(files, atomic=False)
            storage.put(
                {marker_path(snapshot.path): encode_node(snapshot.attributes) for _, snapshot in ready}
            )
        except OSError:
            with suppress(OSError):
                for place, snapshot in ready:
                    if storage.size(marker_path(snapshot.path)) is None:
                        self.target.history(place.name, place.key).delete(snapshot.path)
            raise
        if again := list(filter(None, self.target.each(self._close, [place for place, _ in ready]))):
            self._write(again)
        return [it for it in wanted if not it.snapshot]

    def _fetch(self, place: _Place) -> dict[str, bytes]:
        """The checked files of the place's snapshot, or of the next best if that is gone or damaged."""
        history = self.source.history(place.name, place.key)
        while place.snapshot:
            try:
                return place.snapshot.files()
            except (DamagedError, SnapshotGoneError):
                place.snapshot = history.current(check=True, on_damage=self.damage.append)
        return {}

    def _close(self, place: _Place) -> _Place | None:
        """The place, if it must be written again: its ID is old, so a bake may have taken it for litter."""
        assert place.snapshot
        history, storage = self.target.history(place.name, place.key), self.target.storage
        if storage.size(opening := place.snapshot.path + OPEN) is not None:
            storage.delete(opening, file=True)
        elif not (held := history.sound()) or held.attributes["count"] < place.snapshot.attributes["count"]:
            return place
        if place.replaces:
            history.prune()
        return None


def _identity(store: Store, name: str) -> tuple[dict[str, Any] | None, set[str]]:
    try:
        record = store.record(name)
    except KeyError:
        return None, set()
    except DamagedError:
        record = None
    found = (store.history(name, key).current(on_damage=lambda _: None) for key in store.keys(name))
    digests = {it.attributes["weights_sha256"] for it in found if it and "spec" in it.attributes}
    return record, digests | ({record["weights_sha256"]} if record and "weights_sha256" in record else set())


def _batches(networks: Iterable[_Network], most: int) -> Iterator[list[_Network]]:
    batch, size = list[_Network](), 0
    for network in networks:
        batch.append(network)
        if (size := size + network.bytes) > BATCH_BYTES or len(batch) == most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
