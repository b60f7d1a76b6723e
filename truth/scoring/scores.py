"""One method's figures: on each network, and over networks with the truth's noise floor taken out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from truth.intervals import Interval, mean_interval
from truth.neuron_states import shares, split_by_state
from truth.scoring.rules import Rules
from truth.scoring.targets import Target


@dataclass(frozen=True)
class Attempt:
    """One call of an estimator. What was not measured is None."""

    means: np.ndarray | None
    """None after a failure."""
    flops: float | None
    seconds: float | None = None
    residual_seconds: float | None = None
    """The part of `seconds` outside flopscope's calls."""
    failure: str | None = None
    charge: float = 0.0
    """The FLOPs that `residual_seconds` cost."""
    trust: float = 1.0
    """A preset's least share of its own terms in a layer. The rest is covariance propagation."""
    operations: dict[str, float] = field(default_factory=dict)
    """The FLOPs of each of flopscope's operations."""
    setup_seconds: float | None = None
    """A submission's, for its import and ``setup``."""
    seed: int | None = None


@dataclass(frozen=True)
class NetworkScore:
    """Means over the repeats on one network."""

    network: str
    layer_mse_raw: np.ndarray
    layer_noise: np.ndarray
    adjusted_raw: float | None
    adjusted_noise: float | None
    flops: float | None
    seconds: float | None
    residual_seconds: float | None
    """The longest of the repeats'."""
    failures: tuple[str, ...]
    final_means: np.ndarray
    state_errors: np.ndarray | None
    charge: float = 0.0
    trust: float = 1.0
    operations: dict[str, float] = field(default_factory=dict)
    longest_seconds: float | None = None
    setup_seconds: float | None = None

    @property
    def final_mse(self) -> float:
        return float(self.layer_mse_raw[-1] - self.layer_noise[-1])

    @property
    def adjusted(self) -> float | None:
        return None if self.adjusted_raw is None else self.adjusted_raw - (self.adjusted_noise or 0)


@dataclass(frozen=True)
class MethodScore:
    """Means over networks. Without known FLOPs there is no adjusted score."""

    final_mse: Interval
    final_mse_raw: Interval
    adjusted: Interval | None
    adjusted_raw: Interval | None
    flops: Interval | None
    seconds: Interval | None
    layer_mse: tuple[Interval | None, ...]
    error_shares: dict[str, float] | None
    """Of the final error, by neuron state."""
    networks: tuple[NetworkScore, ...]

    @property
    def failures(self) -> int:
        return sum(len(network.failures) for network in self.networks)

    @property
    def operations(self) -> dict[str, float]:
        """The mean FLOPs of each of flopscope's operations, the dearest first."""
        return _mean_bill([network.operations for network in self.networks])

    @property
    def names(self) -> set[str]:
        return {network.network for network in self.networks}

    @property
    def noise_floor(self) -> float:
        return float(np.mean([network.layer_noise[-1] for network in self.networks]))

    def among(self, names: Set[str]) -> MethodScore:
        """On those of its networks that are named."""
        own = [network for network in self.networks if network.network in names]
        return self if len(own) == len(self.networks) else summarise(own)


def score_network(runs: Sequence[Attempt], target: Target, rules: Rules) -> NetworkScore:
    """A failed run predicts zeros and gets no discount for its FLOPs, as in WhestBench."""
    widths = np.array(target.sizes[1:])
    present = np.arange(target.means.shape[1]) < widths[:, None]
    predicted = [np.zeros_like(target.means) if run.means is None else run.means for run in runs]
    layer_mse = (
        np.array([np.sum((means - target.means) ** 2, axis=1, where=present) for means in predicted]) / widths
    )
    finals = np.array([means[-1, : widths[-1]] for means in predicted], dtype=np.float64)
    excess = np.mean((finals - target.means[-1, : widths[-1]]) ** 2, axis=0) - target.noise[-1, : widths[-1]]
    multipliers = [
        rules.multiplier(run.flops + run.charge, bool(run.failure)) for run in runs if run.flops is not None
    ]
    return NetworkScore(
        target.name,
        layer_mse.mean(axis=0),
        np.sum(target.noise, axis=1, where=present) / widths,
        float(np.mean(layer_mse[:, -1] * multipliers)) if multipliers else None,
        target.noise_floor * float(np.mean(multipliers)) if multipliers else None,
        _mean([run.flops for run in runs]),
        _mean([run.seconds for run in runs]),
        _longest([run.residual_seconds for run in runs]),
        tuple(run.failure for run in runs if run.failure),
        finals.mean(axis=0),
        split_by_state(excess, target.saturation)
        if target.rectified and target.saturation is not None
        else None,
        float(np.mean([run.charge for run in runs])),
        min(run.trust for run in runs),
        _mean_bill([run.operations for run in runs]),
        _longest([run.seconds for run in runs]),
        _longest([run.setup_seconds for run in runs]),
    )


def summarise(networks: Sequence[NetworkScore]) -> MethodScore:
    def column(name: str) -> np.ndarray:
        return np.array([getattr(network, name) for network in networks], dtype=float)

    raw, noise = (
        np.array([getattr(n, name)[-1] for n in networks]) for name in ("layer_mse_raw", "layer_noise")
    )
    layers = []
    for layer in range(max(len(network.layer_noise) for network in networks)):
        deep = [network for network in networks if layer < len(network.layer_noise)]
        layers.append(_interval(*np.array([(n.layer_mse_raw[layer], n.layer_noise[layer]) for n in deep]).T))
    states = [network.state_errors for network in networks if network.state_errors is not None]
    return MethodScore(
        mean_interval(raw, noise),
        mean_interval(raw),
        _interval(column("adjusted_raw"), column("adjusted_noise")),
        _interval(column("adjusted_raw")),
        _interval(column("flops")),
        _interval(column("seconds")),
        tuple(layers),
        shares(np.array(states)) if len(states) == len(networks) else None,
        tuple(networks),
    )


def _interval(values: np.ndarray, floor: np.ndarray | float = 0.0) -> Interval | None:
    """Over the networks for which the figure is known."""
    known = ~np.isnan(values)
    return mean_interval(values[known], np.broadcast_to(floor, len(values))[known]) if known.any() else None


def _mean_bill(bills: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Over the runs that finished, as a failed one has none."""
    known, sums = [bill for bill in bills if bill], defaultdict[str, float](float)
    for bill in known:
        for name, flops in bill.items():
            sums[name] += flops
    return {name: sums[name] / len(known) for name in sorted(sums, key=lambda name: (-sums[name], name))}


def _longest(seconds: Sequence[float | None]) -> float | None:
    return max((it for it in seconds if it is not None), default=None)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
