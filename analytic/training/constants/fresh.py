"""Networks that are drawn and labelled as a fit goes, so that none is stored or used twice."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import count

import numpy as np

from sampling import Network, Spec
from sampling.devices import open_device
from sampling.sampler import Sampler
from truth.estimates.baked import contents_of
from truth.estimates.total import Total

FIRST_SEED, STRIDE = 10**12, 10**6
"""Far above the label sets' seeds. The first stride is held out, and each `--seed` starts at a later one."""
_TILE_BYTES = 2**31
"""Less than a bake's, since a card also holds the gradients of several workers."""


@dataclass(frozen=True)
class Fresh:
    """Seeded ReLU networks of one shape, labelled with so many `samples`. None of them is in `avoided`."""

    width: int
    depth: int
    samples: int
    avoided: Collection[str] = ()

    def training(self, seed: int) -> Iterator[Network]:
        return self._from(FIRST_SEED + STRIDE * (seed + 1))

    def held_out(self) -> Iterator[Network]:
        """The same for every fit, so that their figures can be compared."""
        return self._from(FIRST_SEED)

    def _from(self, first: int) -> Iterator[Network]:
        networks = (Network.from_seed(seed, self.width, self.depth) for seed in count(first))
        return (network for network in networks if network.name not in self.avoided)


def label(network: Network, samples: int, device: str) -> tuple[np.ndarray, float]:
    """The means and the noise floor that a bake would store."""
    sampler = Sampler(network, spec := Spec(stats="means"), open_device(device))
    sampler.tile_bytes = min(sampler.tile_bytes, _TILE_BYTES)
    # A bake has a least size for the sake of its error bars, which at small widths is twice what is needed.
    pieces = sampler.sums(
        range(1 if samples <= sampler.layout.samples(1) else sampler.layout.blocks_for(samples))
    )
    contents = contents_of(reduce(Total.add, pieces, Total(network.sizes, spec)), network, {})
    return contents.arrays["means"], contents.attributes["noise_floor"]
