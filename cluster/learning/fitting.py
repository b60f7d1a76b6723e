"""`cluster.fit`: from stores of truth, or from fresh networks, to the engine's constants, and its head."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from analytic.migration import released_provenance
from analytic.portable.presets import fingerprint, load
from analytic.training.constants.fresh import STRIDE, Fresh
from analytic.training.labels import LEAST, ONE_IN, Labels, split_in_order, usable
from analytic.training.machine import require_torch
from analytic.training.records import command_line
from analytic.training.results import Fitting
from analytic.weights_file import Location, read_fit
from cluster.runtime.executor import Executor
from cluster.runtime.progress import progress_bar
from sampling import Network, UserError
from sampling.devices import resolve
from truth.intervals import paired_ratio
from truth.scoring.targets import Target, load_targets
from truth.store.patterns import check_patterns, matches, patterns
from truth.store.storage import LocalStorage, appearing

FITTED = ("default", "accurate")
_MAX_STEPS, _MAX_BATCH, _MAX_SAMPLES = 10**7, 256, 10**9
_MOST_HELD_OUT = 16


class _UnfinishedError(Exception):
    """Keeps `out` from appearing."""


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
    *,
    only: str | Sequence[str] = (),
    fresh: str | None = None,
    samples: int | None = None,
    batch: int = 1,
    minutes: float | None = None,
    workers: int | None = None,
) -> Fitting:
    """Fit the constants of `preset`, and with `head` a head, to `stores`, and write the new JSON file `out`.

    It takes `steps` gradient steps on `device`, from the fit `start_from` or else the shipped one. `seed` is
    of the head and the order, and `progress` shows a bar. The same call again goes on where it was stopped.
    `only` narrows the stores' networks to those named like these patterns.

    With no stores, it draws `fresh` networks of a shape such as ``"256x16"``, and bakes each with so many
    `samples`. A step takes a `batch` of networks, which `workers` processes share. After so many `minutes`
    it stops, and writes the fit so far beside `out`.

    >>> import cluster, sampling
    >>> _ = cluster.bake("truth.zarr", [sampling.Network.from_seed(s, 32, 3) for s in range(2)], samples=1e3)
    >>> cluster.fit("truth.zarr", "fit.json", steps=2).held_out
    ('32x3-0',)
    >>> cluster.fit([], "fresh.json", steps=2, fresh="32x3").held_out
    ('32x3-1000000000000', '32x3-1000000000001')
    """
    deadline = time.monotonic() + 60 * (np.inf if minutes is None else minutes)
    require_torch()
    if preset not in FITTED:
        raise UserError(f"the preset {preset!r} has no constants to fit: use {' or '.join(FITTED)}")
    _require_within("--steps", steps, _MAX_STEPS)
    _require_within("--batch", batch, _MAX_BATCH)
    if minutes is not None and not minutes > 0:
        raise UserError(f"--minutes {minutes} is out of range: use a positive number")
    if workers is not None and workers > batch:
        raise UserError(
            f"--workers {workers} would be idle on --batch {batch}: use a batch at least as large"
        )
    if Path(out).suffix.lower() != ".json":
        raise UserError(f"a fit is a JSON file, which other commands know by its name: use {out}.json")
    stores = [stores] if isinstance(stores, str | os.PathLike) else stores
    if bool(stores) == (fresh is not None):
        raise UserError("a fit needs one source of networks: give a STORE before OUT, or --fresh WIDTHxDEPTH")
    if stores and samples is not None:
        raise UserError("--samples is for the labels of --fresh networks: bake more into the store instead")
    if only and not stores:
        raise UserError("--only picks among the networks of a store: leave it out with --fresh")
    resolve(device)
    executor, start = Executor(workers=workers), load(preset) if start_from is None else read_fit(start_from)
    if start_from is None:  # a shipped head is for one shape, and its constants lean on it
        start = replace(start, engine=start.engine.elsewhere or start.engine)
    seen, source = {*start.seen, *load(preset).seen}, None
    if fresh is None:
        labels = _labels(stores, seen, patterns(only))
        training, networks = labels.part(labels.split.training), list(labels.split.training)
    else:
        source, training, networks = _fresh(fresh, samples, steps * batch, seen), [], []

    from analytic.training.constants.fitting import final_errors, fit, fresh_ratio

    typed = {"preset": preset, "steps": steps, "seed": seed, "head": head, "start_from": start_from}
    typed |= {"batch": batch if batch > 1 else None, "fresh": fresh, "samples": source and source.samples}
    provenance = {
        "command": command_line("fit", [*stores, out], **typed, only=only),
        "version": version("mlptruth"),
        "preset": fingerprint(preset),
        "networks": networks,
        "start": start.provenance,
    }
    checkpoint = _checkpoint(out, provenance | {"version": None}, training)  # so that it outlasts an upgrade
    released = _checkpoint(out, released_provenance(provenance, preset, str(start_from or preset)), training)
    so_far, left = checkpoint.with_suffix(".json"), 0

    def on_step(done: int) -> None:
        nonlocal left
        left = steps - done
        update(done, steps)

    with executor.mapper() as mapper:
        with (
            suppress(_UnfinishedError),
            appearing(out) as path,
            progress_bar("fit", "steps", progress) as update,
        ):
            if released.exists():
                released.replace(checkpoint)
            plan = (source or training, preset, steps, head, seed, start, device)
            fitted = fit(*plan, on_step, checkpoint, batch, deadline, mapper)
            if left:
                text = replace(fitted, provenance=provenance | {"steps_left": left}).text()
                LocalStorage(so_far.parent).put({so_far.name: text.encode()})
                raise _UnfinishedError
            path.write_text(replace(fitted, provenance=provenance).text(), encoding="utf-8")
        for leftover in () if left else (checkpoint, so_far):
            leftover.unlink(missing_ok=True)
        if source is None:
            held_out = labels.part(names := labels.split.held_out)
            after, before = (final_errors(engine, held_out) for engine in (fitted, preset))
            ratio = paired_ratio(after, before, [one.noise_floor for one in held_out])
        else:
            unseen = list(islice(source.held_out(), min(max(LEAST, steps * batch // ONE_IN), _MOST_HELD_OUT)))
            names = tuple(network.name for network in unseen)
            ratio = fresh_ratio(fitted, preset, unseen, source.samples, device, mapper)
    return Fitting(ratio, names, so_far if left else Path(out), left)


def _require_within(option: str, count: int, limit: int) -> None:
    if not 1 <= count <= limit:
        raise UserError(f"{option} {count} is out of range: use 1 to {limit:,}")


def _fresh(shape: str, samples: int | None, count: int, seen: Collection[str]) -> Fresh:
    if not (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", shape)) or int(match[2]) < 3:
        raise UserError(f"--fresh {shape!r} is not a shape of three or more layers: write it like 256x16")
    if count > STRIDE:
        raise UserError(
            f"a fit draws at most {STRIDE:,} networks: lower --steps, and go on with --start-from"
        )
    network = Network.from_seed(0, int(match[1]), int(match[2]))
    samples = 2 * network.width**2 if samples is None else samples  # two rounds of the design
    _require_within("--samples", samples, _MAX_SAMPLES)
    official = (f"{network.width}x{network.depth}-{target.seed}" for target in load_targets("official"))
    return Fresh(network.width, network.depth, int(samples), {*seen, *official})


def _labels(stores: Sequence[Location], seen: Collection[str], only: Sequence[str]) -> Labels:
    every = [target for store in stores for target in load_targets(store) if matches(target.name, only)]
    check_patterns(only, [target.name for target in every])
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
