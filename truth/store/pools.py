"""Which of a network's snapshots count together, with what weights, and the figures of such a pool.

Bakes under different specs share no random stream. An import may be a copy of any of them, or of another
import, so it always stands alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sampling.designs import DESIGNS
from sampling.spec import STATS
from truth.store.snapshot import Snapshot

Stored = Mapping[str, Any]
"""A snapshot's attributes."""
BOUNDED_SHARE = 0.05
"""A pool is calibrated if no more of its weight comes from bakes whose errors are upper bounds."""


def weight(stored: Stored) -> float:
    """By samples and design, since an estimated error is smallest where a rare event was missed."""
    return stored["n_samples"] * (DESIGNS[stored["spec"]["design"]].gain if "spec" in stored else 1)


def is_uncentred(stored: Stored) -> bool:
    """Whether any of its sums are in sampling format 1, which loses a small spread about a large mean."""
    return stored.get("sampling_format") == 1 or stored.get("uncentred", False)


def poolable(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """The bakes among them, without the uncentred ones if another found that the network needs centring."""
    bakes = [it for it in snapshots if "spec" in it.attributes]
    if any(it.attributes.get("steady") for it in bakes):
        return [it for it in bakes if not is_uncentred(it.attributes)]
    return bakes


def companions(snapshots: Sequence[Snapshot], key: str, settings: Stored | None) -> list[Stored]:
    """The other bakes that count toward an error goal: those with these `settings`, or more statistics."""

    def agrees(spec: Stored, asked: Stored) -> bool:
        return (
            all(spec[field] == asked.get(field, spec[field]) for field in ("design", "precision"))
            and STATS.index(spec["stats"]) >= STATS.index(asked.get("stats", "means"))
            and set(spec["pair_layers"]) >= set(asked.get("pair_layers", ()))
        )

    others = (it.attributes for it in poolable(snapshots) if it.key != key)
    return [] if settings is None else [it for it in others if agrees(it["spec"], settings)]


@dataclass(frozen=True)
class Noise:
    """Sums over a pool's bakes that give its noise floor."""

    weight: float = 0.0
    independent: float = 0.0
    """Of weight squared times what averages out of the floor."""
    rounding: float = 0.0
    """Of weight times the error that does not: every bake may round the same way."""

    @classmethod
    def of(cls, pool: Sequence[Stored]) -> Noise:
        parts = [(weight(it), it["noise_floor"], it.get("rounding_floor", 0.0)) for it in pool]
        return cls(
            sum(own for own, _, _ in parts),
            sum(own**2 * (floor - rounding) for own, floor, rounding in parts),
            sum(own * rounding**0.5 for own, _, rounding in parts),
        )

    @property
    def floor(self) -> float:
        return (self.independent + self.rounding**2) / self.weight**2

    def shortfall(self, mse: float, own: float, spread: float, unseen: float, rounding: float) -> float:
        """The factor, 1 or more, on the weight `own` of one more bake that brings `floor` down to `mse`.

        That bake's `spread` falls as one over its weight, and `unseen` as the square of that.
        """

        def excess(factor: float) -> float:
            grown = own * factor
            independent = self.independent + own**2 * (spread * factor + unseen)
            pool = Noise(self.weight + grown, independent, self.rounding + grown * rounding**0.5)
            return pool.floor - mse

        low, high = 0.0, 0.0 if excess(1) <= 0 else 64.0  # as powers of two
        while high - low > 1e-12:
            middle = (low + high) / 2
            low, high = (middle, high) if excess(2**middle) > 0 else (low, middle)
        return 2**high


def figures(pool: Sequence[Stored]) -> dict[str, Any]:
    """The attributes of the first, with the pool's figures in place of its own."""
    if len(pool) == 1:
        return dict(pool[0])
    noise, samples = Noise.of(pool), sum(it["n_samples"] for it in pool)
    variance = sum(weight(it) * it["avg_variance"] for it in pool) / noise.weight
    return {
        **pool[0],
        "n_samples": samples,
        "effective_samples": variance / noise.floor if noise.floor else float(samples),
        "noise_floor": noise.floor,
        "avg_variance": variance,
        "calibrated": sum(weight(it) for it in pool if not it["calibrated"]) <= BOUNDED_SHARE * noise.weight,
        "hardware": sorted({name for it in pool for name in it["hardware"]}),
    }
