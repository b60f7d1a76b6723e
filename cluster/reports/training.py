"""`train` and `sweep` as text for the terminal, and as pages with their learning curves."""

from __future__ import annotations

from collections.abc import Mapping

from analytic.training.corrector.sweep import ABLATION, ablations
from analytic.training.results import Curve
from cluster.learning.material import Material
from cluster.learning.results import Sweep, Training
from cluster.reports import charts, page
from cluster.reports.document import Table
from truth.intervals import Interval

LOSS = "loss, less the engine's"


def summary(material: Material) -> str:
    parts = material.split
    return (
        f"{len(parts.training)} training, {len(parts.validation)} validation and {len(parts.held_out)} "
        f"held-out networks of {material.targets[0].shape}, on the preset {material.preset}. Figures are "
        "final-layer MSEs without the labels' noise floor. Intervals are 95%, over networks."
    )


def training_table(result: Training) -> Table:
    parts = {"held out": result.held_out, "validation (selected on)": result.validation}
    if result.student:
        parts[f"held out, mean of {len(result.teachers)} teachers"] = result.ensemble
    rows = [
        [name, f"{errors.engine_mse:.2e}", f"{errors.corrected_mse:.2e}", str(errors.ratio)]
        for name, errors in parts.items()
    ]
    return Table(["networks", "engine", "corrected", "ratio"], rows)


def runs_table(result: Sweep) -> Table:
    rows = [
        [
            one.run.name,
            f"{one.mse:.3e}",
            str(one.errors.ratio),
            f"{one.curve.best_epoch} of {len(one.curve.training)}",
        ]
        for one in result.outcomes
        if one.run.axis != ABLATION
    ]
    return Table(["run", "held out", "over the engine", "best epoch"], rows)


def ablation_table(result: Sweep) -> Table:
    rows = [
        [
            part,
            f"x{found.ratio.interval:.3f}",
            ", ".join(f"{one.interval.value:.3f}" for one in found.seeds if one.interval),
        ]
        for part, found in ablations(result.outcomes).items()
        if found.ratio.interval
    ]
    return Table(["without", "over the baseline", "each seed"], rows)


def verdict(result: Sweep) -> str:
    found = result.verdict
    word = {"saturated": "Saturated", "rejected": "Not saturated (rejected)"}.get(
        found.saturation, "Inconclusive"
    )
    if found.gain is None:
        return f"{word}. {found.advice}"
    return (
        f"{word}: the best run ({found.best}) gains {found.gain:.1%} on the baseline, whose seeds spread by "
        f"{found.spread:.1%}. {found.advice}"
    )


def training_page(result: Training) -> str:
    runs = {f"teacher {index}": curve for index, curve in enumerate(result.teachers)}
    table = training_table(result)
    blocks = [page.paragraph(summary(result.material)), *map(page.notice, result.notes())]
    blocks += [page.table(table.header, table.rows), page.heading("Learning curves")]
    blocks.append(_curves(runs | ({"student": result.student} if result.student else {})))
    return page.page("Training", blocks)


def sweep_page(result: Sweep) -> str:
    runs = [one for one in result.outcomes if one.run.axis != ABLATION]
    blocks = [page.notice(verdict(result)), page.paragraph(str(result.gate))]
    blocks += [page.paragraph(summary(result.material)), *map(page.notice, result.notes())]
    for title, table in (("Runs", runs_table(result)), ("Ablation", ablation_table(result))):
        blocks += [page.heading(title), page.table(table.header, table.rows)] if table.rows else []
    blocks += [page.heading("Learning curves"), _curves({one.run.name: one.curve for one in runs})]
    return page.page("Sweep", blocks)


def _curves(runs: Mapping[str, Curve]) -> page.Block:
    def series(name: str, losses: tuple[float, ...], first: int) -> charts.Series:
        return charts.Series(name, range(first, first + len(losses)), list(map(Interval, losses)))

    name, curve = next(iter(runs.items()))
    lines = [series(title, one.validation, 0) for title, one in runs.items()]
    guide = series(f"{name}, training", curve.training, 1)
    figure = charts.curves(lines, "epoch", LOSS, log_y=False, guides=[guide])
    return page.picture(
        figure, "The validation loss. The engine alone has zero, and the labels' noise cancels."
    )
