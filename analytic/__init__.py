"""The cumulant engine, its corrector and training, oracle injection and error budgets."""

from analytic.budgets.experiments import ClosureBudget, NoiseBudget, TruncationBudget, WindowBudget
from analytic.oracles.errors import cross_error
from analytic.oracles.injection import Injection, inject
from analytic.oracles.replicates import replicates
from analytic.portable.engine import Engine, Hooks
from analytic.portable.presets import PRESETS
from analytic.propagation import DampedWarning, LayerState, Propagation, propagate
from analytic.weights_file import read_fit

__all__ = [
    "PRESETS",
    "ClosureBudget",
    "DampedWarning",
    "Engine",
    "Hooks",
    "Injection",
    "LayerState",
    "NoiseBudget",
    "Propagation",
    "TruncationBudget",
    "WindowBudget",
    "cross_error",
    "inject",
    "propagate",
    "read_fit",
    "replicates",
]
