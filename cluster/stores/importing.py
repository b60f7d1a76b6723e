"""`cluster.import_truth`: add truth from elsewhere to a store."""

from __future__ import annotations

import os
import shlex
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from cluster.runtime.executor import Executor, Where
from sampling.errors import UserError
from truth.estimates.imported import Source, contents_of_source, far_from_its_own
from truth.store.locations import file_at, is_export
from truth.store.storage import MARKER
from truth.store.tree import Store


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
    elif split is not None or path.suffix in (".parquet", ".json"):
        raise UserError(f"{source} is not the folder of a data set: give the one that holds metadata.json")
    else:
        from truth.formats.npz import read_npz, repeated

        sources = read_npz(path)
        count = len(sources)
        if twice := repeated(sources):
            warnings.warn(f"{source} has {twice}: all are kept, and the most precise is read", stacklevel=2)

    results: list[Imported] = []
    pending: deque[Source] = deque()

    def missing() -> Iterator[Source]:
        for item in sources:
            opened.check_name(item.network)
            new = opened.history(item.network.name, item.key).repair() is None
            results.append(Imported(item.network.name, item.key, new))
            if new:
                pending.append(item)
                yield item
            else:
                opened.register(item.network, item.key)

    for contents in executor.map(contents_of_source, missing(), count, "import"):
        item = pending.popleft()
        if not contents.attributes.get("plausible", True):
            warnings.warn(far_from_its_own(item.network.name), stacklevel=2)
        opened.register(item.network, item.key)
        opened.commit(item.network.name, item.key, contents)
    return results
