"""A job that stops early keeps its figures for the networks that it finished."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from cluster.interrupts import deferred_interrupts

Done = TypeVar("Done")
Result = TypeVar("Result")

STOPS = (KeyboardInterrupt, OSError)
"""Ctrl-C, and a lost cluster or store."""


def concluded(results: Iterable[Done], conclude: Callable[[list[Done]], Result]) -> Result:
    """`conclude` of all the results. If they stop early, the error gets that of the first ones as `partial`.

    Results come in order, so those are never just the networks that were quick.
    """
    done: list[Done] = []
    try:
        for result in results:
            done.append(result)
    except STOPS as error:
        if done:
            vars(error)["partial"] = conclude(done)
        raise
    return conclude(done)


def show_even_if_stopped(job: Callable[[], Result], show: Callable[[Result], None]) -> None:
    """The error still ends the command, so its exit status tells a script that the figures are partial."""
    with deferred_interrupts(at_once=True):
        try:
            result = job()
        except STOPS as error:
            if partial := getattr(error, "partial", None):
                show(partial)
            raise
        show(result)


def partial_mark(finished: int, unfinished: int) -> str:
    """What a summary begins with."""
    return f"PARTIAL: stopped after the first {finished} of {finished + unfinished} networks. " * (
        unfinished > 0
    )
