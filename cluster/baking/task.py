"""What runs on a worker during a bake. Tasks have no side effects, so Dask may repeat them."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cluster.runtime.queue import this_worker
from sampling.devices import gpu_ordinal, open_device
from sampling.errors import UnfitWorkerError, UserError
from sampling.network import Network
from sampling.sampler import Sampler
from sampling.spec import Spec
from sampling.sums import Sums


@dataclass(frozen=True)
class Sampled:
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


_slots: WeakValueDictionary[object, _Slot] = WeakValueDictionary()
_lock, _thread = threading.Lock(), threading.local()
"""Each thread holds the last two slots that it used, so prepared networks go when their threads end."""


def sample(network: Network, identity: str, spec: Spec, device: str, blocks: range, merge: bool) -> Sampled:
    """`identity` stands for the network's weights, which a worker's threads prepare once between them."""
    address, name = this_worker()
    with _lock:
        opened = open_device(device, gpu_ordinal(name))
        slot = _slots.setdefault((identity, spec, id(opened)), _Slot())
        _thread.slots = [slot, *(it for it in getattr(_thread, "slots", ()) if it is not slot)][:2]
    try:
        with slot.lock:
            sampler = slot.sampler = slot.sampler or Sampler(network.unloaded(), spec, opened)
        start = time.perf_counter()
        pieces = sampler.sums(blocks, merge)
    except UnfitWorkerError:
        raise
    except UserError as error:
        raise RefusedNetworkError(str(error), network.name) from None
    seconds, kernels = time.perf_counter() - start, "+".join(it.precision for it in sampler.levels)
    return Sampled(pieces, sampler.sha256, seconds, address, sampler.device.hardware, kernels)
