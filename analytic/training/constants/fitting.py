"""A whole fit: from labelled networks to a file that the engine can use, and its worth on held-out ones."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from analytic.portable.constants import FittedConstants
from analytic.portable.engine import Engine
from analytic.portable.head import Head
from analytic.portable.learned import Learned
from analytic.portable.presets import UNFITTED, load
from analytic.propagation import propagate
from analytic.training.constants.fresh import Fresh, label
from analytic.training.constants.model import (
    changes_of,
    gradients,
    head_of,
    initial,
    parameters_of,
)
from analytic.training.constants.optimiser import Descent
from analytic.training.machine import one_thread
from analytic.training.records import learned_from, load_checkpoint, save_checkpoint
from sampling import Network
from sampling.devices import resolve
from sampling.portable.namespace import TorchNamespace
from truth.intervals import Ratio, paired_ratio
from truth.scoring.targets import Target

SAVE_SECONDS = 10.0
HELD_OUT_SAMPLES = 4
"""Times those of a fresh label that is trained on."""

Mapper = Callable[..., Iterator[Any]]


@one_thread()
def fit(
    source: Sequence[Target] | Fresh,
    preset: str,
    steps: int,
    head: bool = False,
    seed: int = 0,
    start: Learned | None = None,
    device: str = "cpu",
    on_step: Callable[[int], None] = lambda done: None,
    checkpoint: Path | None = None,
    batch: int = 1,
    deadline: float = np.inf,
    mapper: Mapper = map,
) -> Learned:
    """The networks have one shape. What `start` holds for other widths is kept.

    It goes on from `checkpoint` if that exists, and rewrites it as it goes. After the step that passes the
    `deadline`, on the monotonic clock, it returns the fit so far. `mapper` runs each step's `batch`.
    """
    fresh = isinstance(source, Fresh)
    xp, sizes, parameters = TorchNamespace(torch), next(_examples(source, seed))[0].sizes, initial(head, seed)
    if start is not None:
        earlier = parameters_of(xp, start.engine, sizes[1])
        parameters = {name: earlier.get(name, value) for name, value in parameters.items()}
    descent, saved, unfitted = Descent(parameters, steps, fresh), time.monotonic(), UNFITTED[preset]
    descent.restore(load_checkpoint(checkpoint) if checkpoint else {})
    examples, late = _examples(source, seed, descent.done * batch), False
    while descent.done < steps and not late:
        values = {name: value.numpy() for name, value in parameters.items()}
        descent.step(list(mapper(partial(_gradients, unfitted, values, device), islice(examples, batch))))
        late = time.monotonic() > deadline
        if checkpoint and (late or time.monotonic() - saved > SAVE_SECONDS):
            save_checkpoint(checkpoint, descent.arrays())
            saved = time.monotonic()
        on_step(descent.done)

    # Constants that were fitted beside a head lean on it, so they are not mixed with any others.
    alike = start is not None and start.engine.head is None and not head
    changes = {**cast(FittedConstants, start.engine.constants).changes} if start and alike else {}
    changes[str(sizes[1])] = _listed(changes_of(xp, descent.result))
    engine = replace(unfitted, constants=FittedConstants(unfitted.constants[0], changes))
    if tables := head_of(xp, descent.result):
        engine = replace(
            engine, head=Head(**_listed(tables)), sizes=list(sizes), elsewhere=load(preset).engine
        )
    seen = islice(source.training(seed), descent.done * batch) if isinstance(source, Fresh) else source
    return learned_from(load(preset), start, engine, (one.name for one in seen), {})


Example = tuple[Network, np.ndarray | int]
"""A network with its means, or with the number of samples from which to bake them."""


def _examples(source: Sequence[Target] | Fresh, seed: int, done: int = 0) -> Iterator[Example]:
    """Without end, after the first `done`."""
    if isinstance(source, Fresh):
        return ((network, source.samples) for network in islice(source.training(seed), done, None))
    rng = np.random.default_rng(seed)
    order = (source[index] for _ in count() for index in rng.permutation(len(source)))
    return ((target.network().unloaded(), target.means) for target in islice(order, done, None))


def _gradients(
    start: Engine, parameters: Mapping[str, np.ndarray], device: str, example: Example
) -> list[np.ndarray]:
    network, truth = example
    means = label(network, truth, device)[0] if isinstance(truth, int) else truth
    return gradients(start, parameters, network.weights, means, resolve(device))


@one_thread()
def final_errors(preset: str | Engine | Learned, targets: Sequence[Target]) -> np.ndarray:
    """Each network's final MSE, with the labels' noise still in it."""
    return np.array([_final_error(preset, one.network().unloaded(), one.means) for one in targets])


@one_thread()
def fresh_ratio(
    fitted: Learned, preset: str, networks: Sequence[Network], samples: int, device: str, mapper: Mapper = map
) -> Ratio:
    """Of the final MSEs on `networks`, which are labelled now."""
    compare = partial(_compared, fitted.engine, preset, HELD_OUT_SAMPLES * samples, device)
    return paired_ratio(*zip(*mapper(compare, networks), strict=True))


def _compared(fitted: Engine, preset: str, samples: int, device: str, network: Network) -> tuple[float, ...]:
    means, floor = label(network := network.unloaded(), samples, device)
    return _final_error(fitted, network, means), _final_error(preset, network, means), floor


def _final_error(preset: str | Engine | Learned, network: Network, means: np.ndarray) -> float:
    return float(np.mean((propagate(network.weights, preset).means[-1] - means[-1]) ** 2))


def _listed(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.double().round(decimals=6).tolist() for name, tensor in tensors.items()}
