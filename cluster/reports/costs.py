"""Where each scored method's FLOPs and seconds go."""

from __future__ import annotations

from cluster.reports.document import Table
from truth.scoring.limits import Timing
from truth.scoring.results import Scores

OPERATIONS, LEAST_SHARE = 3, 0.001


def bills(scores: Scores) -> Table:
    rows = []
    for name in scores.ranking:
        if total := sum((bill := scores.methods[name].operations).values()):
            shares = [(operation, flops / total) for operation, flops in bill.items()][:OPERATIONS]
            shares = [pair for pair in shares if pair[1] >= LEAST_SHARE]
            cells = [f"{operation.rpartition('.')[2]} {share:.1%}" for operation, share in shares]
            rest = max(0, 1 - sum(share for _, share in shares))
            rows.append([name, ", ".join(cells + [f"others {rest:.1%}"] * (rest >= LEAST_SHARE))])
    return Table(["method", "where its FLOPs go"], rows)


def times(scores: Scores) -> Table:
    rows = [
        [name, *map(_against, (own.setup, own.predict, own.outside_flopscope)), own.verdict]
        for name, own in scores.time_limits.items()
    ]
    caption = "The longest times here, in seconds, against the official limits:"
    return Table(["submission", "set-up", "predict", "outside flopscope", "whest run"], rows, caption)


def _against(timing: Timing) -> str:
    return f"{timing.seconds:.2f}" + (f" of {timing.limit:g}" if timing.limit else ", priced")
