"""`cluster.train` and `cluster.sweep`: from a store of truth to a corrector, or a verdict on its recipe."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

from analytic.portable.correction import Correction
from analytic.portable.learned import Learned
from analytic.training.corrector.own import OwnBase
from analytic.training.corrector.sweep import Gate, Sweep, VariantResult, judge, plan_runs
from analytic.training.recipe import Recipe
from analytic.training.records import command_line, learned_from
from analytic.training.results import Training
from analytic.weights_file import FILE, Location, read_start
from cluster.estimators.corrected import run_files
from cluster.estimators.tapped import TappedEstimator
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
    `engine` is another name for `preset`, which can also be an estimator's file or folder, with or without
    taps, or a function ``engine(weights, tap)``: see `analytic.corrected`.
    `only` narrows the networks of `store` to those named like these patterns.

    >>> import analytic, cluster, sampling
    >>> _ = cluster.bake("truth.zarr", [sampling.Network.from_seed(s, 16, 3) for s in range(6)], samples=1e3)
    >>> cluster.train("truth.zarr", "mine", analytic.Recipe(epochs=2), ensemble=1).weights.name
    'corrector.json'
    """
    recipe = recipe or Recipe()
    if not 1 <= ensemble <= MAX_ENSEMBLE:
        raise UserError(f"--ensemble {ensemble} is out of range: use 1 to {MAX_ENSEMBLE}")
    start = None if start_from is None else read_start(start_from)
    earlier = start.engine.corrector if isinstance(start, Learned) else start.corrector if start else None
    if earlier and (hidden := earlier.hidden) != recipe.hidden:
        raise UserError(f"{start_from} has the hidden size {hidden}: add --hidden {hidden}")
    folder = RunFolder(store, out, "OUT", start.seen if start else (), **options)
    labels, base, parts = folder.labels, folder.base, folder.labels.split
    if start and _features(start) != _features(base):
        raise UserError(f"{start_from} reads other inputs than {base.preset} gives: leave out --start-from")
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
    typed = asdict(recipe) | {"without": ",".join(recipe.without) or None}
    typed |= {"engine": base.title} if isinstance(base, OwnBase) else {"preset": base.preset}
    typed |= {name: options.get(name) for name in ("shape", "networks", "only", "test_on")}
    provenance: dict[str, Any] = {
        "command": command_line("train", [store, "OUT"], **typed, ensemble=ensemble, start_from=start_from),
        "plan": folder.plan,
        "device": resolve(folder.device),
        "versions": {name: version(name) for name in ("mlptruth", "numpy", "torch")},
        "held_out": result.held_out.as_json(),
        "started_from": start and start.provenance,
    }
    corrector, sizes = listed_corrector(trainer.scaling, student), list(labels.sizes)
    seen = list(dict.fromkeys([*parts.training, *parts.validation, *(start.seen if start else ())]))
    if isinstance(base, OwnBase):
        provenance["signature"] = base.signature
        text = Correction(base.title, base.digest, base.features, sizes, corrector, seen, provenance).text()
        if isinstance(base.engine, TappedEstimator):
            folder.storage.put(run_files(base.engine.submission, folder.path, text))
    else:
        under = base.engine.for_sizes(sizes, labels.form)
        engine = replace(under, corrector=corrector, sizes=sizes, elsewhere=base.engine, form=labels.form)
        text = learned_from(base, None, engine, seen, provenance).text()
    folder.write(FILE, text)
    folder.write(RESULT, json.dumps(result.as_json(), indent=1))
    return result


def _features(engine: Learned | Correction | OwnBase) -> list[str] | None:
    return None if isinstance(engine, Learned) else list(engine.features)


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
    default ``NAME.sweep`` here, after `store`. `preset`, `engine`, `test_on`, `shape`, `networks`, `cache`,
    `device`, `progress`, `client`, `scheduler` and `workers` are as for `train`. The same call resumes.
    `only` narrows the networks of `store` to those named like these patterns.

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
