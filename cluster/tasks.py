"""What runs on a worker during a bake. Tasks have no side effects, so Dask may repeat them."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from sampling.devices import gpu_ordinal, open_device, resolve
from sampling.errors import UserError
from sampling.kernels.device import Device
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


class RefusedNetworkError(UserError):
    """The network cannot be sampled. Its arguments are the message and the network's name."""

    def __str__(self) -> str:
        return self.args[0]


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sampler: Sampler | None = None


class Bench:
    """One worker's prepared networks: one for each of its threads, and one more."""

    def __init__(self, address: str, name: object, threads: int) -> None:
        self.address, self.name, self.threads = address, name, threads
        self._slots: OrderedDict[tuple[object, ...], _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def sampler(self, network: Network, identity: str, spec: Spec, device: str) -> Sampler:
        with self._lock:
            key = (identity, spec, device)
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            while len(self._slots) > self.threads + 1:
                self._slots.popitem(last=False)
            opened = _device(device, self.name)
        with slot.lock:
            try:
                slot.sampler = slot.sampler or Sampler(network.unloaded(), spec, opened)
            except UserError as error:
                raise RefusedNetworkError(str(error), network.name) from None
            return slot.sampler


_seat = threading.local()
_benches: WeakKeyDictionary[object, Bench] = WeakKeyDictionary()
"""By Dask worker, so that one that has closed in this process lets go of its networks."""


def seat_thread(bench: Bench) -> None:
    """For a thread that is not one of a Dask worker's."""
    _seat.bench = bench


def _workers_bench() -> Bench:
    from distributed import get_worker

    worker = get_worker()
    return _benches.setdefault(worker, Bench(worker.address, worker.name, worker.state.nthreads))


def sample(network: Network, identity: str, spec: Spec, device: str, blocks: range, merge: bool) -> Result:
    """`identity` stands for the network's weights in the worker's cache."""
    bench = getattr(_seat, "bench", None) or _workers_bench()
    sampler = bench.sampler(network, identity, spec, device)
    start = time.perf_counter()
    try:
        pieces = sampler.sums(blocks, merge)
    except FloatingPointError as error:
        raise RefusedNetworkError(f"{network.name}'s {error}: rescale it", network.name) from None
    seconds, kernels = time.perf_counter() - start, "+".join(it.precision for it in sampler.levels)
    return Result(pieces, sampler.sha256, seconds, bench.address, sampler.device.hardware, kernels)


def device_kind(name: str, worker_name: object) -> str:
    """What `name` comes to on this worker, once a GPU has had its self-check."""
    return "cpu" if resolve(name) == "cpu" else _device(name, worker_name).kind


def _device(name: str, worker_name: object) -> Device:
    """Numbered workers take a GPU each. Others take the first that they see."""
    return open_device(name, gpu_ordinal(worker_name) if isinstance(worker_name, int) else 0)
