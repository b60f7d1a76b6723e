"""The tree of a store: ``NETWORK/SPEC/SNAPSHOT/``. Nothing is edited in place, so writers need no lock."""

from __future__ import annotations

import os
import re
import shlex
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from sampling.errors import UserError
from sampling.network import Network
from sampling.spec import Spec
from truth.store.history import SNAPSHOT_NAME, History, commit_all
from truth.store.locations import is_importable, open_storage
from truth.store.nodes import FORMAT, DamagedError, encode_node, marker_path, read_node
from truth.store.patterns import check_patterns, matches, patterns
from truth.store.snapshot import Contents, Snapshot
from truth.store.storage import MARKER, LocalStorage, Storage

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
KEY = re.compile(r"imported-[0-9a-f]+|[a-z]+(-[a-z0-9]+)+-r\d+")
WEIGHTS = "weights"
PART = re.compile(f"{WEIGHTS}|{KEY.pattern}|{SNAPSHOT_NAME.pattern}")
"""What the folders of a network and of a spec hold."""

Requests = Mapping[str, dict[str, Any] | None]
"""By ``NETWORK/SPEC``: see `truth.store.requests`."""
Item = TypeVar("Item")
Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Iterable[Any], int], Iterator[Any]]
"""Like `map`, and also told the number of items. Through one, a caller puts a loop on a cluster."""


def serially(function: Callable[[Any], Any], items: Iterable[Any], count: int) -> Iterator[Any]:
    return map(function, items)


def in_threads(threads: int, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, for work that waits. It runs only a little ahead of the results that are taken."""
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        try:
            for item in items:
                ahead.append(pool.submit(function, item))
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Store:
    storage: Storage
    only: Sequence[str] = ()
    """Patterns that narrow `names`."""

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Store:
        if is_importable(location):
            command = shlex.join(["mlptruth", "import", str(location), "NEW.zarr"])
            raise UserError(f"{location} is not a store yet: make one of it with {command}")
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
        with suppress(DamagedError):
            if (root := read_node(self.storage, "")) is not None:
                if root.keys() & {"sizes", "spec", "arrays"}:
                    raise UserError(
                        f"{self.storage.location} is a part of a store: give the store's own path"
                    )
                return True
        names = [name for name in self.storage.children("") if name[0] != "." and name != "lost+found"]
        if not names:
            return False
        # A store with a damaged root is still known by its markers. The root's may also have just appeared.
        networks = sorted(filter(self.is_name, names))[:8]
        for group in ("", *networks, *(f"{name}/{key}" for name in networks for key in self.keys(name)[:2])):
            marker = self.storage.get(marker_path(group)) or b""
            if b'"attributes":{"mlptruth":' in marker and (b'"sizes"' in marker) == (group in networks):
                return True
        raise UserError(
            f"{self.storage.location} holds other files and is not an mlptruth store: use another path"
        )

    @staticmethod
    def is_name(name: str) -> bool:
        return bool(NAME.fullmatch(name)) and name != MARKER

    def narrowed(self, only: str | Sequence[str]) -> Store:
        """With the networks whose names match these patterns. Each must match one."""
        store = Store(self.storage, patterns(only))
        if store.only:
            check_patterns(store.only, self.names())
        return store

    def names(self) -> list[str]:
        """What may be networks, in order of shape and seed. A stray file has no `record`."""
        names = (it for it in self.storage.children("") if self.is_name(it) and matches(it, self.only))
        return sorted(names, key=lambda name: [part.zfill(20) for part in re.split(r"(\d+)", name)])

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, with several requests in flight where the storage is remote."""
        threads = self.storage.threads
        return map(function, items) if threads == 1 else in_threads(threads, function, items)

    def ahead(self, name: str) -> Store:
        """Itself, for one look at this network, which then takes a server one request."""
        return Store(self.storage.ahead(name), self.only)

    def node(self, group: str) -> dict[str, Any] | None:
        """A group's attributes. Its marker is written first, so contents without one mean damage."""
        node = read_node(self.storage, group)
        if node is None and any(map(PART.fullmatch if group else self.is_name, self.storage.children(group))):
            node = read_node(self.storage, group)
            if node is None:
                raise DamagedError.at(self.storage, marker_path(group), "missing")
        return node

    def record(self, name: str) -> dict[str, Any]:
        """A network's `sizes` and `mlp_seed`, any `activations`, and a digest if its weights are stored."""
        record = self.node(name) if self.is_name(name) else None
        if record is None or "sizes" not in record:  # which another store inside this one lacks
            raise KeyError(name)
        return record

    def network(self, name: str) -> Network:
        """A network is rebuilt from its name or its stored weights, so a damaged record does not lose it."""
        with suppress(DamagedError):
            self.record(name)
        if seeded := self._seeded(name):
            return seeded
        stored = self.latest(name, WEIGHTS, check=True)
        if stored is None:
            raise DamagedError(
                f"the weights of {name} are missing or damaged", "give the same --weights again"
            )
        layers = range(sum(array.startswith("weights") for array in stored.arrays))
        biases = [stored.read(f"bias{layer}")[0] for layer in layers] if "bias0" in stored.arrays else None
        weights = [stored.read(f"weights{layer}")[0] for layer in layers]
        return Network.from_weights(weights, biases, name, stored.attributes.get("activations", "relu"))

    def _seeded(self, name: str) -> Network | None:
        """A name with activations in it may have been given to other weights before those were known."""
        network = Network.from_name(name)
        return (
            network if network and (network.all_relu or WEIGHTS not in self.storage.children(name)) else None
        )

    def has_biases(self, name: str) -> bool:
        stored = None if self._seeded(name) else self.latest(name, WEIGHTS)
        return stored is not None and "bias0" in stored.arrays

    def keys(self, name: str) -> list[str]:
        """The keys of the specs that a network has, begun or not."""
        return sorted(filter(KEY.fullmatch, self.storage.children(name)))

    def spec(self, name: str, key: str) -> Spec | None:
        """None for imported truth. Snapshots repeat the spec, in case its own marker is damaged."""
        try:
            node = self.node(f"{name}/{key}")
        except DamagedError:
            snapshot = self.latest(name, key)
            node = snapshot.attributes if snapshot else None
        return Spec(**node["spec"]) if node and "spec" in node else None

    def check_name(self, network: Network) -> None:
        """Refuse a name that is unsafe in a path or that stands for other weights."""
        name = network.name
        if not self.is_name(name):
            raise UserError(f"cannot store a network named {name!r}: use letters, digits and . _ - only")
        seeded = self._seeded(name)
        if seeded and network.seed is not None:
            return
        if seeded:
            raise UserError(f"the name {name} belongs to a seeded network: give these weights another")
        try:
            known = [self.record(name)]
        except KeyError:
            return
        except DamagedError:
            known = [found.attributes for found in self.snapshots(name)]
        sizes = list(network.sizes)
        if any(it["weights_sha256"] != network.sha256 or it.get("sizes", sizes) != sizes for it in known):
            raise UserError(
                f"{self.storage.location} has other weights named {name}: give these another name"
            )

    def register(self, network: Network, key: str, spec: Spec | None = None) -> None:
        self.register_all([(network, key, spec)])

    def register_all(
        self, places: Sequence[tuple[Network, str, Spec | None]], requests: Requests | None = None
    ) -> None:
        """Write whatever is missing or damaged above specs' snapshots, a level at a time from the root.

        The `requests` take the place of what was asked of those specs before.
        """
        records = {}
        for network, _, _ in places:
            self.check_name(network)
            digest = {"weights_sha256": network.sha256} if network.seed is None else {}
            records[network.name] = {
                "sizes": list(network.sizes),
                "mlp_seed": network.seed,
                **digest,
                **_activations(network),
            }
        self.ensure({"": {}})
        self.ensure(records)
        for network, _, _ in places:
            if network.seed is None:
                self._keep_weights(network)
        specs = {f"{it.name}/{key}": {"spec": asdict(spec)} if spec else {} for it, key, spec in places}
        asked = {
            group: specs.pop(group) | {"request": request} for group, request in (requests or {}).items()
        }
        self.ensure(specs)
        self.ensure(asked, known_wanting=True)

    @contextmanager
    def registered(
        self, places: Sequence[tuple[Network, str, Spec | None]], requests: Requests, before: Requests
    ) -> Iterator[None]:
        """`register_all`. After a refusal, what it added is withdrawn unless it has been given samples.

        What stays then remembers the requests from `before`.
        """
        existed, names = self._exists(), set(self.names())
        folder = self.storage.root if isinstance(self.storage, LocalStorage) else None
        root = "" if folder and not folder.exists() else MARKER
        new = [
            (it.name, key) for it, key, _ in places if it.name not in names or key not in self.keys(it.name)
        ]
        self.register_all(places, requests)
        try:
            yield
        except UserError:
            markers = {group: self.whole(group) for group in requests}
            self.ensure({group: it | {"request": before[group]} for group, it in markers.items() if it}, True)
            for name, key in new:
                self.withdraw(name, key, keep_weights=name in names)
            if not existed and not self.names():
                self.storage.delete(root)
            raise

    def withdraw(self, name: str, key: str, keep_weights: bool) -> None:
        """Remove a spec that has no samples, and its network if that has no other."""
        if self.storage.children(f"{name}/{key}") == [MARKER]:
            self.storage.delete(f"{name}/{key}")
        if not self.keys(name) and not (keep_weights and WEIGHTS in self.storage.children(name)):
            self.storage.delete(name)

    def _keep_weights(self, network: Network) -> None:
        self.ensure({f"{network.name}/{WEIGHTS}": {}})
        if self.history(network.name, WEIGHTS).repair() is None:
            arrays = {f"weights{layer}": matrix[None] for layer, matrix in enumerate(network.weights)}
            arrays |= {f"bias{layer}": bias[None] for layer, bias in enumerate(network.biases or ())}
            self.commit(network.name, WEIGHTS, Contents(0, arrays, _activations(network)))

    def ensure(self, groups: Mapping[str, dict[str, Any]], known_wanting: bool = False) -> None:
        """Write the markers that are missing or damaged, or all if they are `known_wanting`."""
        if wanting := [group for group in groups if known_wanting or not self.whole(group)]:
            self.storage.put({marker_path(group): encode_node(groups[group]) for group in wanting})

    def whole(self, group: str) -> dict[str, Any] | None:
        """A group's attributes, for a writer that replaces them if they are damaged."""
        try:
            return self.node(group)
        except DamagedError as error:
            warnings.warn(f"{error.fault}: writing it again", stacklevel=2)
            return None

    def history(self, name: str, key: str) -> History:
        return History(self.storage, f"{name}/{key}")

    def latest(self, name: str, key: str, check: bool = False) -> Snapshot | None:
        return self.history(name, key).current(check)

    def snapshots(self, name: str) -> list[Snapshot]:
        """The current one of each spec that has any."""
        return list(filter(None, (self.latest(name, key) for key in self.keys(name))))

    def commit(self, name: str, key: str, contents: Contents) -> Snapshot:
        return commit_all(self.storage, [(f"{name}/{key}", contents)])[0]


def _activations(network: Network) -> dict[str, Any]:
    """Release 0.1.0 would take them for ReLUs, so they are stored under a format that it refuses."""
    return {} if network.all_relu else {"format": FORMAT, "activations": list(network.activations)}
