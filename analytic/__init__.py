"""The cumulant engine, its corrector and training, oracle injection and error budgets."""

from analytic.portable.engine import Engine, Hooks
from analytic.portable.presets import PRESETS
from analytic.propagation import DampedWarning, LayerState, Propagation, propagate

__all__ = ["PRESETS", "DampedWarning", "Engine", "Hooks", "LayerState", "Propagation", "propagate"]
