"""The engine's speed, its bill, and what each of its parts is worth.

python benchmarks/engine.py speed [PRESET...]      seconds a network on numpy, at 1024x16
python benchmarks/engine.py bill [PRESET]          FLOPs and calls by operation, as `score` plans them
python benchmarks/engine.py worth TRUTH [EVERY]    the final MSE with each part of `default` changed
"""

import sys
import time
from collections import Counter
from dataclasses import replace

import flopscope
import numpy as np
import scipy.special

import analytic
from analytic.portable.predictor import Predictor
from analytic.portable.presets import UNFITTED, engine_for
from sampling import Network
from sampling.portable.namespace import FlopscopeNamespace, NumpyNamespace
from truth.intervals import paired_ratio
from truth.scoring.targets import load_targets

PRODUCT, BUDGET = 2 * 1024**3, 2**41
NETWORK = Network.from_seed(9001, 1024, 16)

SETTINGS = {
    "no cuts": {"cuts": analytic.PRESETS["accurate"].settings.cuts},
    "no compression": {"compression": None},
    "no residual": {"residual_rank": 0},
    "no trace vector": {"trace": False},
}
ZEROS = {
    "no hub term": ("hub",),
    "no chain term": ("chain",),
    "no star fold": ("star_fold",),
    "no tilt": ("forward_tilt", "backward_tilt"),
    "no extra terms in A": ("leg_rows", "leg_columns", "leg_square"),
    "no bent links": ("link_chain", "link_square", "link_cross", "link_gain"),
}


def speed(*presets):
    for preset in presets or ("covariance", "default", "accurate", "yoo", "k3-simple"):
        weights, start = NETWORK.weights, time.perf_counter()
        analytic.propagate(weights, preset)
        print(f"{preset:12}{time.perf_counter() - start:6.1f} s")


def bill(preset="default"):
    xp = FlopscopeNamespace(flopscope)
    weights, predictor = (
        list(map(xp.array, NETWORK.weights)),
        Predictor(xp, analytic.PRESETS[preset], NETWORK.sizes),
    )
    with flopscope.BudgetContext(flop_budget=10 * BUDGET, quiet=True) as budget:
        predictor(weights)
    flops, calls = Counter(), Counter(record.op_name for record in budget.op_log)
    for record in budget.op_log:
        flops[record.op_name] += record.flop_cost
    for name, cost in flops.most_common(8):
        print(f"{name:12}{cost / PRODUCT:8.1f} products in {calls[name]:5} calls")
    print(f"{budget.flops_used / BUDGET:.4f} B in {budget.wall_time_s:.1f} s")
    print(f"{predictor.pace.made} requests, where plain products would make {sum(predictor.pace.plain)}")


def worth(truth, every="1"):
    """Nothing is fitted again, so a part's worth includes what the constants had come to lean on."""
    targets = load_targets(truth)[:: int(every)]
    base = engine_for(NumpyNamespace(np, scipy.special), "default", targets[0].sizes)
    variants = {name: name for name in ("k3-simple", "recipe", "yoo", "accurate")}
    variants["constants not fitted"] = UNFITTED["default"]
    for name, changes in SETTINGS.items():
        variants[name] = replace(base, settings=replace(base.settings, **changes))
    for name, zeros in ZEROS.items():
        variants[name] = replace(
            base, constants=[replace(one, **dict.fromkeys(zeros, 0.0)) for one in base.constants]
        )

    def errors(engine):
        means = (analytic.propagate(target.network().weights, engine).means[-1] for target in targets)
        return [np.mean((mean - target.means[-1]) ** 2) for mean, target in zip(means, targets, strict=True)]

    baseline, floors = errors(base), [target.noise_floor for target in targets]
    print(f"default: {np.mean(baseline) - np.mean(floors):.2e} on {len(targets)} networks")
    for name, engine in variants.items():
        print(f"{name:24}{paired_ratio(errors(engine), baseline, floors)}", flush=True)


if __name__ == "__main__":
    commands = {"speed": speed, "bill": bill, "worth": worth}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
