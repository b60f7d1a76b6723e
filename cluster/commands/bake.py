"""mlptruth bake"""

from __future__ import annotations

import sys
import time
from dataclasses import asdict
from typing import Annotated

from typer import Option

from cluster.commands.networks import (
    Activation,
    InputCov,
    InputMean,
    Layout,
    NetworkChoice,
    Output,
    Seeds,
    SeedsFile,
    Weights,
)
from cluster.commands.options import (
    Json,
    Only,
    Scheduler,
    StorePath,
    Workers,
    optional_count,
    parse_layers,
    parse_number,
    print_json,
)
from cluster.runtime.progress import duration


def command(
    store: StorePath,
    seeds: Seeds = None,
    seeds_file: SeedsFile = None,
    networks: Annotated[str | None, Option(metavar="COUNT", help="The seeds 0 to COUNT - 1.")] = None,
    weights: Weights = None,
    layout: Layout = None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="For --weights.  [default: by file, or one by digest]"),
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="DIR", help="The networks of a WhestBench data set.")
    ] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Of --dataset.  [default: all]")] = None,
    width: Annotated[
        str | None, Option(metavar="N,...", help="Of seeded networks; several make a sweep.  [default: 1024]")
    ] = None,
    depth: Annotated[str | None, Option(metavar="N", help="Of seeded networks.  [default: 16]")] = None,
    activation: Activation = None,
    output: Output = None,
    input_mean: InputMean = None,
    input_cov: InputCov = None,
    only: Only = None,
    samples: Annotated[
        str | None, Option(metavar="N", help="The least total of input points: 1e9, 2^25.")
    ] = None,
    mse: Annotated[
        str | None, Option(metavar="X", help="The final layer's mean squared standard error.")
    ] = None,
    stats: Annotated[
        str | None, Option(metavar="means|cumulants|pairs", help="What to keep.  [default: cumulants]")
    ] = None,
    layers: Annotated[
        str | None,
        Option(metavar="8-15", help="Get pair slices; from 0, with both ends.  [default: the last]"),
    ] = None,
    replicate: Annotated[int | None, Option(metavar="K", help="An independent repeat.  [default: 0]")] = None,
    design: Annotated[
        str | None,
        Option(
            metavar="NAME", help="kerdock (default), frames, whitened, antithetic, lattice, sobol or iid."
        ),
    ] = None,
    precision: Annotated[
        str | None, Option(metavar="mixed|float32", help="Both are unbiased.  [default: mixed]")
    ] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to sample.")] = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the time, and write nothing.")] = False,
    json: Json = False,
) -> None:
    """Bake references into a store, or resume or extend them.

    --samples and --mse are totals: the same command again does nothing, and a larger one pays only for
    the rest. With no network option, the networks in the store go on under their stored settings.
    With no goal either, it finishes what was last asked of them.
    """
    from cluster.baking.run import bake
    from cluster.reports.store import document_of
    from truth.store.summary import summarise_some

    start = time.perf_counter()
    choice = NetworkChoice(
        seeds,
        seeds_file,
        networks,
        weights,
        dataset,
        width,
        depth,
        layout,
        name,
        split,
        activation,
        output,
        input_mean,
        input_cov,
    )
    try:
        baked = bake(
            store,
            choice.networks(),
            samples=optional_count(samples, "--samples"),
            mse=None if mse is None else float(parse_number(mse, "--mse")),
            stats=stats,
            layers=None if layers is None else parse_layers(layers),
            replicate=replicate,
            design=design,
            precision=precision,
            only=only or (),
            device=device,
            workers=workers,
            scheduler=scheduler,
            dry_run=dry_run,
            progress=True,
        )
    except KeyboardInterrupt:
        if not dry_run:
            print("Stopped. The same command goes on from what is committed.", file=sys.stderr)
        raise
    new = sum(item.new_samples for item in baked)
    if dry_run:
        seconds = sum(item.seconds or 0 for item in baked)
        if json:
            print_json(
                {"new_samples": new, "estimated_seconds": seconds, "networks": list(map(asdict, baked))}
            )
        else:
            print(
                f"Would bake {new:.3g} new samples for {len(baked)} network(s) in about {duration(seconds)}."
            )
        return
    seconds = time.perf_counter() - start
    rows = summarise_some(store, [(item.name, item.key) for item in baked])
    if json:
        print_json({"new_samples": new, "seconds": seconds, "networks": rows})
    else:
        print(document_of(rows))
        print(
            f"Baked {new:.3g} new samples in {duration(seconds)}."
            if new
            else "Nothing to do: the goal is met."
        )
