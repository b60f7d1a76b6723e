"""A group of arrays that is written once and checked whenever it is read.

Each array is one shard file with a chunk for each layer. The group's ``zarr.json`` holds a digest of
every file, and of every chunk's values so that one can be read alone. It is written last, and is the commit.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sampling.errors import UserError
from truth.store import shards
from truth.store.nodes import DamagedError, encode_node, marker_path, read_node
from truth.store.storage import Storage

ARRAY_FILE = re.compile(r"\w+/(zarr\.json|c(\.0)+)")
"""A marker that names any other path, such as one outside the store, is not followed."""


class SnapshotGoneError(UserError):
    """The snapshot that a reader had opened was removed, or pruned by a bake. Look the network up again.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> dataset = truth.open("run.zarr")["16x3-7"]
    >>> try:
    ...     means = dataset.means.values
    ... except truth.SnapshotGoneError:
    ...     means = truth.open("run.zarr")["16x3-7"].means.values
    """


@dataclass(frozen=True)
class Contents:
    count: int
    """Among a spec's snapshots the largest count is the current one: blocks, for a bake."""
    arrays: dict[str, np.ndarray]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Snapshot:
    storage: Storage = field(repr=False)
    path: str
    attributes: dict[str, Any] = field(repr=False)

    @classmethod
    def open(cls, storage: Storage, path: str) -> Snapshot | None:
        attributes = read_node(storage, path)
        return None if attributes is None else cls(storage, path, attributes)

    @classmethod
    def write_all(cls, storage: Storage, contents: Mapping[str, Contents]) -> list[Snapshot]:
        """At these new paths. All the arrays are durable before any marker is written."""
        described: dict[str, dict[str, Any]] = {path: {} for path in contents}
        files: dict[str, bytes] = {}
        for path, own in contents.items():
            for name, array in own.arrays.items():
                encoded = shards.encode(name, array, chunks := shards.chunks_of(name, array))
                described[path][name] = {
                    "shape": list(array.shape),
                    "digests": list(map(_digest, chunks)),
                    "files": {key: _digest(data) for key, data in encoded.items()},
                }
                files |= {f"{path}/{name}/{key}": data for key, data in encoded.items()}
        storage.put(files, atomic=False)
        now = time.time()
        written = [
            cls(
                storage,
                path,
                it.attributes | {"count": it.count, "committed": now, "arrays": described[path]},
            )
            for path, it in contents.items()
        ]
        storage.put({marker_path(it.path): encode_node(it.attributes) for it in written})
        return written

    @property
    def key(self) -> str:
        """Its spec's folder."""
        return self.path.split("/")[1]

    @property
    def arrays(self) -> dict[str, dict[str, Any]]:
        return self.attributes["arrays"]

    def read(self, name: str, chunks: slice = slice(None)) -> np.ndarray:
        """An array, or a run of its chunks (for a variable, its layers)."""
        try:
            if found := self._chunks(name, chunks):
                return shards.decode(name, self.arrays[name]["shape"], found)
            cause = "its values are not those that were committed"
        except (OSError, ValueError, OverflowError) as error:  # a damaged index can ask for any bytes
            cause = str(error).partition("\n")[0][:200]
        self.check([name])
        raise OSError(f"cannot read {self.storage.location}/{self.path}/{name} ({cause}): try again")

    def _chunks(self, name: str, wanted: slice) -> list[memoryview] | None:
        """None unless they have their digests. All of them take one request, and a part takes two."""
        shard, digests = shards.shard_name(len(self.arrays[name]["shape"])), self.arrays[name]["digests"]
        path = f"{self.path}/{name}/{shard}"
        if digests[wanted] != digests:
            found = shards.find_chunks(lambda span: self.storage.get(path, span) or b"", len(digests), wanted)
            return found if list(map(_digest, found)) == digests[wanted] else None
        whole = memoryview(self.storage.get(path) or b"")
        if _digest(whole) != self.arrays[name]["files"][shard]:
            return None
        return shards.find_chunks(lambda span: whole[span.start : span.stop or None], len(digests), wanted)

    def damage(self, names: Iterable[str] | None = None) -> list[DamagedError]:
        """The files that are missing or differ from their digests. A failure to read is not damage."""
        return [found for _, found in self._checked(names) if isinstance(found, DamagedError)]

    def files(self) -> dict[str, bytes]:
        """Its arrays' files, checked, by their paths."""
        files = {}
        for path, found in self._checked(None):
            if isinstance(found, DamagedError):
                raise found
            files[path] = found
        return files

    def _checked(self, names: Iterable[str] | None) -> Iterator[tuple[str, bytes | DamagedError]]:
        storage = self.storage.ahead(self.path) if names is None else self.storage
        for name in self.arrays if names is None else names:
            for key, digest in self.arrays[name]["files"].items():
                path = f"{self.path}/{name}/{key}"
                data = storage.get(path) if ARRAY_FILE.fullmatch(f"{name}/{key}") else None
                if data is not None and _digest(data) == digest:
                    yield path, data
                elif self.storage.get(marker_path(self.path)) is None:
                    raise SnapshotGoneError(
                        f"{self.storage.location}/{self.path} has given way to a newer snapshot, "
                        "or was removed: reopen the store"
                    )
                else:
                    yield path, DamagedError.at(self.storage, path, "missing" if data is None else "damaged")

    def check(self, names: Iterable[str] | None = None) -> None:
        if found := self.damage(names):
            raise found[0]


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
