"""`cluster.train`: from a store of truth to a corrector's weights, with its figures."""

from __future__ import annotations

import hashlib
import json
import shlex
from dataclasses import asdict, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

from analytic.portable import presets
from analytic.portable.learned import Learned
from analytic.training.recipe import Recipe
from analytic.weights_file import FILE, read_corrector
from cluster.learning.folder import REPORT, RESULT, Folder
from cluster.learning.material import Location, Material, gather
from cluster.learning.results import Training
from cluster.reports.training import training_page
from cluster.runtime.executor import Executor, Where
from sampling.devices import resolve
from sampling.errors import UserError

MAX_ENSEMBLE = 64


def train(
    store: Location,
    out: Location,
    recipe: Recipe | None = None,
    *,
    preset: str = "default",
    ensemble: int = 4,
    start_from: Location | None = None,
    test_on: Location | None = None,
    shape: str | None = None,
    networks: int | None = None,
    cache: Location | None = None,
    device: str = "auto",
    progress: bool = False,
    **where: Unpack[Where],
) -> Training:
    """Train `ensemble` correctors for `preset`, distil them, and write the student into the folder `out`.

    The same call again goes on from the last epoch that was finished.
    """
    recipe, executor = recipe or Recipe(), Executor(progress=progress, **where)
    if not 1 <= ensemble <= MAX_ENSEMBLE:
        raise UserError(f"--ensemble {ensemble} is out of range: use 1 to {MAX_ENSEMBLE}")
    folder = Folder(out, cache, "OUT")
    start = None if start_from is None else read_corrector(start_from, any_engine=True)
    earlier = start.engine.corrector if start else None
    if earlier and (hidden := earlier.hidden) != recipe.hidden:
        raise UserError(f"{start_from} has the hidden size {hidden}: add --hidden {hidden}")
    seen = start.seen if start else ()
    material = gather(store, test_on, preset, shape, networks, device, seen)
    plan = {"job": "train", **asdict(recipe), "ensemble": ensemble}
    plan["start"] = earlier and hashlib.sha256(json.dumps(vars(earlier.cell)).encode()).hexdigest()

    from analytic.training.corrector.distilling import distil, final_errors, listed_corrector

    with folder.task(material, plan, executor, recipe.epochs * (ensemble + (ensemble > 1))) as task:
        lesson, parts = distil(task, recipe, ensemble, earlier), material.split
        result = Training(
            material,
            folder.path / FILE,
            tuple(teacher.curve for teacher in lesson.teachers),
            lesson.student.curve if ensemble > 1 else None,
            final_errors(lesson.task, [lesson.student], parts.held_out),
            final_errors(lesson.task, [lesson.student], parts.validation),
            final_errors(lesson.task, lesson.teachers, parts.held_out),
        )
    options = {"preset": preset, "ensemble": ensemble, "shape": shape, "networks": networks}
    paths = {"start_from": start_from, "test_on": test_on}
    provenance = _provenance(_command(store, recipe, options, paths), plan, material, result)
    base, corrector = presets.load(preset), listed_corrector(lesson.task, lesson.student)
    under = base.engine.for_sizes(material.sizes)
    trained = Learned(
        preset,
        replace(under, corrector=corrector, sizes=list(material.sizes), elsewhere=base.engine),
        list(dict.fromkeys([*seen, *parts.training, *parts.validation, *base.seen])),
        provenance | {"started_from": start and start.provenance},
    )
    figures = json.dumps(result.as_json(), indent=1)
    folder.write({FILE: trained.text(), RESULT: figures, REPORT: training_page(result)})
    return result


def _command(
    store: Location, recipe: Recipe, options: dict[str, Any], paths: dict[str, Location | None]
) -> str:
    """With the last part of each path only, since the file is made to be passed on."""
    chosen = {field.name: getattr(recipe, field.name) for field in fields(recipe)}
    chosen |= {"without": ",".join(recipe.without) or None, **options}
    chosen |= {name: path and Path(path).name for name, path in paths.items()}
    words = [
        (f"--{name.replace('_', '-')}", str(value)) for name, value in chosen.items() if value is not None
    ]
    return shlex.join(
        ["mlptruth", "train", Path(store).name, "OUT", *(word for pair in words for word in pair)]
    )


def _provenance(command: str, plan: dict[str, Any], material: Material, result: Training) -> dict[str, Any]:
    return {
        "command": command,
        "plan": plan | material.record(),
        "device": resolve(material.device),
        "versions": {name: version(name) for name in ("mlptruth", "numpy", "torch")},
        "held_out": result.as_json()["held_out"],
    }
