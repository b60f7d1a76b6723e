"""What the trials on several networks show together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from analytic.experiments.channels import CHANNELS
from analytic.experiments.oracles.comparison import ChannelError, summarise
from analytic.experiments.oracles.injection import CheckedInjection
from analytic.experiments.oracles.trial import Findings, Outcome
from truth.intervals import Interval, Ratio, figures_json, mean_interval, paired_ratio
from truth.neuron_states import shares


@dataclass(frozen=True)
class InjectionResult:
    """One injection, or none. Errors are the last layer's, without either noise unless their names say so."""

    plan: CheckedInjection | None
    ratio: Ratio
    """The final MSE with the injection over that without, on the networks that are not `damped_on`."""
    ratio_with_oracle_noise: Ratio
    """What these oracles gave, and an upper bound on what perfect ones would."""
    ratio_raw: Ratio
    final_mse: Interval
    final_mse_raw: Interval
    oracle_noise: float
    layer_mse: list[Interval]
    error_shares: dict[str, float]
    network_ratios: dict[str, float | None]
    damped_on: list[str]
    """The networks on which damping kept the injection out, so that a ratio would not measure it."""

    def as_json(self) -> dict[str, Any]:
        ratios = {
            name: getattr(self, name).interval for name in ("ratio", "ratio_with_oracle_noise", "ratio_raw")
        }
        return {
            "channels": list(self.plan.channels) if self.plan else [],
            "layers": self.plan and self.plan.layers,
            **figures_json(**ratios, final_mse=self.final_mse, final_mse_raw=self.final_mse_raw),
            "lower_on": self.ratio.lower,
            "oracle_noise": self.oracle_noise,
            "layer_mse": [figure.value for figure in self.layer_mse],
            "error_shares": self.error_shares,
            "network_ratios": self.network_ratios,
            "damped_on": self.damped_on,
        }


@dataclass(frozen=True)
class Injections:
    store: str
    preset: str
    replicates: Mapping[str, Sequence[int | str]]
    """The two that were used, for each network. An import goes by its key."""
    baseline: InjectionResult
    rows: list[InjectionResult]
    reference_noise: float
    neuron_shares: dict[str, float]
    comparisons: list[ChannelError]
    notes: list[str]
    unfinished: int = 0
    """The networks that were left when the job was stopped."""

    @property
    def ratio(self) -> float | None:
        """The first row's. None if the engine's own error is lost in the noise, or every run was damped."""
        interval = self.rows[0].ratio.interval
        return None if interval is None else interval.value

    def as_json(self) -> dict[str, Any]:
        """The first row's figures also stand at the top."""
        rows = [row.as_json() for row in self.rows]
        return rows[0] | {
            "store": self.store,
            "preset": self.preset,
            "networks": list(self.replicates),
            "unfinished": self.unfinished,
            "replicates": self.replicates,
            "reference_noise": self.reference_noise,
            "neuron_shares": self.neuron_shares,
            "baseline": self.baseline.as_json(),
            "injections": rows,
            "comparisons": [vars(it) | figures_json(error=it.error) for it in self.comparisons],
            "notes": self.notes,
        }


def row_of(
    plan: CheckedInjection | None, outcomes: Sequence[Outcome], findings: Sequence[Findings]
) -> InjectionResult:
    def final(some: Sequence[Outcome], name: str) -> np.ndarray:
        return np.array([getattr(outcome.error, name)[-1] for outcome in some])

    plain = [found.plain for found in findings]
    net, noise, before = final(outcomes, "net"), final(outcomes, "oracle_noise"), final(plain, "net")
    layers = [outcome.error.net for outcome in outcomes]
    reached = np.array([not outcome.damped for outcome in outcomes])

    def ratio(above: np.ndarray, below: np.ndarray) -> Ratio:
        return paired_ratio(above[reached], below[reached]) if reached.any() else Ratio(None, 0, 0)

    return InjectionResult(
        plan,
        ratio(net, before),
        ratio(net + noise, before),
        ratio(final(outcomes, "raw"), final(plain, "raw")),
        mean_interval(net),
        mean_interval(final(outcomes, "raw")),
        float(noise.mean()),
        [
            mean_interval([errors[layer] for errors in layers if layer < len(errors)])
            for layer in range(max(map(len, layers)))
        ],
        shares(np.array([outcome.by_state for outcome in outcomes])),
        {
            found.network: float(above / below) if below > 0 and counts else None
            for found, above, below, counts in zip(findings, net, before, reached, strict=True)
        },
        [found.network for found, counts in zip(findings, reached, strict=True) if not counts],
    )


def comparisons_of(findings: Sequence[Findings]) -> list[ChannelError]:
    gathered = defaultdict(list)
    for found in findings:
        for key, overlaps in found.overlaps.items():
            gathered[key].append(overlaps)
    keys = sorted(gathered, key=lambda key: (CHANNELS.index(key[0]), key[1]))
    return [summarise(channel, layer, gathered[channel, layer]) for channel, layer in keys]
