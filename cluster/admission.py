"""What a worker runs to show that it may be given tasks. Other versions import these names: keep them."""

from __future__ import annotations

import hashlib
import pickle
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Worker, get_worker

from sampling.devices import gpu_ordinal, open_device, resolve
from sampling.errors import UnfitWorkerError, UserError

PACKAGES = ("analytic", "cluster", "sampling", "truth")
SOURCES = ("*.py", "*.json")


@cache
def build() -> str:
    """The version with a digest of the source and the presets, since many commits have one version."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(path for name in PACKAGES for it in SOURCES for path in (root / name).rglob(it)):
        digest.update(path.read_text("utf-8").encode())
    return f"{version('mlptruth')}+{digest.hexdigest()[:8]}"


def admit(expected: str | None, device: str, dask_worker: Worker) -> str:
    """The kind of device that this worker will use. A GPU is opened, and so has its self-check."""
    if expected is not None and expected != build():
        raise UnfitWorkerError(
            f"it has mlptruth version {build()} and the client has {expected}: install the same on both"
        )
    try:
        opened = None if resolve(device) == "cpu" else open_device(device, gpu_ordinal(dask_worker.name))
    except (UserError, ImportError, OSError, RuntimeError) as error:  # as from a broken torch or driver
        raise UnfitWorkerError(str(error)) from None
    if opened and opened.fault:
        raise UnfitWorkerError(opened.fault)
    return opened.kind if opened else "cpu"


def run_admitted(expected: str | None, device: str, call: bytes, *shared: bytes) -> Any:
    """A worker that has only just joined checks itself, before it unpickles anything."""
    admit(expected, device, get_worker())
    return pickle.loads(call)(*map(pickle.loads, shared))
