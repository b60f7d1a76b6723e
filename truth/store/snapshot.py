"""A group of arrays that is written once and checked whenever it is read.

Each array is one shard file with a chunk for each layer. The group's ``zarr.json`` holds a digest of
every file, and of every chunk's values so that one can be read alone. It is written last, and is the commit.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sampling.errors import UserError
from truth.store.nodes import DamagedError, encode_node, marker_path, read_node
from truth.store.storage import Storage
from truth.variables import DIMENSIONS, chunk_axis

if TYPE_CHECKING:
    from zarr import Array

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
    _opened: dict[tuple[str, int], Array] = field(default_factory=dict, repr=False, compare=False)
    """By name and process: a fork must ask its storage again, which refuses what would hang."""

    @classmethod
    def open(cls, storage: Storage, path: str) -> Snapshot | None:
        attributes = read_node(storage, path)
        return None if attributes is None else cls(storage, path, attributes)

    @classmethod
    def write(cls, storage: Storage, path: str, contents: Contents) -> Snapshot:
        described = {}
        files: dict[str, bytes] = {}
        for name, array in contents.arrays.items():
            digests = [_digest(chunk) for chunk in np.moveaxis(array, chunk_axis(name), 0)]
            encoded = _encode(name, array)
            described[name] = {
                "shape": list(array.shape),
                "digests": digests,
                "files": {key: _digest(data) for key, data in encoded.items()},
            }
            files |= {f"{path}/{name}/{key}": data for key, data in encoded.items()}
        storage.put(files)
        attributes = contents.attributes | {
            "count": contents.count,
            "committed": time.time(),
            "arrays": described,
        }
        storage.put({marker_path(path): encode_node(attributes)})
        return cls(storage, path, attributes)

    @property
    def key(self) -> str:
        """Its spec's folder."""
        return self.path.split("/")[1]

    @property
    def arrays(self) -> dict[str, dict[str, Any]]:
        return self.attributes["arrays"]

    def read(self, name: str, chunks: slice = slice(None)) -> np.ndarray:
        """An array, or a run of its chunks (for a variable, its layers)."""
        import zarr

        axis, expected = chunk_axis(name), self.arrays[name]["digests"][chunks]
        try:
            if (key := (name, os.getpid())) not in self._opened:
                self._opened[key] = zarr.open_array(
                    self.storage.zarr(), path=f"{self.path}/{name}", mode="r", zarr_format=3
                )
            values = np.asarray(self._opened[key][(slice(None),) * axis + (chunks,)])
            if [_digest(chunk) for chunk in np.moveaxis(values, axis, 0)] == expected:
                return values
            cause = "its values are not those that were committed"
        except Exception as error:  # damaged metadata or a cut shard can fail anywhere in zarr
            cause = str(error).partition("\n")[0][:200] or type(error).__name__
        self.check([name])
        raise OSError(f"cannot read {self.storage.location}/{self.path}/{name} ({cause}): try again")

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
        for name in self.arrays if names is None else names:
            for key, digest in self.arrays[name]["files"].items():
                path = f"{self.path}/{name}/{key}"
                data = self.storage.get(path) if ARRAY_FILE.fullmatch(f"{name}/{key}") else None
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


def _digest(data: np.ndarray | bytes) -> str:
    return hashlib.sha256(data if isinstance(data, bytes) else np.ascontiguousarray(data).data).hexdigest()[
        :16
    ]


def _encode(name: str, array: np.ndarray) -> dict[str, bytes]:
    """An array's files. Sampled floats do not compress."""
    import zarr
    from zarr.codecs import Crc32cCodec

    files: dict[str, Any] = {}
    axis = chunk_axis(name)
    zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=array.shape,
        dtype=array.dtype,
        shards=array.shape,
        chunks=(*array.shape[:axis], 1, *array.shape[axis + 1 :]),
        compressors=Crc32cCodec(),
        fill_value=np.nan,
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=DIMENSIONS.get(name),
        config={"write_empty_chunks": True},
    )[...] = array
    return {key: buffer.to_bytes() for key, buffer in files.items()}
