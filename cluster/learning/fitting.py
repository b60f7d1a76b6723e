"""`cluster.fit`: from stores of truth to the engine's constants, and its head."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from analytic.migration import released_provenance
from analytic.portable.presets import fingerprint, load
from analytic.training.labels import Labels, split_in_order, usable
from analytic.training.machine import require_torch
from analytic.training.records import command_line
from analytic.training.results import Fitting
from analytic.weights_file import Location, read_fit
from cluster.runtime.progress import progress_bar
from sampling import UserError
from sampling.devices import resolve
from truth.intervals import paired_ratio
from truth.scoring.targets import Target, load_targets
from truth.store.storage import appearing

FITTED = ("default", "accurate")
_MAX_STEPS = 10**7


def fit(
    stores: Location | Sequence[Location],
    out: Location,
    preset: str = "default",
    steps: int = 200,
    head: bool = False,
    start_from: Location | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Fitting:
    """Fit the constants of `preset`, and with `head` a head, to `stores`, and write the new JSON file `out`.

    It takes `steps` gradient steps on `device`, from the fit `start_from` or else the shipped one. `seed` is
    of the head and the order, and `progress` shows a bar. The same call again goes on where it was stopped.

    >>> import cluster, sampling
    >>> _ = cluster.bake("truth.zarr", [sampling.Network.from_seed(s, 32, 3) for s in range(2)], samples=1e3)
    >>> cluster.fit("truth.zarr", "fit.json", steps=2).held_out
    ('32x3-0',)
    """
    require_torch()
    if preset not in FITTED:
        raise UserError(f"the preset {preset!r} has no constants to fit: use {' or '.join(FITTED)}")
    if not 1 <= steps <= _MAX_STEPS:
        raise UserError(f"--steps {steps} is out of range: use 1 to {_MAX_STEPS:,}")
    if Path(out).suffix.lower() != ".json":
        raise UserError(f"a fit is a JSON file, which other commands know by its name: use {out}.json")
    stores = [stores] if isinstance(stores, str | os.PathLike) else stores
    device, start = resolve(device), load(preset) if start_from is None else read_fit(start_from)
    if start_from is None:  # a shipped head is for one shape, and its constants lean on it
        start = replace(start, engine=start.engine.elsewhere or start.engine)
    labels = _labels(stores, {*start.seen, *load(preset).seen})
    training, held_out = labels.part(labels.split.training), labels.part(labels.split.held_out)

    from analytic.training.constants.fitting import final_errors, fit

    typed = {"preset": preset, "steps": steps, "seed": seed, "head": head, "start_from": start_from}
    provenance = {
        "command": command_line("fit", [*stores, out], **typed),
        "version": version("mlptruth"),
        "preset": fingerprint(preset),
        "networks": list(labels.split.training),
        "start": start.provenance,
    }
    checkpoint = _checkpoint(out, provenance, training)
    released = _checkpoint(out, released_provenance(provenance, preset, str(start_from or preset)), training)
    with appearing(out) as path, progress_bar("fit", "steps", progress) as update:
        if released.exists():
            released.replace(checkpoint)
        fitted = fit(
            training, preset, steps, head, seed, start, device, lambda done: update(done, steps), checkpoint
        )
        path.write_text(replace(fitted, provenance=provenance).text(), encoding="utf-8")
    checkpoint.unlink(missing_ok=True)
    after, before = (final_errors(engine, held_out) for engine in (fitted, preset))
    return Fitting(paired_ratio(after, before, [one.noise_floor for one in held_out]), labels.split.held_out)


def _labels(stores: Sequence[Location], seen: Collection[str]) -> Labels:
    every = [target for store in stores for target in load_targets(store)]
    why = "has biases or other activations than ReLU, and a fit takes neither: train a corrector instead"
    named = {target.name: target for target in usable(every, lambda target: why if target.form else None)}
    labels = Labels(
        list(named.values()), split_in_order(list(named), seen), "fit each in turn, with --start-from"
    )
    if len(set(labels.sizes)) > 1 or len(labels.sizes) < 4:
        raise UserError(f"cannot fit on {labels.targets[0].name}: use three or more square layers")
    if partial := [name for name, target in named.items() if np.isnan(target.means).any()]:
        raise UserError(f"{partial[0]} lacks the truth for some layers: bake it, which gives them all")
    return labels


def _checkpoint(out: Location, provenance: dict[str, Any], targets: Sequence[Target]) -> Path:
    """Beside `out`, and named by all that decides the fit, so that only the same fit goes on from it."""
    digest = hashlib.sha256(repr(provenance).encode() + b"".join(one.means.tobytes() for one in targets))
    return Path(f"{out}.{digest.hexdigest()[:12]}.partial").expanduser()
