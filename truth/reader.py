"""`truth.open`: a store as a mapping from network names to lazily read datasets."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeGuard

from sampling.errors import UserError
from sampling.network import Network
from sampling.spec import Spec
from truth.estimates.imported import far_from_its_own
from truth.reference import Reference, imprecision, is_doubtful
from truth.store.snapshot import Snapshot
from truth.store.tree import Store

if TYPE_CHECKING:
    import xarray

PICKS = ("design", "precision", "stats", "replicate", "key")


class NotBakedError(KeyError, UserError):
    """The store has no such reference."""

    __str__ = UserError.__str__


class References(Mapping[str, "xarray.Dataset"]):
    """The networks of a `store` that have truth under these `picks`, as `truth.open` returns them.

    Each look-up sees the snapshots that are current then.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> references = truth.open("run.zarr")
    >>> list(references), list(references.pick(replicate=1))
    (['16x3-7'], [])
    """

    def __init__(self, store: Store, picks: Mapping[str, Any]) -> None:
        if unknown := set(picks) - set(PICKS):
            raise UserError(f"cannot pick by {min(unknown)!r}: use {', '.join(PICKS)}")
        self.store, self.picks = store, {name: value for name, value in picks.items() if value is not None}
        Spec(**{name: value for name, value in self.picks.items() if name != "key"})  # refuses a misspelling

    def pick(self, **picks: Any) -> References:
        """Only the specs with this `design`, `precision`, `stats`, `replicate` or `key`."""
        return References(self.store, self.picks | picks)

    def snapshots(self, name: str) -> list[Snapshot]:
        """The current snapshot of each of a network's picked specs, the most precise first."""
        return self._picked(self.store.ahead(name), name)

    def _picked(self, store: Store, name: str) -> list[Snapshot]:
        found = []
        for snapshot in store.snapshots(name):
            settings = {**snapshot.attributes.get("spec", {}), "key": snapshot.key}
            if all(settings.get(pick) == value for pick, value in self.picks.items()):
                found.append(snapshot)
        return sorted(found, key=lambda snapshot: imprecision([snapshot]))

    def _is_name(self, name: object) -> TypeGuard[str]:
        return isinstance(name, str) and self.store.is_name(name)

    def network(self, name: str) -> Network:
        return self.store.network(name)

    def find(self, name: str, strict: bool = True) -> Reference | None:
        """What ``self[name]`` holds, without xarray. If `strict`, another network's means are refused."""
        if not self._is_name(name) or not (snapshots := self._picked(store := self.store.ahead(name), name)):
            return None
        if is_doubtful(snapshots[0]):
            if strict:
                raise UserError(f"{far_from_its_own(name)}, or bake it")
            warnings.warn(f"{far_from_its_own(name)}, or bake it", stacklevel=3)
        try:
            record = store.record(name)
        except KeyError:  # it has just been removed
            return None
        return Reference.of(name, record, snapshots, pool=not self.picks.keys() & {"replicate", "key"})

    def __getitem__(self, name: str) -> xarray.Dataset:
        from truth.dataset import dataset_of

        if (reference := self.find(name, strict=False)) is None:
            picked = "".join(f" with {pick} {value}" for pick, value in self.picks.items())
            raise NotBakedError(
                f"{self.store.storage.location} has no truth for {name}{picked}: see mlptruth info"
            )
        return dataset_of(reference)

    def __contains__(self, name: object) -> bool:
        return self._is_name(name) and bool(self.snapshots(name))

    def __iter__(self) -> Iterator[str]:
        names = self.store.names()
        return compress(names, self.store.each(self.__contains__, names))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<truth at {self.store.storage.location}: {len(self.store.names())} networks>"


def open(location: str | os.PathLike[str], **picks: Any) -> References:
    """Open the store at `location` (a folder, or an ``s3://`` or ``http://`` address) for reading.

    A network's bakes under different specs are pooled, and each layer of each variable comes from that pool
    or from an import, whichever is more precise. The `picks` `design`, `precision` and `stats` narrow the
    pool. With `replicate` or `key` nothing is pooled, and the most precise spec that is left is read.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> truth.open("run.zarr")["16x3-7"].means.shape
    (3, 16)
    """
    return References(Store.open(location), picks)
