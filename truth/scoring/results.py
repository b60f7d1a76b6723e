"""Everything that one scoring found, with the warnings that its reader needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from truth.intervals import figures_json
from truth.neuron_states import shares, split_by_state
from truth.scoring.comparisons import SMALL_SHARE, Comparison, compare
from truth.scoring.limits import TimeLimits, time_limits
from truth.scoring.rules import RESIDUAL_SECONDS, Rules
from truth.scoring.scores import MethodScore, NetworkScore
from truth.scoring.targets import Target, bake_command
from truth.scoring.widths import WidthSweep, sweeps_of

FIGURES = ("final_mse", "final_mse_raw", "adjusted", "adjusted_raw", "flops", "seconds")
COPY_SHARE = 0.01
"""No independent estimate has a raw error under this share of the noise floor."""
NAMED_NETWORKS = 3


@dataclass(frozen=True)
class Scores:
    store: str
    targets: tuple[Target, ...]
    rules: dict[tuple[int, ...], Rules]
    """By the networks' sizes."""
    repeats: int
    methods: dict[str, MethodScore]
    cautions: tuple[str, ...] = ()
    """What the caller knows against these figures."""
    unfinished: int = 0
    """The networks that were left when the scoring was stopped."""
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)
    """For a method, the networks that it cannot run on, each with the reason."""
    by: str | None = None

    @cached_property
    def sweeps(self) -> tuple[WidthSweep, ...]:
        """If it is `by` width: one for each depth and kind of network."""
        return sweeps_of(self.targets, self.methods) if self.by else ()

    @cached_property
    def ranking(self) -> tuple[str, ...]:
        """Best first: by adjusted score, or by final MSE if a method's FLOPs are unknown.

        Where methods were left out, it goes by the networks that all ran on, if there are any.
        """
        common = set.intersection(*(own.names for own in self.methods.values()))
        methods = {name: own.among(common or own.names) for name, own in self.methods.items()}
        figure = "adjusted" if all(own.adjusted for own in methods.values()) else "final_mse"
        return tuple(sorted(methods, key=lambda name: getattr(methods[name], figure).value))

    @cached_property
    def comparisons(self) -> tuple[Comparison, ...]:
        """Every pair that has networks in common, the better over the worse."""
        return tuple(
            compare(better, worse, self.methods)
            for better, worse in combinations(self.ranking, 2)
            if self.methods[better].names & self.methods[worse].names
        )

    @cached_property
    def time_limits(self) -> dict[str, TimeLimits]:
        """For each submission: its times against the official limits."""
        found = {name: time_limits(self.methods[name], self.targets) for name in self.ranking}
        return {name: own for name, own in found.items() if own}

    @property
    def noise_floor(self) -> float:
        return float(np.mean([target.noise_floor for target in self.targets]))

    @property
    def calibrated(self) -> bool:
        return all(target.calibrated for target in self.targets)

    @property
    def budget(self) -> int | None:
        """None where shapes with different budgets are mixed."""
        budgets = {rules.budget for rules in self.rules.values()}
        return budgets.pop() if len(budgets) == 1 else None

    @property
    def neuron_shares(self) -> dict[str, float] | None:
        known = [
            target.saturation for target in self.targets if target.rectified and target.saturation is not None
        ]
        parts = np.array([split_by_state(np.ones(len(values)), values) for values in known])
        return shares(parts) if len(known) == len(self.targets) else None

    @property
    def swamped(self) -> list[str]:
        """The methods whose error is too near the noise floor, or its upper bound, to be measured well."""
        share = 1 if self.calibrated else SMALL_SHARE
        return [
            name
            for name, own in self.methods.items()
            if own.noise_floor > share * max(own.final_mse.value, 0)
        ]

    @property
    def bake_command(self) -> str | None:
        """The bake that would settle what the truth is too noisy for."""
        needed = [pair.needed_mse for pair in self.comparisons if pair.needed_mse]
        errors = [self.methods[name].final_mse.value for name in self.swamped]
        needed += [SMALL_SHARE / 2 * max(error, SMALL_SHARE * self.noise_floor) for error in errors]
        return bake_command(self.store, self.targets, f"--mse {min(needed):.1e}") if needed else None

    def notes(self) -> list[str]:
        notes = list(self._left_out_notes())
        notes += [note for name, own in self.methods.items() for note in _method_notes(name, own)]
        notes += self._time_notes()
        notes += self.cautions
        notes += [note for sweep in self.sweeps for note in sweep.notes]
        if not self.by and len(shapes := sorted({target.shape for target in self.targets})) > 1:
            notes.append(f"These are averages over the shapes {', '.join(shapes)}: --shape picks one.")
        for name, own in self.methods.items():
            if own.final_mse_raw.value < COPY_SHARE * own.noise_floor:
                notes.append(
                    f"{name} is closer to the truth than the exact means are: it shares its samples."
                )
        if self.swamped:
            bound = "" if self.calibrated else ", an upper bound, so too much may be taken out"
            notes.append(
                f"The truth is too noisy to measure the error of {', '.join(self.swamped)} well: "
                f"its noise floor is {self.noise_floor:.1e}{bound}."
            )
        if noisy := [f"{pair.method} from {pair.baseline}" for pair in self.comparisons if pair.needed_mse]:
            notes.append(f"The truth is too noisy to tell {'; '.join(noisy)}.")
        if self.bake_command:
            notes.append(f"To settle it, score on the result of:\n  {self.bake_command}")
        return notes

    def _left_out_notes(self) -> Iterator[str]:
        for name, reasons in self.left_out.items():
            for why in dict.fromkeys(reasons.values()):
                networks = [network for network in reasons if reasons[network] == why]
                yield f"{name} is left out for {_some(networks)}, as it {why}."
        if not self.by and any(len(own.networks) < len(self.targets) for own in self.methods.values()):
            yield "A method's figures are over the networks it ran on, and a pair's over those in common."

    def _time_notes(self) -> Iterator[str]:
        prices = {target.name: self.rules[target.sizes].residual_price for target in self.targets}
        charged = any(network.charge for own in self.methods.values() for network in own.networks)
        for name, own in self.methods.items():
            spent = [(it.residual_seconds or 0, prices[it.network]) for it in own.networks]
            limited = max((seconds for seconds, price in spent if not price), default=0)
            priced, price = max((pair for pair in spent if pair[1]), default=(0, 0))
            if limited > RESIDUAL_SECONDS:
                yield (
                    f"{name} spent up to {limited:.2f} s outside flopscope's calls. The official grader "
                    f"fails a network past {RESIDUAL_SECONDS} s; that depends on the machine, so it is not "
                    "scored here. A packaged preset or baseline fits its calls to the machine."
                )
            billed = any(network.charge for network in own.networks)
            if billed or priced > RESIDUAL_SECONDS or (charged and round(priced, 1)):
                yield (
                    f"{name} spent up to {priced:.2f} s outside flopscope's calls, which Phase 1 prices at "
                    f"{price:.0e} FLOPs a second. "
                    + ("Its adjusted score includes that." if billed else "Package it to have that scored.")
                )

    def as_json(self) -> dict[str, Any]:
        return {
            "store": self.store,
            "networks": [target.name for target in self.targets],
            "unfinished": self.unfinished,
            "budget": self.budget,
            "repeats": self.repeats,
            "noise_floor": self.noise_floor,
            "calibrated": self.calibrated,
            "neuron_shares": self.neuron_shares,
            "methods": {name: _method_json(own) for name, own in self.methods.items()},
            "ranking": self.ranking,
            "comparisons": list(map(_comparison_json, self.comparisons)),
            "seconds_against_limits": {name: asdict(own) for name, own in self.time_limits.items()},
            "left_out": self.left_out,
            "sweeps": [sweep.as_json() for sweep in self.sweeps],
            "bake_command": self.bake_command,
            "notes": self.notes(),
        }


def _method_notes(name: str, method: MethodScore) -> list[str]:
    notes, failed = [], defaultdict(list)
    for network in method.networks:
        for failure in dict.fromkeys(network.failures):
            failed[failure].append(network.network)
    for failure, networks in failed.items():
        notes.append(f"{name} failed on {_some(networks)}, scored as zeros: {failure}")
    if damped := [network.network for network in method.networks if network.trust < 1]:
        notes.append(
            f"{name} fell back to the preset covariance, wholly or in part, on {_some(damped)}: the higher "
            "cumulants stopped being small, and were damped. Wider or shallower networks avoid that."
        )
    return notes


def _some(networks: list[str]) -> str:
    more = f" and {len(networks) - NAMED_NETWORKS} more" * (len(networks) > NAMED_NETWORKS)
    return ", ".join(networks[:NAMED_NETWORKS]) + more


def _method_json(method: MethodScore) -> dict[str, Any]:
    return figures_json(**{name: getattr(method, name) for name in FIGURES}) | {
        "layer_mse": [interval and interval.value for interval in method.layer_mse],
        "layer_mse_interval": [interval and interval.ends for interval in method.layer_mse],
        "operations": method.operations,
        "error_shares": method.error_shares,
        "failures": method.failures,
        "networks": {network.network: _network_json(network) for network in method.networks},
    }


def _network_json(network: NetworkScore) -> dict[str, Any]:
    names = ("final_mse", "adjusted", "flops", "seconds", "residual_seconds", "charge", "trust", "failures")
    return {"final_mse_raw": network.layer_mse_raw[-1]} | {name: getattr(network, name) for name in names}


def _comparison_json(pair: Comparison) -> dict[str, Any]:
    doubt = {} if pair.sound else {"significant": False}
    ratios = {"final_mse": pair.final_mse, "adjusted": pair.adjusted}
    return asdict(pair) | {name: ratio and ratio.as_json() | doubt for name, ratio in ratios.items()}
