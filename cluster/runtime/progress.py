"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_SECONDS = 30

Show = Callable[[float, float, str], None]
"""Called with the amount done, the total, and both in words."""


def duration(seconds: float) -> str:
    for limit, size, unit in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:,.1f} days"


@contextmanager
def progress_bar(title: str, unit: str, enabled: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yields a function to call with the amount done and the total."""
    start, origin = time.monotonic(), None
    with (_bar if enabled and sys.stderr.isatty() else _log)(title) as show:

        def update(done: float, total: float) -> None:
            nonlocal origin
            origin = done if origin is None else origin
            if enabled:
                rate = (done - origin) / (time.monotonic() - start)
                pace = f", {rate:.3g}/s, {duration((total - done) / rate)} left" if rate > 0 else ""
                show(done, total, f"{_amount(done)} of {_amount(total)} {unit}{pace}")

        yield update


def _amount(count: float) -> str:
    return f"{count:,.0f}" if count < 1e6 else f"{count:.3g}"


@contextmanager
def _bar(title: str) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = [
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
    ]
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total, status: bar.update(task, completed=done, total=total, description=status)


@contextmanager
def _log(title: str) -> Iterator[Show]:
    logged = time.monotonic()

    def show(done: float, total: float, status: str) -> None:
        nonlocal logged
        if time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            print(f"{title}: {status}", file=sys.stderr)

    yield show
