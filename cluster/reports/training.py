"""`train` and `sweep` as documents, and the jobs as users call them: each leaves its page in its folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from analytic.training.corrector.sweep import ABLATION, Sweep, ablations
from analytic.training.results import Curve, Result, Training
from cluster.learning import training
from cluster.reports import charts, page
from cluster.reports.document import Chart, Document, Section, Table
from truth.intervals import Interval

Arguments = ParamSpec("Arguments")
Found = TypeVar("Found", bound=Result)


def training_document(result: Training) -> Document:
    parts = {"held out": result.held_out, "validation (selected on)": result.validation}
    curves = {f"teacher {index}": curve for index, curve in enumerate(result.teachers)}
    if result.student:
        parts[f"held out, mean of {len(result.teachers)} teachers"] = result.ensemble
        curves["student"] = result.student
    rows = [
        [name, f"{errors.engine_mse:.2e}", f"{errors.corrected_mse:.2e}", str(errors.ratio)]
        for name, errors in parts.items()
    ]
    errors = Section("Errors", [Table(["networks", "engine", "corrected", "ratio"], rows)])
    return Document("Training", _summary(result), [errors, _curves(curves)], result.notes())


def sweep_document(result: Sweep) -> Document:
    runs = {one.variant.name: one for one in result.outcomes if one.variant.axis != ABLATION}
    rows = [
        [
            name,
            f"{one.mse:.3e}",
            str(one.errors.ratio),
            f"{one.curve.best_epoch} of {len(one.curve.training)}",
        ]
        for name, one in runs.items()
    ]
    parts = [
        [part, f"x{ratio.interval:.3f}", ", ".join(f"{it.interval.value:.3f}" for it in seeds if it.interval)]
        for part, (ratio, *seeds) in ablations(result.outcomes).items()
        if ratio.interval
    ]
    sections = [
        Section("Runs", [Table(["run", "held out", "over the engine", "best epoch"], rows)]),
        Section("Ablation", [Table(["without", "over the baseline", "each seed"], parts)]),
        Section("Gate", [str(result.gate)]),
        _curves({name: one.curve for name, one in runs.items()}),
    ]
    return Document("Sweep", _summary(result), sections, [*result.notes(), str(result.verdict)])


def _summary(result: Result) -> str:
    parts = result.labels.split
    return (
        f"{len(parts.training)} training, {len(parts.validation)} validation and {len(parts.held_out)} "
        f"held-out networks of {result.labels.shape}, on the engine {result.preset}. Figures are "
        "final-layer MSEs without the labels' noise floor. Intervals are 95%, over networks."
    )


def _curves(runs: Mapping[str, Curve]) -> Section:
    name, curve = next(iter(runs.items()))
    lines = {title: dict(enumerate(map(Interval, one.validation))) for title, one in runs.items()}
    guide = {f"{name}, training": dict(enumerate(map(Interval, curve.training), 1))}
    draw = partial(charts.curves, lines, "epoch", "loss, less the engine's", log_y=False, guides=guide)
    caption = "The validation loss. The engine alone has zero, and the labels' noise cancels."
    return Section("Learning curves", [Chart(draw, caption)])


def _with_page(
    job: Callable[Arguments, Found], document_of: Callable[[Found], Document]
) -> Callable[Arguments, Found]:
    @wraps(job)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Found:
        result = job(*arguments, **keywords)
        page.write(result.folder / "report.html", page.html_of(document_of(result)))
        return result

    return run


train = _with_page(training.train, training_document)
sweep = _with_page(training.sweep, sweep_document)
