"""The figures that reports share. A series gets its colour and marker from its place in the list.

matplotlib is imported only when a figure is drawn, since it would slow a command that prints only text.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from truth.intervals import Interval

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f42c1", "#333333")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
MARKERS = "osD^vP*"
SHARE_COLOURS = ("#b8bfc7", "#56b4e9", "#e69f00", "#7fcfb5", "#e3b2cd")
WIDTH, LEGEND_CHARACTERS = 6, 72
"""Inches, and how many characters a row of the legend takes. A phone shows all of it at a legible size."""

Series = Mapping[str, Mapping[Any, "Interval"]]
"""For each name, its figure at each x."""


def curves(
    series: Series,
    x_label: str,
    y_label: str,
    *,
    log_x: bool = False,
    log_y: bool = True,
    guides: Series | None = None,
) -> Figure:
    """Lines with their intervals as bands, or single points with bars. `guides` are dashed grey lines."""
    figure, axes = _figure(3.8)
    drawn, guides = [], guides or {}
    for index, points in enumerate(series.values()):
        xs, (value, low, high) = list(points), _columns(points, log_y)
        colour, marker = (
            COLOURS[index % len(COLOURS)],
            MARKERS[(index + index // len(COLOURS)) % len(MARKERS)],
        )
        if len(value) > 1:
            drawn += axes.plot(xs, value, color=colour, marker=marker, markersize=3.5)
            axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        else:
            drawn += axes.plot(xs, value, color=colour, marker=marker, markersize=7, linestyle="")
            axes.vlines(xs, low, high, color=colour)
    for index, guide in enumerate(guides.values()):
        dashes = ("--", ":", "-.")[index % 3]
        drawn += axes.plot(list(guide), _columns(guide, log_y)[0], dashes, color="#6e7781", linewidth=1.2)
    everything = [point for points in (*series.values(), *guides.values()) for point in points.items()]
    if log_y and any(y.value > 0 for _, y in everything):
        axes.set_yscale("log")
    if log_x and any(x > 0 for x, _ in everything):
        axes.set_xscale("log")
    elif all(float(x).is_integer() for x, _ in everything):
        axes.locator_params("x", integer=True)
    axes.set(xlabel=x_label, ylabel=y_label)
    _legend(axes, drawn, [*series, *guides])
    return figure


def ranges(rows: Mapping[str, Interval], x_label: str, *, mark: float | None = None) -> Figure:
    """A point and a bar for each row, on a logarithmic axis, with a line at `mark`: for ratios."""
    figure, axes = _figure(0.9 + 0.35 * len(rows))
    value, low, high = _columns(rows, log=True)
    axes.plot(value, range(len(rows)), "o", color=COLOURS[0])
    axes.hlines(range(len(rows)), low, high, color=COLOURS[0])
    if mark is not None:
        axes.axvline(mark, linestyle="--", color="#6e7781", linewidth=1.2)
    axes.set(xlabel=x_label, xscale="log" if np.isfinite(value).any() else "linear")
    if np.isfinite(value).any() and np.ptp(np.log10(axes.get_xlim())) < 2.5:
        axes.locator_params("x", subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("x{x:g}")
    _name_rows(axes, list(rows))
    return figure


def scatter(points: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str) -> Figure:
    """On logarithmic axes."""
    figure, axes = _figure(3.6)
    many = sum(map(len, points.values())) > 500
    axes.set_prop_cycle(color=COLOURS)
    drawn = [axes.plot(*np.transpose(own), "o", alpha=0.6, rasterized=many)[0] for own in points.values()]
    axes.set(xscale="log", yscale="log", xlabel=x_label, ylabel=y_label)
    _legend(axes, drawn, list(points))
    return figure


def error_shares(errors: Mapping[str, Mapping[str, float]], neurons: Mapping[str, float]) -> Figure:
    """A bar for each row of `errors`, cut into the neuron states' shares, over a bar for the `neurons`."""
    rows = {**errors, "(share of neurons)": neurons}
    figure, axes = _figure(0.9 + 0.4 * len(rows))
    parts, start, drawn = list(neurons), np.zeros(len(rows)), []
    for index, part in enumerate(parts):
        sizes = np.array([row[part] for row in rows.values()])
        bars = axes.barh(range(len(rows)), sizes, left=start, color=SHARE_COLOURS[index % len(SHARE_COLOURS)])
        axes.bar_label(bars, [f"{size:.0%}" if size >= 0.04 else "" for size in sizes], label_type="center")
        start = start + sizes
        drawn.append(bars)
    axes.set(xlabel="share of the final MSE", xlim=(0, 1))
    axes.grid(False)
    axes.xaxis.set_major_formatter("{x:.0%}")
    _name_rows(axes, list(rows))
    _legend(axes, drawn, parts)
    return figure


def _figure(height: float) -> tuple[Figure, Axes]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(WIDTH, height))
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(color="#e6e9ed")
    return figure, axes


def _columns(points: Mapping[Any, Interval], log: bool) -> np.ndarray:
    """Values, lows and highs. On a logarithmic axis, bars stop at a factor of 100 and zeros are left out."""
    columns = np.array([[p.value, p.low, p.high] for p in points.values()], dtype=float).reshape(-1, 3).T
    if log:
        columns[:, ~(columns[0] > 0)] = np.nan
        columns = np.clip(columns, columns[0] / 100, columns[0] * 100)
    return columns


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)


def _legend(axes: Axes, drawn: Sequence[Any], names: Sequence[str]) -> None:
    if drawn:
        columns = max(1, LEGEND_CHARACTERS // (max(map(len, names)) + 5))
        above: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 1, "borderpad": 0}
        legend = axes.legend(drawn, ["."] * len(names), ncols=columns, frameon=False, **above)
        for text, name in zip(legend.get_texts(), names, strict=True):  # a leading _ or a $ stays text
            text.set(text=name, parse_math=False)
