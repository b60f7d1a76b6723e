"""Dask settings for the local cluster."""

from __future__ import annotations

import dask

SETTINGS = {
    "distributed.worker.profile.enabled": False,  # it takes the interpreter lock 100 times a second
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # a local worker's death closes its connection
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "logging.distributed": "critical",  # a failed task is raised in the client
}


def quieten_dask(scratch: str | None = None) -> dask.config.set:
    """Apply the settings; as a context manager, until it ends."""
    return dask.config.set(SETTINGS | {"temporary-directory": scratch})
