"""mlptruth verify"""

from __future__ import annotations

from dataclasses import asdict
from functools import partial

from typer import Exit

from cluster.commands.options import Json, Only, Scheduler, StorePath, Workers, print_json


def command(
    store: StorePath,
    only: Only = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Check every file's digest, the weights, and layer 0 against its closed form.

    It changes nothing. The exit status is 1 if it finds a problem.
    """
    import truth
    from cluster.runtime.executor import Executor

    verdicts = truth.verify(
        store, partial(Executor(None, scheduler, workers, progress=True).map, title="verify"), only=only or ()
    )
    problems = [problem for verdict in verdicts for problem in verdict.problems]
    networks = [verdict for verdict in verdicts if verdict.name]
    if json:
        print_json({"ok": not problems, "problems": problems, "networks": list(map(asdict, networks))})
    elif problems:
        print(*problems, sep="\n")
        print(f"Found {len(problems)} problem(s). To repair files, repeat the bake or import that made them.")
    else:
        print(f"{len(networks)} network(s) in {sum(v.snapshots for v in networks)} snapshot(s) are sound.")
        if errors := [verdict.layer0_z for verdict in networks if verdict.layer0_z is not None]:
            print(f"Layer 0 is within {max(errors):.2f} standard errors (rms) of its closed form.")
    raise Exit(1 if problems else 0)
