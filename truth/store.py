"""The tree of a store: ``NETWORK/SPEC/COUNT-RANDOMID/``. Nothing is edited in place, so writers need no lock."""

from __future__ import annotations

import os
import re
import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from sampling.errors import UserError
from sampling.network import Network
from sampling.spec import Spec
from truth.nodes import MARKER, DamagedError, encode_node, marker_path, read_node
from truth.snapshot import Contents, Snapshot
from truth.storage import Storage, open_storage

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
SNAPSHOT_NAME = re.compile(r"(\d+)-[0-9a-f]+")
SEEDED_NAME = re.compile(r"(\d+)x(\d+)-(\d+)")
WEIGHTS = "weights"
GRACE_SECONDS = 600
"""How long a replaced snapshot stays for readers that have it open."""


@dataclass(frozen=True)
class Store:
    storage: Storage

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Store:
        store = cls(open_storage(location))
        if not store._exists():
            raise UserError(
                f"there is no store at {location}: check the path, or make one with mlptruth bake"
            )
        return store

    @classmethod
    def for_writing(cls, location: str | os.PathLike[str]) -> Store:
        """A store, or a place where `register` can make one. It writes nothing yet."""
        store = cls(open_storage(location))
        store.storage.check_writable()
        store._exists()
        return store

    def _exists(self) -> bool:
        """False for an empty place; anything else that is not a store is refused."""
        try:
            if read_node(self.storage, "") is not None:
                return True
        except DamagedError:
            pass
        if not self._children("") and self.storage.get(MARKER) is None:
            return False
        for name in self._children("")[:8]:  # a root that lost its marker is still known by its networks
            with suppress(DamagedError):
                if "sizes" in (read_node(self.storage, name) or {}):
                    return True
        raise UserError(
            f"{self.storage.location} holds other files and is not an mlptruth store: use another path"
        )

    def _children(self, path: str) -> list[str]:
        return [
            name for name in self.storage.children(path) if name != MARKER and not name.endswith(".partial")
        ]

    @staticmethod
    def is_name(name: str) -> bool:
        return bool(NAME.fullmatch(name)) and name != MARKER and not name.endswith(".partial")

    def names(self) -> list[str]:
        """The networks' names, in order of shape and seed."""
        names = (name for name in self._children("") if NAME.fullmatch(name))
        return sorted(names, key=lambda name: [part.zfill(20) for part in re.split(r"(\d+)", name)])

    def record(self, name: str) -> dict[str, Any]:
        """A network's `sizes` and `mlp_seed`, and `weights_sha256` if its weights are stored."""
        record = read_node(self.storage, name) if self.is_name(name) else None
        if record is None:
            raise KeyError(name)
        return record

    def network(self, name: str) -> Network:
        record = self.record(name)
        if "weights_sha256" not in record:
            return Network.from_seed(record["mlp_seed"], record["sizes"][1], len(record["sizes"]) - 1)
        stored = self.latest(name, WEIGHTS, check=True)
        if stored is None:
            raise DamagedError(
                f"the weights of {name} are missing or damaged: bake again with the same --weights"
            )
        layers = range(len(record["sizes"]) - 1)
        biases = [stored.read(f"bias{layer}")[0] for layer in layers] if "bias0" in stored.arrays else None
        return Network.from_weights([stored.read(f"weights{layer}")[0] for layer in layers], biases, name)

    def keys(self, name: str) -> list[str]:
        """The keys of the specs that a network has, begun or not."""
        return sorted(key for key in self._children(name) if key != WEIGHTS and NAME.fullmatch(key))

    def spec(self, name: str, key: str) -> Spec | None:
        """None for truth that was not baked here."""
        node = read_node(self.storage, f"{name}/{key}")
        return Spec(**node["spec"]) if node and "spec" in node else None

    def check_name(self, network: Network) -> None:
        """Refuse a name that is unsafe in a path or that stands for other weights."""
        name = network.name
        if not self.is_name(name):
            raise UserError(f"cannot store a network named {name!r}: use letters, digits and . _ - only")
        if network.seed is None and SEEDED_NAME.fullmatch(name):
            raise UserError(f"the name {name} belongs to a seeded network: give these weights another")
        with suppress(KeyError, DamagedError):
            if self.record(name) != {"format": self.record(name)["format"], **_record_of(network)}:
                raise UserError(
                    f"{self.storage.location} has other weights named {name}: give these another name"
                )

    def register(self, network: Network, key: str, spec: Spec | None = None) -> None:
        """Write whatever is missing or damaged above a spec's snapshots, from the root down."""
        self.check_name(network)
        self._ensure("", {})
        name = network.name
        self._ensure(name, _record_of(network))
        if network.seed is None and self.discard_damaged(name, WEIGHTS) is None:
            arrays = {f"weights{layer}": matrix[None] for layer, matrix in enumerate(network.weights)}
            arrays |= {f"bias{layer}": bias[None] for layer, bias in enumerate(network.biases or ())}
            self._ensure(f"{name}/{WEIGHTS}", {})
            self.commit(name, WEIGHTS, Contents(0, arrays, {}))
        self._ensure(f"{name}/{key}", {"spec": asdict(spec)} if spec else {})

    def _ensure(self, group: str, attributes: dict[str, Any]) -> None:
        with suppress(DamagedError):
            if read_node(self.storage, group) is not None:
                return
        self.storage.put({marker_path(group): encode_node(attributes)})

    def snapshot_paths(self, name: str, key: str) -> list[str]:
        """Committed or not, the largest count first."""
        matches = filter(None, map(SNAPSHOT_NAME.fullmatch, self.storage.children(f"{name}/{key}")))
        ordered = sorted(matches, key=lambda match: (int(match[1]), match[0]), reverse=True)
        return [f"{name}/{key}/{match[0]}" for match in ordered]

    def snapshots(self, name: str, key: str, check: bool = False) -> Iterator[Snapshot]:
        """The committed snapshots, the current one first. A damaged one gives a warning and is passed over."""
        for path in self.snapshot_paths(name, key):
            try:
                snapshot = Snapshot.open(self.storage, path)
                if snapshot and check:
                    snapshot.check()
            except DamagedError as error:
                warnings.warn(str(error), stacklevel=2)
                continue
            if snapshot:
                yield snapshot

    def latest(self, name: str, key: str, check: bool = False) -> Snapshot | None:
        return next(self.snapshots(name, key, check), None)

    def discard_damaged(self, name: str, key: str) -> Snapshot | None:
        """Delete damaged snapshots down to the first whole one, and return that."""
        for path in self.snapshot_paths(name, key):
            try:
                if snapshot := Snapshot.open(self.storage, path):
                    snapshot.check()
                    return snapshot
            except DamagedError as error:
                warnings.warn(f"{str(error).rpartition(':')[0]}: baking that part again", stacklevel=2)
                self._delete(path)
        return None

    def commit(self, name: str, key: str, contents: Contents) -> Snapshot:
        """Write a snapshot durably, and only then prune: keep two, and any that was recently current."""
        path = f"{name}/{key}/{contents.count}-{time.time_ns():016x}{secrets.token_hex(4)}"
        try:
            snapshot = Snapshot.write(self.storage, path, contents)
        except OSError:
            self._delete(path)
            raise
        cutoff, newer = time.time() - GRACE_SECONDS, list[float]()
        for other in self.snapshot_paths(name, key):
            with suppress(DamagedError):
                committed = Snapshot.open(self.storage, other)
                if committed is None:
                    stale = self.storage.modified(other) < cutoff
                else:
                    stale = len(newer) >= 2 and min(newer) < cutoff
                    newer.append(committed.attributes["committed"])
                if stale:
                    self._delete(other)
        return snapshot

    def _delete(self, path: str) -> None:
        self.storage.delete(marker_path(path))
        self.storage.delete(path)


def _record_of(network: Network) -> dict[str, Any]:
    digest = {"weights_sha256": network.sha256} if network.seed is None else {}
    return {"sizes": list(network.sizes), "mlp_seed": network.seed, **digest}
