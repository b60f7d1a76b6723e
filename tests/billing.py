"""An engine's run under flopscope, as `score` makes it."""

import flopscope
import numpy as np

from analytic.portable.engine import sizes_of
from analytic.portable.predictor import Predictor
from analytic.portable.presets import resolve
from sampling.portable.model import Model
from sampling.portable.namespace import FlopscopeNamespace


def billed(weights, preset, allowance=None, sizes=None):
    """The means, and the meter of the run without its set-up."""
    xp = FlopscopeNamespace(flopscope)
    with flopscope.BudgetContext(10**15, quiet=True):
        predictor = Predictor(xp, resolve(preset), sizes or sizes_of(weights), allowance)
        model = Model.of(weights)
        weights = Model(map(xp.array, model), map(xp.array, model.biases * model.biased), model.activations)
    with flopscope.BudgetContext(10**15, quiet=True) as meter:
        means = predictor(weights)
    return np.array(means), meter


def without_clock(submission):
    """The packaged folder, with so much time that a busy machine changes nothing."""
    for path in submission.rglob("*.py"):
        path.write_text(path.read_text().replace("OUTSIDE_SECONDS = 0.4", "OUTSIDE_SECONDS = 1e3"))
    return submission
