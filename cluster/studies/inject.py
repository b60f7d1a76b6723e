"""`cluster.inject`: true values into a preset, on every network of a store that has two replicates."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import Unpack

import numpy as np

import truth
from analytic.experiments.branching import DAMPED, anatomy_of, name_of, working_bytes
from analytic.experiments.channels import SLICES, Anatomy, channels_of, untapped
from analytic.experiments.oracles.cross_error import CrossError
from analytic.experiments.oracles.injection import (
    Channels,
    CheckedInjection,
    Injection,
    Layers,
    standard_injections,
)
from analytic.experiments.oracles.oracle import Oracle
from analytic.experiments.oracles.replicates import Needs
from analytic.experiments.oracles.results import Injections, comparisons_of, row_of
from analytic.experiments.oracles.selection import Pair, Selection, misfits_in, noise_note, select, sizes_in
from analytic.experiments.oracles.trial import Findings, Outcome, Trial, run_trial
from analytic.tapping import Tapping
from cluster.estimators.digests import pinned, subject_digest
from cluster.estimators.pool import loading
from cluster.estimators.remembered import network_key
from cluster.estimators.tapped import AnyEngine, engine_named, started
from cluster.runtime.executor import Executor, Where
from cluster.runtime.saved import Call, Saved, digest, resumed
from cluster.runtime.stopping import concluded
from sampling import UserError
from truth.neuron_states import shares
from truth.selector import Selector


def inject(
    store: str | os.PathLike[str] | truth.References,
    preset: AnyEngine = "default",
    *,
    engine: AnyEngine | None = None,
    channels: Channels | None = None,
    layers: Layers = None,
    injections: Sequence[Injection] = (),
    compare: bool = False,
    independent: bool = False,
    networks: int | None = None,
    shape: str | None = None,
    only: str | Sequence[str] = (),
    save: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **where: Unpack[Where],
) -> Injections:
    """Replace `channels` of `preset` at `layers` (default: all) by the truth, and see what error is left.

    It takes the first `networks` of that `shape` that have two replicates in `store`. `injections` are more
    such rows, which share the reading and the plain run. With no row at all, it makes the standard table.
    `compare` also sets the engine's own values against the truth, layer by layer.
    `engine` is another name for `preset`, which can also be an estimator's file or folder with taps, or a
    function ``engine(weights, tap)``. Imports count as replicates if you say that they are `independent`.
    `only` narrows the networks to those named like these patterns.
    `save` is a folder that keeps each network's result, from which the same call resumes.
    `progress` shows a bar. One of `client`, `scheduler` and `workers` says where to run.

    >>> import cluster, sampling
    >>> networks = [sampling.Network.from_seed(7, 16, 3)]
    >>> for replicate in (0, 1):
    ...     _ = cluster.bake("run.zarr", networks, samples=1e5, replicate=replicate, workers=1)
    >>> result = cluster.inject("run.zarr", "covariance", channels=["mean", "variance"], workers=1)
    >>> result.rows[0].ratio.interval.value < 1
    True
    """
    executor = Executor(progress=progress, **where)
    if channels is None and layers is not None:
        raise UserError("--layers says where the channels are injected: add --channels")
    selector = Selector(networks, shape)
    given, chosen = preset if engine is None else engine, engine_named(preset, engine)
    saved = None if save is None else Saved(save, [Findings, Outcome, CrossError])
    with started(pinned(chosen, saved), executor.local) as subject:
        title = name_of(given, subject)
        references = store if isinstance(store, truth.References) else truth.open(store)
        sizes = sizes_in(references, selector.shape, only)
        misfits = misfits_in(references, sizes, subject)
        name, deepest = max(sizes.items(), key=lambda item: (not misfits[item[0]], len(item[1])))
        if misfits[name]:
            raise UserError(f"{name} {misfits[name]}")
        network_named = lru_cache(2)(references.network)
        settings = anatomy_of(subject, deepest, partial(network_named, name))
        if not channels_of(settings):
            raise UserError(f'{title} taps no channel: pass one through tap(layer, "variance", value)')
        asked = injections if channels is None else [Injection(channels, layers), *injections]
        plans = [injection.checked(settings, len(deepest) - 1) for injection in asked]

        def needs_at(depth: int) -> Needs:
            return reduce(operator.or_, (plan.needs(depth) for plan in plans), Needs(cumulants=not plans))

        last_layer = max((plan.layers[-1] for plan in plans if plan.layers), default=0)
        selection = select(references, sizes, needs_at, last_layer, selector.first, misfits, independent)
        pairs = selection.pairs
        depth = min(len(pair.sizes) for pair in pairs) - 1
        plans = plans or _standard_plans(settings, depth, pairs)

        def slice_layers(pair: Pair) -> frozenset[int]:
            return pair.common_pair_layers if compare else needs_at(len(pair.sizes) - 1).pair_layers

        def trial(pair: Pair) -> Trial:
            oracles = [Oracle.read(oracle, slice_layers(pair), "float32") for oracle in pair.oracles]
            return Trial(network_named(pair.name), oracles, subject, settings, plans, compare)

        def calls(index: int) -> list[Call]:
            return [partial(run_trial, trial(pairs[index]))]

        def keys(index: int) -> list[str]:
            """A snapshot's attributes hold the digests of its arrays."""
            name, used = pairs[index].name, [oracle.attrs["key"] for oracle in pairs[index].oracles]
            held = sorted(json.dumps(it.attributes, sort_keys=True) for it in references.snapshots(name))
            return [
                f"inject/{digest(own, plans, compare, network_key(references.network(name)), used, held)}"
            ]

        own = saved and subject_digest(subject, deepest)
        worker_bytes = max(_bytes(pair.sizes, len(slice_layers(pair))) for pair in pairs)
        conclude = partial(_conclude, references, title, selection, plans, saved)
        ahead = loading(lambda index: network_named(pairs[index].name), (pair.sizes for pair in pairs))
        results = resumed(executor, saved, len(pairs), calls, keys, "inject", worker_bytes, ahead=ahead)
        return concluded((found for (found,) in results), conclude)


def _standard_plans(settings: Anatomy, depth: int, pairs: Sequence[Pair]) -> list[CheckedInjection]:
    """A user's engine also gets a row for each slice that it taps, at the layers that all oracles hold."""
    rows = standard_injections(settings, depth)
    if isinstance(settings, Tapping):
        held = frozenset(range(depth - 1)).intersection(*(pair.common_pair_layers for pair in pairs))
        layers = None if len(held) == depth - 1 else sorted(held)
        rows += [Injection(name, layers) for name in SLICES if not untapped(settings, [name], held)]
        if not rows:
            names = ",".join(channels_of(settings))
            raise UserError(
                f"the standard table has no row for what {settings.name} taps: add --channels {names}"
            )
    return [injection.checked(settings, depth) for injection in rows]


def _conclude(
    references: truth.References,
    preset: str,
    selection: Selection,
    plans: list[CheckedInjection],
    saved: Saved | None,
    findings: list[Findings],
) -> Injections:
    pairs, notes = selection.pairs[: len(findings)], selection.notes + (saved.notes() if saved else [])
    baseline = row_of(None, [found.plain for found in findings], findings)
    rows = [row_of(plan, [it.injected[row] for it in findings], findings) for row, plan in enumerate(plans)]
    noise = float(np.mean([found.plain.error.reference_noise[-1] for found in findings]))
    if (loudest := noise + max(row.oracle_noise for row in rows)) > baseline.final_mse.value:
        notes.append(noise_note(references, pairs, loudest, baseline.final_mse.value))
    return Injections(
        references.store.storage.location,
        preset,
        {pair.name: [oracle.attrs["replicate"] for oracle in pair.oracles] for pair in pairs},
        baseline,
        rows,
        noise,
        shares(np.array([found.neurons for found in findings])),
        comparisons_of(findings),
        notes + [DAMPED] * any(found.damped for found in findings),
        len(selection.pairs) - len(pairs),
    )


def _bytes(sizes: Sequence[int], slice_layers: int) -> int:
    """Both replicates' float32 slices are held twice: as read, and for the engine's input."""
    return working_bytes(sizes) + 2 * 2 * slice_layers * len(SLICES) * 4 * max(sizes[1:]) ** 2
