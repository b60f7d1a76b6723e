"""`cluster.train` and `cluster.sweep`: from a store of truth to a corrector, or a verdict on its recipe."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Unpack

from analytic.training.corrector.sweep import Gate, Sweep, VariantResult, judge, plan_runs
from analytic.training.recipe import Recipe
from analytic.training.records import command_line, learned_from
from analytic.training.results import Training
from analytic.weights_file import FILE, Location, read_corrector
from cluster.learning.folder import RESULT, Options, RunFolder
from sampling.devices import resolve
from sampling.errors import UserError

MAX_ENSEMBLE = 64


def train(
    store: Location,
    out: Location,
    recipe: Recipe | None = None,
    *,
    ensemble: int = 4,
    start_from: Location | None = None,
    **options: Unpack[Options],
) -> Training:
    """Train `ensemble` correctors by `recipe`, distil them, and write the student into the folder `out`.

    They correct `preset` on `device`, learn from the first `networks` of `store` that have `shape`, and are
    reported on `test_on`, by default an eighth of those. `start_from` is an earlier corrector to tune. The
    engine runs on `client`, `scheduler` or `workers`, and its features are kept in `cache`. `progress` shows
    a bar. The same call again goes on from the last epoch that was finished.

    >>> import analytic, cluster, sampling
    >>> _ = cluster.bake("truth.zarr", [sampling.Network.from_seed(s, 16, 3) for s in range(6)], samples=1e3)
    >>> cluster.train("truth.zarr", "mine", analytic.Recipe(epochs=2), ensemble=1).weights.name
    'corrector.json'
    """
    recipe = recipe or Recipe()
    if not 1 <= ensemble <= MAX_ENSEMBLE:
        raise UserError(f"--ensemble {ensemble} is out of range: use 1 to {MAX_ENSEMBLE}")
    start = None if start_from is None else read_corrector(start_from, any_engine=True)
    earlier = start.engine.corrector if start else None
    if earlier and (hidden := earlier.hidden) != recipe.hidden:
        raise UserError(f"{start_from} has the hidden size {hidden}: add --hidden {hidden}")
    folder = RunFolder(store, out, "OUT", start.seen if start else (), **options)
    labels, base, parts = folder.labels, folder.base, folder.labels.split
    plan = {"job": "train", **asdict(recipe), "ensemble": ensemble}
    plan["start"] = earlier and hashlib.sha256(json.dumps(vars(earlier.cell)).encode()).hexdigest()

    from analytic.training.corrector.distilling import distil, listed_corrector

    with folder.trainer(plan, recipe.epochs * (ensemble + (ensemble > 1))) as trainer:
        teachers, student = distil(trainer, recipe, ensemble, earlier)
        result = Training(
            labels,
            base.preset,
            folder.path,
            held_out=trainer.errors([student], parts.held_out),
            validation=trainer.errors([student], parts.validation),
            ensemble=trainer.errors(teachers, parts.held_out),
            teachers=tuple(teacher.curve for teacher in teachers),
            student=student.curve if ensemble > 1 else None,
        )
    typed = asdict(recipe) | {"without": ",".join(recipe.without) or None, "preset": base.preset}
    typed |= {name: options.get(name) for name in ("shape", "networks", "test_on")}
    provenance = {
        "command": command_line("train", [store, "OUT"], **typed, ensemble=ensemble, start_from=start_from),
        "plan": folder.plan,
        "device": resolve(folder.device),
        "versions": {name: version(name) for name in ("mlptruth", "numpy", "torch")},
        "held_out": result.held_out.as_json(),
        "started_from": start and start.provenance,
    }
    under, corrector = (
        base.engine.for_sizes(labels.sizes, labels.form),
        listed_corrector(trainer.scaling, student),
    )
    engine = replace(
        under, corrector=corrector, sizes=list(labels.sizes), elsewhere=base.engine, form=labels.form
    )
    folder.write(
        FILE, learned_from(base, start, engine, parts.training + parts.validation, provenance).text()
    )
    folder.write(RESULT, json.dumps(result.as_json(), indent=1))
    return result


def sweep(
    store: Location,
    out: Location | None = None,
    baseline: Recipe | None = None,
    *,
    gate: Gate | None = None,
    vary: Mapping[str, Sequence[float]] | None = None,
    ablate: bool = False,
    **options: Unpack[Options],
) -> Sweep:
    """Retrain `baseline` with one change at a time, and judge the runs by a `gate` that is fixed first.

    `vary` gives the values to try on an axis, and `ablate` also retrains without each part. `out` is by
    default ``NAME.sweep`` here, after `store`. `preset`, `test_on`, `shape`, `networks`, `cache`, `device`,
    `progress`, `client`, `scheduler` and `workers` are as for `train`. The same call again resumes.

    >>> import analytic, cluster, sampling
    >>> _ = cluster.bake("truth.zarr", [sampling.Network.from_seed(s, 16, 3) for s in range(6)], samples=1e3)
    >>> result = cluster.sweep("truth.zarr", baseline=analytic.Recipe(epochs=1), vary={"hidden": [8]})
    >>> result.outcomes[3].variant.name
    'hidden 8'
    """
    folder = RunFolder(store, f"{Path(store).stem}.sweep" if out is None else out, "--out", **options)
    gate, labels = gate or Gate(), folder.labels
    variants = plan_runs(baseline or Recipe(), len(labels.split.training), vary or {}, ablate)
    recipes = [variant.recipe for variant in variants]
    plan = {
        "job": "sweep",
        "gate": asdict(gate) | {"rule": str(gate)},
        "runs": {variant.name: asdict(variant.recipe) for variant in variants},
    }
    with folder.trainer(plan, sum(recipe.epochs for recipe in recipes)) as trainer:
        outcomes = [
            VariantResult(variant, run.curve, trainer.errors([run], labels.split.held_out))
            for variant, run in zip(variants, trainer.fit(recipes), strict=True)
        ]
    verdict = judge(gate, outcomes)
    result = Sweep(labels, folder.base.preset, folder.path, outcomes[0].errors, gate, outcomes, verdict)
    folder.write(RESULT, json.dumps(result.as_json(), indent=1))
    return result
