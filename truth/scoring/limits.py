"""A submission's times against the official limits, whatever limit it was scored under."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from truth.scoring.rules import RESIDUAL_SECONDS, Rules
from truth.scoring.scores import MethodScore
from truth.scoring.targets import Target


@dataclass(frozen=True)
class Timing:
    """The time that came nearest to its limit, or went furthest past it."""

    seconds: float
    limit: float | None
    networks_past: int


@dataclass(frozen=True)
class TimeLimits:
    setup: Timing
    predict: Timing
    outside_flopscope: Timing
    verdict: str
    """What ``whest run`` would say."""


def time_limits(method: MethodScore, targets: Sequence[Target]) -> TimeLimits | None:
    """None unless it is a submission. Ours keep the limits by their own clock once they are packaged."""
    if all(network.setup_seconds is None for network in method.networks):
        return None
    official = {target.name: Rules.of(target.sizes) for target in targets}
    rows = [
        [
            (it.setup_seconds or 0, rules.setup_seconds),
            (it.longest_seconds or 0, rules.seconds),
            (it.residual_seconds or 0, None if rules.residual_price else RESIDUAL_SECONDS),
        ]
        for it in method.networks
        for rules in [official[it.network]]
    ]
    setup, predict, outside = map(_timing, zip(*rows, strict=True))
    if setup.networks_past:
        verdict = "fails in set-up"
    elif late := sum(bool(_timing(row).networks_past) for row in rows):
        verdict = f"fails {late} of {len(rows)} networks"
    else:
        verdict = "unknown: runs failed" if method.failures else "in time"
    return TimeLimits(setup, predict, outside, verdict)


def _timing(pairs: Sequence[tuple[float, float | None]]) -> Timing:
    """A run that was stopped has its limit as its time."""
    worst = max(pairs, key=lambda pair: (pair[0] / pair[1] if pair[1] else 0, pair[0]))
    return Timing(*worst, sum(seconds >= limit for seconds, limit in pairs if limit))
