"""Getting a Dask client: the caller's own, a remote scheduler's, or a local cluster's."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cluster.local import local_cluster
from sampling.errors import UserError
from sampling.machine import usable_cores

if TYPE_CHECKING:
    from distributed import Client

MAX_WORKERS = 1024
CONNECT_SECONDS = 10


def check_cluster_options(client: Client | None, scheduler: str | None, workers: int | None) -> None:
    if sum(option is not None for option in (client, scheduler, workers)) > 1:
        raise UserError("give only one of --workers (a local cluster), --scheduler and a client")
    # A closed or asynchronous client, or a cluster in place of one, would fail deep inside Dask.
    if client is not None and (getattr(client, "status", None) != "running" or client.asynchronous):
        raise UserError("client is not an open, synchronous distributed.Client: give Client(cluster)")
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
        with _remote(scheduler) as remote:
            yield remote
    else:
        with local_cluster(workers or usable_cores(), threads, preload) as local:
            yield local


@contextmanager
def _remote(address: str) -> Iterator[Client]:
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    if not re.fullmatch(r"(\w+://)?(\[[\w:.%]+\]|[\w.-]+):\d{1,5}/?", address):
        raise UserError(f"--scheduler {address!r} is not an address: write it like tcp://HOST:8786")
    with silence_logging_cmgr(logging.CRITICAL):  # failures are raised, each as one line
        client = Client.__new__(Client)
        try:
            Client.__init__(client, address.rstrip("/"), timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            client.close()  # left to the collector, it could close inside the next one's start, and deadlock
            if address.startswith("tls://"):
                advice = "check that it runs there, and the DASK_DISTRIBUTED__COMM__TLS__* certificates"
            else:
                advice = "check that `dask scheduler` runs there, and whether it needs tls://"
            cause = str(error.__cause__ or error).rpartition(": ")[2][:120] or "no answer"
            raise UserError(f"cannot reach a scheduler at {address} ({cause}): {advice}") from None
        with client:
            yield client
