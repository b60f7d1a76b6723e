"""A whole fit: from labelled networks to a file that the engine can use, and its worth on held-out ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from analytic.calibration.descent import Labelled, descend
from analytic.calibration.model import changes_of, head_of, initial, parameters_of
from analytic.portable.engine import Engine
from analytic.portable.fitted import Fitted, digest
from analytic.portable.presets import PRESETS
from analytic.propagation import propagate
from sampling.portable.namespace import TorchNamespace


@dataclass(frozen=True)
class Fit:
    preset: str
    steps: int
    head: bool = False
    seed: int = 0
    start: Fitted | None = None


def fit(
    plan: Fit,
    examples: Sequence[Labelled],
    provenance: Mapping[str, Any],
    device: str = "cpu",
    on_step: Callable[[int], None] = lambda done: None,
) -> Fitted:
    """The networks have one shape. What `plan.start` holds for other widths is kept."""
    engine, xp, network = PRESETS[plan.preset], TorchNamespace(torch), examples[0].network
    parameters = initial(plan.head, plan.seed)
    if plan.start is not None:
        earlier = parameters_of(xp, plan.start, network.width)
        parameters = {name: earlier.get(name, value) for name, value in parameters.items()}
    for done, _ in enumerate(descend(engine, parameters, examples, plan.steps, plan.seed, device), 1):
        on_step(done)
    # Constants that were fitted beside a head lean on it, so they are not mixed with any others.
    alike = plan.start is not None and plan.start.head is None and not plan.head
    changes = {**(plan.start.changes if plan.start and alike else {})}
    changes[str(network.width)] = _listed(changes_of(xp, parameters))
    head = head_of(xp, parameters)
    return Fitted(
        plan.preset, digest(engine), changes, _listed(head) if head else None, network.sizes, provenance
    )


def final_errors(preset: str | Engine | Fitted, examples: Sequence[Labelled]) -> np.ndarray:
    """Each network's final MSE, with the labels' noise still in it."""
    errors = (propagate(one.network.unloaded().weights, preset).means[-1] - one.means[-1] for one in examples)
    return np.array([np.mean(error**2) for error in errors])


def _listed(tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    return {name: tensor.double().round(decimals=6).tolist() for name, tensor in tensors.items()}
