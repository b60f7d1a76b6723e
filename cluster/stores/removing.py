"""`cluster.remove`: delete networks, or one reference of each, from a store."""

from __future__ import annotations

import os
from collections.abc import Sequence

from cluster.runtime.progress import progress_bar
from truth.store.removal import Removal, Removed
from truth.store.tree import Store


def remove(
    store: str | os.PathLike[str],
    only: str | Sequence[str],
    *,
    spec: str | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> list[Removed]:
    """Delete from `store` the networks whose names match the patterns in `only`, or their reference `spec`.

    It does not ask first: a `dry_run` lists what would go. `progress` shows a bar.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(it, 16, 3) for it in (7, 8)], samples=1)
    >>> [item.name for item in cluster.remove("run.zarr", "*-7")], list(truth.open("run.zarr"))
    (['16x3-7'], ['16x3-8'])
    """
    removal = Removal.of(Store.open(store), only, spec)
    if not dry_run:
        with progress_bar("remove", "networks", progress) as report:
            removal.run(report)
    return removal.items
