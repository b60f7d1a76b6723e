"""The time of each public Python function, in a process that has imported everything.

    python benchmarks/functions.py FOLDER [INPUT...] [--only TEXT...]

It prints a Markdown table. See `inputs.py` for FOLDER and the inputs. The functions of `cluster`,
`truth.export` and `truth.verify` are the work of commands, so `commands.py` times them.
"""

import tempfile
import time
import warnings
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
import xarray  # noqa: F401 (or the first read would time this import)
from inputs import print_table, two_digits

import analytic
import cluster
import truth
from sampling import Network, UserError
from truth.intervals import mean_interval, paired_ratio

NARROW = {"small", "deep"}
SHAPES = NARROW | {"large"}
BAKED = SHAPES | {"many"}
ALL = BAKED | {"corpus", "served"}
ENOUGH_SECONDS = 0.5


class Case:
    """What a function is given. Each part is made on first use, outside the clock."""

    def __init__(self, given, store, scratch):
        self.given, self.store, self.scratch = given, store, Path(scratch)
        self.name = f"{given.width}x{given.depth}-{given.seeds[0]}"

    def seeded(self):
        return Network.from_seed(self.given.seeds[0], self.given.width, self.given.depth)

    @cached_property
    def weights(self):
        return self.seeded().weights

    @cached_property
    def weights_file(self):
        np.savez(path := self.scratch / "weights.npz", *self.weights)
        return path

    @cached_property
    def module(self):
        width, nn = self.given.width, torch.nn
        layers = ((nn.Linear(width, width), nn.BatchNorm1d(width), nn.GELU()) for _ in self.weights)
        return nn.Sequential(*(part for layer in layers for part in layer)).eval()

    @cached_property
    def onnx_file(self):
        path, example = self.scratch / "model.onnx", torch.zeros(1, self.given.width)
        torch.onnx.export(self.module, (example,), path, dynamo=False, opset_version=17)
        return path

    @cached_property
    def references(self):
        return truth.open(self.store)

    @cached_property
    def oracles(self):
        return analytic.replicates(self.references, self.name)

    @cached_property
    def means(self):
        return [oracle.means.values for oracle in self.oracles]

    @cached_property
    def errors(self):
        return np.random.default_rng(0).random((2, self.given.count))


def means_of(references, names, layers=slice(None)):
    return [references[name].means[layers].values for name in names]


def propagate(preset, **options):
    return lambda case: partial(analytic.propagate, case.weights, preset, **options)


def budget(experiment):
    return lambda case: partial(cluster.budget, experiment, [case.seeded()], workers=1)


FUNCTIONS = {
    "`Network.from_seed(...).weights`": (lambda case: lambda: case.seeded().weights, SHAPES),
    "`Network.from_weights`": (lambda case: partial(Network.from_weights, case.weights), SHAPES),
    "`truth.read_weights`": (lambda case: partial(truth.read_weights, case.weights_file, "in-out"), SHAPES),
    "the same, of ONNX": (lambda case: partial(truth.read_weights, case.onnx_file), SHAPES),
    "`Network.from_torch`": (lambda case: partial(Network.from_torch, case.module), SHAPES),
    "`with_input`, of a matrix": (
        lambda case: partial(case.seeded().with_input, 1, 1 + np.eye(case.given.width)),
        SHAPES,
    ),
    "`truth.open`": (lambda case: partial(truth.open, case.store), ALL),
    "`len` of that": (lambda case: partial(len, case.references), ALL),
    "its first name": (lambda case: lambda: next(iter(case.references)), ALL),
    "one network's means": (lambda case: partial(means_of, case.references, [case.name]), ALL),
    "every network's means": (lambda case: partial(means_of, case.references, case.references), ALL),
    "every network's last layer": (lambda case: partial(means_of, case.references, case.references, -1), ALL),
    "one network's `.load()`": (lambda case: lambda: case.references[case.name].load(), BAKED),
    **{f"`propagate`, `{preset}`": (propagate(preset), NARROW) for preset in analytic.PRESETS},
    "`default` with `states=True`": (propagate("default", states=True), SHAPES),
    "`analytic.replicates`": (lambda case: partial(analytic.replicates, case.references, case.name), BAKED),
    "`analytic.inject`": (
        lambda case: partial(analytic.inject, case.weights, case.oracles[0], channels="k3"),
        SHAPES,
    ),
    "`analytic.cross_error`": (lambda case: partial(analytic.cross_error, case.means, case.means), SHAPES),
    "`analytic.read_fit`": (lambda case: partial(analytic.read_fit, "corrected"), {"small"}),
    "`NoiseBudget`, on one network": (budget(analytic.NoiseBudget()), NARROW),
    "`TruncationBudget`": (budget(analytic.TruncationBudget()), NARROW),
    "`ClosureBudget`": (budget(analytic.ClosureBudget()), NARROW),
    "`mean_interval`": (lambda case: partial(mean_interval, case.errors[0]), {"small", "many"}),
    "`paired_ratio`": (lambda case: partial(paired_ratio, *case.errors), {"small", "many"}),
}
"""Each work gives the call to time."""


def cell(work, given, store, folder):
    """The least of as many calls as fit in `ENOUGH_SECONDS`."""
    with tempfile.TemporaryDirectory() as scratch:
        call, times = work(Case(given, store, scratch)), []
        while sum(times) < ENOUGH_SECONDS and len(times) < 20:
            start = time.perf_counter()
            try:
                call()
            except UserError:
                return "refused"
            times.append(time.perf_counter() - start)
    return two_digits(1000 * min(times))


warnings.simplefilter("ignore", analytic.DampedWarning)
print_table("Milliseconds", FUNCTIONS, cell, __doc__)
