"""The labelled networks of a job: chosen, checked and split, then run through the engine."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from analytic.portable import presets
from analytic.training.corrector.examples import Example, ExampleCache, make_example
from analytic.training.split import Split, split
from cluster.runtime.executor import Executor
from sampling.devices import resolve
from sampling.errors import UserError
from truth.scoring.targets import Target, load_targets

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Material:
    preset: str
    device: str
    """As it was asked for, since a worker's may differ from the caller's."""
    split: Split
    targets: tuple[Target, ...]
    """In the split's order."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.targets[0].sizes

    def record(self) -> dict[str, Any]:
        labels = hashlib.sha256()
        for target in self.targets:
            labels.update(np.ascontiguousarray(target.means, "<f4").data)
        engine = presets.fingerprint(self.preset)
        return {
            "preset": self.preset,
            "engine": engine,
            "split": asdict(self.split),
            "labels": labels.hexdigest(),
        }

    def examples(self, folder: Path, executor: Executor) -> list[Example]:
        """From the cache in `folder`. Each one that is missing is stored as it arrives."""
        cache = ExampleCache(folder, self.preset)
        found = {target.name: example for target in self.targets if (example := cache.get(target.network()))}
        if missing := [target for target in self.targets if target.name not in found]:
            make = partial(make_example, preset=self.preset, device=self.device)
            made = executor.map(make, (target.network() for target in missing), len(missing), "features")
            for example, target in zip(made, missing, strict=True):
                cache.put(target.network(), example)
                found[target.name] = example
        return [found[target.name] for target in self.targets]


def gather(
    store: Location,
    test_on: Location | None,
    preset: str,
    shape: str | None,
    networks: int | None,
    device: str,
    seen: Collection[str] = (),
) -> Material:
    """Refuses whatever could not be trained on."""
    if find_spec("torch") is None:
        raise UserError('training needs torch: install the extra, as in pip install ".[train]"')
    if preset not in presets.PRESETS:
        raise UserError(f"there is no preset {preset!r}: use one of {', '.join(presets.PRESETS)}")
    if networks is not None and networks < 1:
        raise UserError(f"--networks {networks} is out of range: use a positive number")
    resolved, targets = resolve(device), load_targets(store, networks, shape)
    tests = [] if test_on is None else load_targets(test_on, shape=targets[0].shape)
    _check_shapes([*targets, *tests])
    parts = split([target.name for target in targets], [target.name for target in tests], seen)
    _check_memory(targets[0].sizes, len(parts.names), resolved)
    named = {target.name: target for target in (*targets, *tests)}
    return Material(preset, device, parts, tuple(named[name] for name in parts.names))


def _check_shapes(targets: list[Target]) -> None:
    if len(shapes := sorted({target.shape for target in targets})) > 1:
        raise UserError(
            f"a corrector is for one shape, and these are {', '.join(shapes)}: pick one with --shape"
        )
    for target in targets:
        if target.biased:
            raise UserError(f"the engine takes no biases, which {target.name} has: train on other networks")
        if len(target.sizes) < 3 or len(set(target.sizes[1:])) > 1 or target.sizes != targets[0].sizes:
            raise UserError(
                f"{target.name} has the sizes {list(target.sizes)}: train on networks with one input "
                "dimension, and two or more layers of one width"
            )


def _check_memory(sizes: tuple[int, ...], count: int, device: str) -> None:
    import torch

    from analytic.training.corrector.corpus import bytes_needed
    from sampling.machine import free_memory

    free = torch.cuda.mem_get_info()[0] if device == "cuda" else free_memory()
    if (needed := bytes_needed(sizes, count)) > 0.9 * free:
        raise UserError(
            f"{count} networks need {needed / 1e9:.1f} GB on the {device}, which has {free / 1e9:.1f} free: "
            f"use --networks {int(0.7 * free / needed * count)} or fewer"
        )
