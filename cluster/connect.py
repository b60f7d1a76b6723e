"""Getting a Dask client: the caller's own, a remote scheduler's, or a local cluster's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cluster.local import local_cluster, usable_cores
from sampling.errors import UserError

if TYPE_CHECKING:
    from distributed import Client

MAX_WORKERS = 1024


def check_cluster_options(client: Client | None, scheduler: str | None, workers: int | None) -> None:
    if sum(option is not None for option in (client, scheduler, workers)) > 1:
        raise UserError("give only one of --workers (a local cluster), --scheduler and a client")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UserError(f"--workers {workers} is out of range: use 1 to {MAX_WORKERS:,}")


@contextmanager
def connect(
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    *,
    threads: int = 1,
    preload: Sequence[str] = (),
) -> Iterator[Client]:
    """By default a local cluster with a worker for each core. `threads` and `preload` apply only to that."""
    check_cluster_options(client, scheduler, workers)
    if client is not None:
        yield client
    elif scheduler is not None:
        from distributed import Client

        with Client(scheduler, set_as_default=False) as remote:
            yield remote
    else:
        with local_cluster(workers or usable_cores(), threads, preload) as local:
            yield local
