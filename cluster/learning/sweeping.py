"""`cluster.sweep`: retrain with one change at a time, and judge the runs by a gate that was fixed first."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Unpack

from analytic.training.corrector.sweep import Gate, Outcome, judge, plan_runs
from analytic.training.recipe import Recipe
from cluster.learning.folder import REPORT, RESULT, Folder
from cluster.learning.material import Location, gather
from cluster.learning.results import Sweep
from cluster.reports.training import sweep_page
from cluster.runtime.executor import Executor, Where


def sweep(
    store: Location,
    out: Location | None = None,
    baseline: Recipe | None = None,
    *,
    gate: Gate | None = None,
    vary: Mapping[str, Sequence[float]] | None = None,
    ablate: bool = False,
    preset: str = "default",
    test_on: Location | None = None,
    shape: str | None = None,
    networks: int | None = None,
    cache: Location | None = None,
    device: str = "auto",
    progress: bool = False,
    **where: Unpack[Where],
) -> Sweep:
    """`out` is by default ``NAME.sweep`` here, after the store. The same call again resumes."""
    gate, executor = gate or Gate(), Executor(progress=progress, **where)
    folder = Folder(f"{Path(store).stem}.sweep" if out is None else out, cache, "--out")
    material = gather(store, test_on, preset, shape, networks, device)
    runs = plan_runs(baseline or Recipe(), len(material.split.training), vary or {}, ablate)
    plan = {
        "job": "sweep",
        "gate": asdict(gate) | {"rule": str(gate)},
        "runs": {run.name: asdict(run.recipe) for run in runs},
    }

    from analytic.training.corrector.distilling import final_errors
    from analytic.training.corrector.fitting import fit

    with folder.task(material, plan, executor, sum(run.recipe.epochs for run in runs)) as task:
        outcomes = tuple(
            Outcome(run, done.curve, final_errors(task, [done], material.split.held_out))
            for run, done in zip(runs, fit(task, [run.recipe for run in runs]), strict=True)
        )
    result = Sweep(material, folder.path, gate, outcomes, judge(gate, outcomes))
    folder.write({RESULT: json.dumps(result.as_json(), indent=1), REPORT: sweep_page(result)})
    return result
