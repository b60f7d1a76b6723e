"""The two sampling write-ups' figures beside ours, on WhestBench's 256x32 networks.

python benchmarks/baselines_papers.py TRUTH [--repeats 2] [--networks 40] [--workers N]
"""

import argparse

import flopscope
import flopscope.numpy as fnp
import numpy as np

import cluster
from sampling.portable import baselines
from truth.scoring.targets import load_targets
from truth.seeds import estimator_seeds

SIZES, BUDGET, SHIFTS = [256] * 33, 272 * 10**9, 60


def at_points(design, points):
    rows = points if design == "iid" else points // 2
    return f"{design}@{baselines.bill(design, SIZES, rows)}"


PUBLISHED = {
    at_points("iid", 5000): ("iid, 5,000 points", "final_mse", 1.17e-5),
    at_points("antithetic", 5000): ("antithetic, 5,000", "final_mse", 8.81e-6),
    at_points("whitened", 5000): ("whitened, 5,000", "final_mse", 4.18e-6),
    at_points("whitened", 10000): ("whitened, 10,000", "final_mse", 2.42e-6),
    f"lattice@{BUDGET * 42 // 100}": ("lattice, 0.42 B", "adjusted", 4.1e-7),
}


def lattice_bias(target):
    """Each last-layer neuron's bias over the shifts, in standard errors, where it fires in all of them."""
    network = target.network()
    weights, runs = [fnp.asarray(matrix) for matrix in network.weights], []
    for seed in estimator_seeds(network, SHIFTS):
        with flopscope.BudgetContext(BUDGET, quiet=True):
            runs.append(
                np.asarray(baselines.estimate(flopscope, weights, "lattice", seed, BUDGET, 10**10))[-1]
            )
    firing = np.min(runs, axis=0) > 0
    errors = (np.array(runs, np.float64) - target.means[-1])[:, firing]
    return errors.mean(axis=0) / np.sqrt(errors.var(axis=0, ddof=1) / SHIFTS + target.noise[-1, firing])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--networks", type=int)
    parser.add_argument("--workers", type=int)
    options = vars(parser.parse_args())
    store = options.pop("truth")
    scores = cluster.score(store, list(PUBLISHED), **options)
    for method, (label, figure, published) in PUBLISHED.items():
        ours = getattr(scores.methods[method], figure)
        print(f"{label:18} {figure:9} {published:.2e}  ours {ours:.2e}", "outside" * ours.excludes(published))
    for pair in scores.comparisons:
        print(f"{PUBLISHED[pair.method][0]} / {PUBLISHED[pair.baseline][0]}: final MSE {pair.final_mse}")
    print(f"mean variance of the last layer: {np.mean([target.variance for target in scores.targets]):.4f}")
    bias = lattice_bias(load_targets(store, 1)[0])
    print(f"lattice, {SHIFTS} shifts: {np.sum(abs(bias) > 3)} of {len(bias)} neurons past 3 standard errors")


if __name__ == "__main__":
    main()
