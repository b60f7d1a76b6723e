"""Every network's features, links and labels, as tensors on the device that trains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from analytic.portable.corrector import CLIP, Scaling, floor_of, standardise, strangeness
from analytic.portable.features import INPUTS, Features, link
from analytic.training.corrector.examples import Example
from sampling.machine import usable_cores
from sampling.portable.namespace import TorchNamespace
from truth.scoring.targets import Target

STRANGENESS_MARGIN = 1.5
_LEAST_SIGNAL = 0.1
"""The least share of the measured error that is taken to be the engine's, and not the labels'."""
_RIDGE = 0.1
_HALF_LIMIT = 6e4


@dataclass(frozen=True)
class Corpus:
    """Axis 0 is the layer, from layer 1 on, and axis 1 the network."""

    xp: TorchNamespace
    inputs: Tensor
    slope: Tensor
    links: Tensor
    """In half precision, since they are nearly all of the memory."""
    sigma: Tensor
    means: Tensor
    """The engine's."""
    truth: Tensor
    noise: Tensor
    """The labels' mean squared standard error."""
    labelled: Tensor
    """False for a layer that an import lacks, whose `truth` is then the engine's means."""
    diverged: Tensor
    """True where the engine has given up its expansion, so that nothing is corrected."""
    floor: Tensor
    """(layers, 1, 1, 1): the least that a corrected mean may be."""
    bends: Tensor
    """(layers, 1): zero for a linear layer, which adds no error of its own."""

    @property
    def extra(self) -> int:
        """How many more inputs a user's engine gives than a preset."""
        return self.inputs.shape[-2] - len(INPUTS)

    def layers(self, networks: Tensor) -> Iterator[Features]:
        for tables in zip(self.inputs, self.slope, self.links, strict=True):
            inputs, slope, links = (pick(table, networks, 0) for table in tables)
            yield Features(inputs, slope, links.float())


def pick(table: Tensor, networks: Tensor, axis: int = 1) -> Tensor:
    """`table` with its network axis replaced by the axes of `networks`."""
    return table.index_select(axis, networks.flatten()).unflatten(axis, networks.shape)


def load_corpus(targets: Sequence[Target], examples: Sequence[Example], device: str) -> Corpus:
    xp = TorchNamespace(torch, device=device)

    def table(arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.stack([xp.array(array) for array in arrays], 1)

    inputs, slope, means, trust, sigma = (
        table([example[name] for example in examples])
        for name in ("inputs", "slope", "means", "trust", "sigma")
    )
    truth, noise = (table([getattr(target, name)[1:] for target in targets]) for name in ("means", "noise"))
    links = torch.empty((*means.shape, means.shape[-1]), dtype=torch.float16, device=device)

    def fill(index: int) -> None:
        for layer, matrix in enumerate(islice(targets[index].network().matrices(), 1, None)):
            scaled = link(xp.array(matrix), sigma[layer, index], 1 / sigma[layer + 1, index])
            links[layer, index] = scaled.clamp(-_HALF_LIMIT, _HALF_LIMIT)

    with ThreadPoolExecutor(usable_cores()) as pool:  # drawing the weights is the slow part
        list(pool.map(fill, range(len(targets))))

    labelled, noise = ~truth[..., 0].isnan(), noise.mean(-1).nan_to_num(0.0)
    truth = torch.where(labelled[..., None], truth, means)
    floor = xp.array([[[[floor_of(name)]]] for name in targets[0].activations[1:]])
    bends = xp.array([[name != "linear"] for name in targets[0].activations[1:]])
    return Corpus(
        xp, inputs, slope, links, sigma[1:], means, truth, noise, labelled, trust == 0, floor, bends
    )


def measure_scaling(corpus: Corpus, count: int) -> Scaling:
    """From the first `count` networks, which are the training ones."""
    inputs = corpus.inputs[:, :count]
    spread, center = (moment[:, None] for moment in torch.std_mean(inputs, (0, 1, 3), correction=0))
    inverse_spread = torch.where(spread > 1e-6 * center.abs() + 1e-20, 1 / spread, 0.0)
    error = (corpus.truth - corpus.means)[-1, :count].square().mean(-1)
    error = torch.maximum(error - corpus.noise[-1, :count], error * _LEAST_SIGNAL)
    scale = float((error / corpus.sigma[-1, :count].square().mean(-1)).median().sqrt())
    scaling = Scaling(center, inverse_spread, scale, 0.0)
    strangest = max(float(strangeness(corpus.xp, scaling, layer).max()) for layer in inputs)
    return replace(scaling, limit=STRANGENESS_MARGIN * strangest)


def whitening(corpus: Corpus, scaling: Scaling, count: int) -> Tensor:
    """The inverse root of the standardised inputs' second moments over the first `count` networks."""
    moments = _RIDGE * torch.eye(corpus.inputs.shape[-2], dtype=torch.float64)
    for layer in corpus.inputs[:, :count]:
        inputs = standardise(scaling, layer).clamp(-CLIP, CLIP)
        moments += (inputs @ inputs.mT).mean(0).cpu() / (len(corpus.inputs) * inputs.shape[-1])
    values, vectors = torch.linalg.eigh(moments)
    return corpus.xp.array(vectors * values.rsqrt() @ vectors.T)
