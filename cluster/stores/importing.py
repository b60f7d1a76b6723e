"""`cluster.import_truth`: add truth from elsewhere to a store."""

from __future__ import annotations

import os
import shlex
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from cluster.runtime.executor import Executor, Where
from sampling.errors import UserError
from sampling.network import Network
from truth.estimates.imported import Source, contents_of_source, far_from_its_own
from truth.store.history import commit_all
from truth.store.locations import file_at, is_export
from truth.store.snapshot import Contents
from truth.store.storage import MARKER
from truth.store.tree import Store

BATCH_NETWORKS, BATCH_BYTES, BATCH_SECONDS = 250, 2**25, 5.0
"""The most that waits to be made durable together."""


@dataclass(frozen=True)
class Imported:
    name: str
    key: str
    new: bool


def import_truth(
    source: str | os.PathLike[str],
    store: str | os.PathLike[str],
    *,
    split: str | None = None,
    progress: bool = False,
    **where: Unpack[Where],
) -> list[Imported]:
    """Add `source` to `store`: an ``.npz``, a ``zarr`` export, or a WhestBench data set or one `split`.

    What the store already holds, whole, is left as it is.
    `progress` shows a bar. One of `client`, `scheduler` and `workers` says where to run.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> _ = truth.export(truth.open("run.zarr"), "labels.npz", "npz")
    >>> [item.name for item in cluster.import_truth("labels.npz", "copy.zarr", workers=1)]
    ['16x3-7']
    """
    executor = Executor(progress=progress, **where)
    opened, path = Store.for_writing(store), file_at(source) or Path(source).expanduser()
    sources: Iterable[Source]
    if is_export(path) and split is None:
        from truth.formats.plain_zarr import read_zarr

        sources, count = read_zarr(path)
    elif "://" in str(source) or ((path / MARKER).is_file() and not is_export(path)):
        command = shlex.join(["mlptruth", "copy", str(source), str(store)])
        raise UserError(f"import reads local files of truth: for a store, use {command}")
    elif path.is_dir():
        from truth.formats.whest import DataSet

        dataset = DataSet.open(path, split)
        sources, count = dataset.sources(), dataset.count
    elif path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise UserError(f"{source} is an archive: unpack it, and give the folder or .npz that it holds")
    elif split is not None or path.suffix.lower() in (".parquet", ".json"):
        raise UserError(f"{source} is not the folder of a data set: give the one that holds metadata.json")
    else:
        from truth.formats.npz import read_npz, repeated

        sources = read_npz(path)
        count = len(sources)
        if twice := repeated(sources):
            warnings.warn(f"{source} has {twice}: all are kept, and the most precise is read", stacklevel=2)

    results: list[Imported] = []
    pending: deque[tuple[Network, str]] = deque()
    taken: set[tuple[str, str]] = set()

    def missing() -> Iterator[Source]:
        for item in sources:
            opened.check_name(item.network)
            place = name, key = item.network.name, item.key
            new = place not in taken and opened.history(name, key).repair() is None
            results.append(Imported(name, key, new))
            if new:
                taken.add(place)
                pending.append((item.network, key))
                yield item
            elif place not in taken:
                opened.register(item.network, key)

    with _batched(opened) as add:
        for contents in executor.map(contents_of_source, missing(), count, "import"):
            network, key = pending.popleft()
            if not contents.attributes.get("plausible", True):
                warnings.warn(far_from_its_own(network.name), stacklevel=2)
            add(network, key, contents)
    return results


@contextmanager
def _batched(store: Store) -> Iterator[Callable[[Network, str, Contents], None]]:
    """Yields a function that commits, many networks at a time. Those in hand are kept whatever happens."""
    batch: list[tuple[Network, str, Contents]] = []
    size, since = 0, time.monotonic()

    def add(network: Network, key: str, contents: Contents) -> None:
        nonlocal size
        batch.append((network, key, contents))
        size += sum(
            it.nbytes
            for it in (*contents.arrays.values(), *(network.weights if network.seed is None else ()))
        )
        if len(batch) == BATCH_NETWORKS or size > BATCH_BYTES or time.monotonic() - since > BATCH_SECONDS:
            commit()

    def commit() -> None:
        nonlocal batch, size, since
        ready, batch, size = batch, [], 0
        if ready:
            store.register_all([(network, key, None) for network, key, _ in ready])
            commit_all(store.storage, [(f"{it.name}/{key}", contents) for it, key, contents in ready])
        since = time.monotonic()

    try:
        yield add
    finally:
        commit()
