"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_SECONDS = 30


def duration(seconds: float) -> str:
    for limit, size, unit in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:,.1f} days"


@contextmanager
def progress_bar(title: str, unit: str, enabled: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yields a function to call with the amount done and the total."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = (
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
    )
    start = logged = time.monotonic()
    origin: float | None = None
    with Progress(
        *columns, console=console, disable=not (enabled and console.is_terminal), refresh_per_second=2
    ) as bar:
        task = bar.add_task("starting", total=None)

        def update(done: float, total: float) -> None:
            nonlocal origin, logged
            origin, now = done if origin is None else origin, time.monotonic()
            rate = (done - origin) / (now - start)
            status = f"{done:.3g} of {total:.3g} {unit}"
            status += f", {rate:.3g}/s, {duration((total - done) / rate)} left" if rate > 0 else ""
            bar.update(task, completed=done, total=total, description=status)
            if enabled and not console.is_terminal and now - logged > LOG_SECONDS:
                logged = now
                print(f"{title}: {status}", file=sys.stderr)

        yield update
