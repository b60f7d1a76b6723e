"""Each method's error at each width, and the power of the width by which it falls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sampling.errors import UserError
from truth.intervals import Interval, figures_json, fitted_exponent
from truth.scoring.scores import MethodScore
from truth.scoring.targets import Target
from truth.selector import Selector


@dataclass(frozen=True)
class Trend:
    """One method's figures, by width."""

    widths: dict[int, MethodScore]

    @cached_property
    def fitted(self) -> dict[int, MethodScore]:
        """The widths at which no run failed, and the error is above the truth's noise floor."""
        return {
            width: own
            for width, own in self.widths.items()
            if own.final_mse.value > own.noise_floor and not own.failures
        }

    @cached_property
    def exponent(self) -> Interval | None:
        """The p of final MSE ~ width^p."""
        return self._against(list(self.fitted))

    @cached_property
    def flops_exponent(self) -> Interval | None:
        """The p of final MSE ~ FLOPs^p, as the width grows."""
        flops = [own.flops.value if own.flops else 0.0 for own in self.fitted.values()]
        return self._against(flops) if flops and max(flops) > 2 * min(flops) > 0 else None

    def _against(self, xs: Sequence[float]) -> Interval | None:
        errors = [[network.final_mse for network in own.networks] for own in self.fitted.values()]
        return fitted_exponent(xs, errors) if len(xs) > 1 else None


@dataclass(frozen=True)
class WidthSweep:
    """Networks of one depth and `form`, at several widths."""

    depth: int
    form: str
    targets: dict[int, list[Target]]
    methods: dict[str, Trend]

    @property
    def title(self) -> str:
        return f"{self.form or 'relu'} (depth {self.depth})"

    def sampling_cost(self, width: int) -> float | None:
        """The mean of `Target.sampling_cost`."""
        costs = [target.sampling_cost or 0 for target in self.targets[width]]
        return float(np.mean(costs)) if all(costs) else None

    def sampling_mse(self, name: str, width: int) -> float | None:
        """Plain sampling's final MSE for the FLOPs that the method spent."""
        cost, flops = self.sampling_cost(width), self.methods[name].widths[width].flops
        return cost / flops.value if cost and flops and flops.value else None

    @property
    def notes(self) -> list[str]:
        return [
            f"On {self.title}, the exponent of {name} leaves out width {', '.join(unfit)}: a run failed, or "
            "the error is under the truth's noise floor, which a longer bake lowers."
            for name, trend in self.methods.items()
            if (unfit := [str(width) for width in trend.widths if width not in trend.fitted])
        ]

    def as_json(self) -> dict[str, Any]:
        def point(name: str, width: int, own: MethodScore) -> dict[str, Any]:
            known = {
                "width": width,
                "networks": len(own.networks),
                "fitted": width in self.methods[name].fitted,
            }
            known |= figures_json(final_mse=own.final_mse, flops=own.flops)
            return known | {"noise_floor": own.noise_floor, "sampling_mse": self.sampling_mse(name, width)}

        methods = {
            name: figures_json(exponent=trend.exponent, flops_exponent=trend.flops_exponent)
            | {"widths": [point(name, *item) for item in trend.widths.items()]}
            for name, trend in self.methods.items()
        }
        first = next(iter(self.targets.values()))[0]
        return {"activations": first.activations, "biased": first.biased, "methods": methods}


def swept(targets: Sequence[Target], first: int | None) -> list[Target]:
    """The `first` at each width of each sweep."""
    families, selector = _families(targets).values(), Selector(first)
    if all(len(widths) == 1 for widths in families):
        raise UserError(
            "--by width needs networks of one depth and kind at two or more widths: "
            "bake them with --width 16,32,64"
        )
    return [target for widths in families for own in widths.values() for target in selector.take(own, "")]


def sweeps_of(targets: Sequence[Target], methods: Mapping[str, MethodScore]) -> tuple[WidthSweep, ...]:
    def trend(own: MethodScore, widths: Mapping[int, Sequence[Target]]) -> Trend:
        ran = {width: own.names & {target.name for target in group} for width, group in widths.items()}
        return Trend({width: own.among(names) for width, names in ran.items() if names})

    return tuple(
        WidthSweep(
            *kind, widths, {name: it for name, own in methods.items() if (it := trend(own, widths)).widths}
        )
        for kind, widths in _families(targets).items()
    )


def _families(targets: Sequence[Target]) -> dict[tuple[int, str], dict[int, list[Target]]]:
    families: dict[tuple[int, str], dict[int, list[Target]]] = defaultdict(dict)
    for target in sorted(targets, key=lambda target: max(target.sizes[1:])):
        families[len(target.sizes) - 1, target.form].setdefault(max(target.sizes[1:]), []).append(target)
    return dict(sorted(families.items()))
