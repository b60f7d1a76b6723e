"""A head fitted on fresh networks against one fitted on stored labels, in equal CPU time with the labels.

    python benchmarks/fit_fresh.py [--shape 64x4] [--steps 1000]

The stored recipe follows docs/how-to/fit.md: 192 networks of 2.6e5 samples for each 1,000 steps. Its labels
stay in memory, so it pays for no store. Both fits are then compared on networks that neither has seen.
"""

import argparse
import time
import warnings
from itertools import islice
from types import SimpleNamespace

from analytic import DampedWarning
from analytic.portable.presets import load
from analytic.training.constants.fitting import final_errors, fit
from analytic.training.constants.fresh import Fresh, label
from truth.intervals import paired_ratio


def labelled(networks, count):
    for network in islice(networks, count):
        means, floor = label(network, 260_000, "cpu")
        yield SimpleNamespace(name=network.name, network=network.unloaded, means=means, floor=floor)


def timed(source, steps, seed):
    start = time.process_time()
    fitted = fit(source(), "default", steps, head=True, seed=seed, start=load("default"))
    return fitted, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", default="64x4")
    parser.add_argument("--steps", type=int, default=1000, help="of the stored recipe")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DampedWarning)
    (width, depth), steps, seed = map(int, arguments.shape.split("x")), arguments.steps, arguments.seed
    source, count = Fresh(width, depth, 2 * width**2), round(0.192 * steps)

    timed(lambda: source, 1, seed)  # which compiles the kernels
    stored, seconds = timed(lambda: list(labelled(source.training(seed), count)), steps, seed)
    print(f"stored: {steps} steps on {count} networks in {seconds:.1f} s", flush=True)
    steps = int(seconds / (timed(lambda: source, 60, seed)[1] / 60))
    fresh, seconds = timed(lambda: source, steps, seed)
    print(f"fresh: {steps} steps on as many networks in {seconds:.1f} s", flush=True)

    unseen = list(labelled(source.held_out(), 64))
    errors = {"fresh": fresh, "stored": stored, "default": "default"}
    errors = {name: final_errors(engine, unseen) for name, engine in errors.items()}
    for one, other in (("stored", "default"), ("fresh", "default"), ("fresh", "stored")):
        print(one, "over", other, paired_ratio(errors[one], errors[other], [it.floor for it in unseen]))


if __name__ == "__main__":
    main()
