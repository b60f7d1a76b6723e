"""`cluster.copy`: copy a store, or merge it into another."""

from __future__ import annotations

import os
from collections.abc import Sequence

from cluster.runtime.progress import progress_bar
from truth.store.copying import Copied, Copier
from truth.store.nodes import DamagedError
from truth.store.tree import Store


def copy(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    only: str | Sequence[str] = (),
    spec: str | None = None,
    progress: bool = False,
) -> list[Copied]:
    """Bring the store `source` into `target`, which may be a store already, checking every file.

    `only` holds patterns of names, and `spec` is a key as ``info`` lists it. Of two bakes of one spec the
    longer is kept, so the same call again goes on or does nothing. If the source has damage, the rest is
    copied before `truth.DamagedError` is raised. `progress` shows a bar.

    >>> import cluster, sampling, truth
    >>> for replicate, site in enumerate(["here.zarr", "there.zarr"]):
    ...     _ = cluster.bake(site, [sampling.Network.from_seed(7, 16, 3)], samples=1, replicate=replicate)
    >>> [item.new for item in cluster.copy("there.zarr", "here.zarr")]
    [True]
    >>> truth.open("here.zarr")["16x3-7"].pooled
    ['kerdock-mixed-cumulants-r0', 'kerdock-mixed-cumulants-r1']
    """
    copier = Copier(Store.open(source).narrowed(only), Store.for_writing(target), spec)
    with progress_bar("copy", "networks", progress) as report:
        copied = copier.run(report)
    if faults := list(dict.fromkeys(error.fault for error in copier.damage)):
        raise DamagedError(
            faults[0] + f" (and {len(faults) - 1} more)" * (len(faults) > 1),
            "all that is sound was copied; bake or import the rest again to repair it, and copy again",
        )
    return copied
