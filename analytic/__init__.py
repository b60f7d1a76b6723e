"""The cumulant engine, its corrector and training, oracle injection and error budgets.

Public names are imported on first use, since running or packaging a preset needs only `analytic.portable`.
"""

from importlib import import_module
from runpy import run_path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analytic.experiments.budgets.kinds import ClosureBudget as ClosureBudget
    from analytic.experiments.budgets.kinds import NoiseBudget as NoiseBudget
    from analytic.experiments.budgets.kinds import TruncationBudget as TruncationBudget
    from analytic.experiments.budgets.kinds import WindowBudget as WindowBudget
    from analytic.experiments.oracles.cross_error import cross_error as cross_error
    from analytic.experiments.oracles.injection import Injection as Injection
    from analytic.experiments.oracles.injection import inject as inject
    from analytic.experiments.oracles.replicates import replicates as replicates
    from analytic.portable.engine import Engine as Engine
    from analytic.portable.engine import Hooks as Hooks
    from analytic.portable.presets import PRESETS as PRESETS
    from analytic.propagation import DampedWarning as DampedWarning
    from analytic.propagation import LayerState as LayerState
    from analytic.propagation import Propagation as Propagation
    from analytic.propagation import propagate as propagate
    from analytic.weights_file import read_fit as read_fit

run_path(f"{__path__[0]}/../sampling/shadowing.py")["require"]("sampling", "truth")

_NAMES = {
    "analytic.experiments.budgets.kinds": [
        "ClosureBudget",
        "NoiseBudget",
        "TruncationBudget",
        "WindowBudget",
    ],
    "analytic.experiments.oracles.cross_error": ["cross_error"],
    "analytic.experiments.oracles.injection": ["Injection", "inject"],
    "analytic.experiments.oracles.replicates": ["replicates"],
    "analytic.portable.engine": ["Engine", "Hooks"],
    "analytic.portable.presets": ["PRESETS"],
    "analytic.propagation": ["DampedWarning", "LayerState", "Propagation", "propagate"],
    "analytic.weights_file": ["read_fit"],
}
__all__ = [name for names in _NAMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'analytic' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
