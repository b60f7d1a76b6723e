"""A job's result, shown as its options ask."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster.commands.options import print_json
from cluster.reports.document import Document
from cluster.runtime.stopping import STOPS, deferred_interrupts


def present(
    job: Callable[[], Any], document_of: Callable[[Any], Document], json: bool, report: Path | None
) -> None:
    """Run `job`, print its result as JSON or as text, and write any `report`.

    A job that is stopped shows what it has. Its error still ends the command, so the exit status tells a
    script that the figures are partial.
    """
    from cluster.reports import page

    def show(result: Any) -> None:
        if json:
            print_json(result.as_json())
        else:
            print(document_of(result))
        if report:
            page.write(report, page.html_of(document_of(result)))

    if report:
        page.check_destination(report)
    with deferred_interrupts(at_once=True):
        try:
            result = job()
        except STOPS as error:
            if partial := getattr(error, "partial", None):
                show(partial)
            raise
        show(result)
