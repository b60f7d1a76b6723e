"""Deleting from a store, from the leaves up, so that every step leaves it sound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sampling.errors import UserError
from truth.store.history import OPEN
from truth.store.nodes import DamagedError, marker_path
from truth.store.patterns import no_such_name, no_such_spec, patterns
from truth.store.pulses import running
from truth.store.storage import MARKER, LocalStorage
from truth.store.tree import WEIGHTS, Store

BATCH_NETWORKS = 250


@dataclass(frozen=True)
class Removed:
    """What goes of one network."""

    name: str
    samples: dict[str, int]
    """Of each reference, by its key."""
    weights: bool
    """Whether stored weights go, which no seed gives back."""


@dataclass(frozen=True)
class Removal:
    store: Store
    items: list[Removed]

    @classmethod
    def of(cls, store: Store, only: str | Sequence[str], key: str | None) -> Removal:
        """The networks named like `only`, or their reference `key`, after which stored weights stay."""
        if not only:
            raise UserError("say what to remove with --only PATTERN, which is '*' for every network")
        store.storage.check_writable()
        names = store.narrowed(only).names()
        if not (items := list(filter(None, store.each(partial(_listed, store, key), names)))):
            raise no_such_spec(key, map(store.keys, names)) if key else no_such_name(patterns(only)[0], ())
        removal = cls(store, items)
        removal._check_idle()
        return removal

    def _check_idle(self) -> None:
        baking = running(self.store.storage)
        if busy := [it.name for it in self.items if any((it.name, key) in baking for key in it.samples)]:
            raise UserError(f"{busy[0]} is being baked: stop that bake first")

    def run(self, report: Callable[[int, int], None]) -> None:
        """`report` is called with the networks that are done, and all of them."""
        self._check_idle()
        for start in range(0, len(self.items), BATCH_NETWORKS):
            report(start, len(self.items))
            batch = self.items[start : start + BATCH_NETWORKS]
            paths = (path for own in self.store.each(self._snapshots, batch) for path in own)
            self.store.storage.put(
                {path + OPEN: b"" for path in paths}, atomic=False
            )  # with one sync for all
            list(self.store.each(self._delete, batch))
        report(len(self.items), len(self.items))

    def _keys(self, item: Removed) -> list[str]:
        return [*item.samples, *[WEIGHTS] * item.weights]

    def _snapshots(self, item: Removed) -> list[str]:
        return [path for key in self._keys(item) for path in self.store.history(item.name, key).paths()]

    def _delete(self, item: Removed) -> None:
        storage = self.store.storage
        for key in self._keys(item):
            history = self.store.history(item.name, key)
            for path in reversed(history.paths()):  # the current one last, or a reader would get an older
                history.delete(path)
            storage.delete(history.group)
        left = {name for name in storage.children(item.name) if not name.endswith(".partial")}
        if not self.store.keys(item.name) and WEIGHTS not in left:  # a user's own files there stay
            storage.delete(marker_path(item.name) if left - {MARKER} else item.name)


def _listed(store: Store, key: str | None, name: str) -> Removed | None:
    storage = store.storage
    children = storage.children(name)
    try:
        store.record(name)
    except DamagedError:
        if not store.keys(name) and WEIGHTS not in children:  # it may be any other Zarr group
            return None
    except KeyError:  # an empty folder is what a removal leaves that is killed at its last step
        if children or storage.size(name) is not None:
            return None
    keys = [it for it in store.keys(name) if key in (None, it)]
    if key is not None and not keys:
        return None
    if isinstance(storage, LocalStorage) and (storage.root / name).is_symlink():
        raise UserError(f"{storage.location}/{name} is a link, and may be another store's: delete the link")
    found = {it: store.latest(name, it) for it in keys}
    samples = {it: snapshot.attributes["n_samples"] if snapshot else 0 for it, snapshot in found.items()}
    return Removed(name, samples, key is None and WEIGHTS in children)
