"""What runs on a worker during a bake. Tasks have no side effects, so Dask may repeat them."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass

from distributed import get_worker

from sampling.device import Device
from sampling.devices import open_device, resolve
from sampling.network import Network
from sampling.sampler import Sampler
from sampling.spec import Spec
from sampling.sums import Sums


@dataclass(frozen=True)
class Result:
    pieces: list[Sums]
    weights_sha256: str
    seconds: float
    """Sampling time, without preparing the network."""
    worker: str
    hardware: str
    kernels: str


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sampler: Sampler | None = None


_slots: OrderedDict[tuple[object, ...], _Slot] = OrderedDict()
_lock = threading.Lock()


def sample(network: Network, identity: str, spec: Spec, device: str, blocks: range, merge: bool) -> Result:
    """`identity` stands for the network's weights in the worker's cache."""
    worker = get_worker()
    with _lock:
        key = (identity, spec, device)
        slot = _slots.setdefault(key, _Slot())
        _slots.move_to_end(key)
        while len(_slots) > worker.state.nthreads + 1:
            _slots.popitem(last=False)
        opened = _device(device, worker.name)
    with slot.lock:
        sampler = slot.sampler = slot.sampler or Sampler(network.unloaded(), spec, opened)
    start = time.perf_counter()
    pieces = sampler.sums(blocks, merge)
    kernels = "+".join(rung.precision for rung in sampler.ladder)
    return Result(
        pieces, sampler.sha256, time.perf_counter() - start, worker.address, opened.hardware, kernels
    )


def device_kind(name: str, worker_name: object) -> str:
    """What `name` comes to on this worker, once a GPU has had its self-check."""
    return "cpu" if resolve(name) == "cpu" else _device(name, worker_name).kind


def _device(name: str, worker_name: object) -> Device:
    """A local cluster numbers its workers, and each takes that GPU. Others take the first they see."""
    return open_device(name, worker_name if isinstance(worker_name, int) else 0)
