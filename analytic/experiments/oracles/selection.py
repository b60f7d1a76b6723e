"""Which of a store's networks can take the injections, with their replicates, and why the others cannot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from analytic.experiments.oracles.replicates import (
    Needs,
    bake_commands,
    best_replicates,
    is_import,
    shortfall,
)
from analytic.tapping import Subject, misfit
from sampling import UserError
from truth import References
from truth.reference import Reference
from truth.selector import Selector


@dataclass(frozen=True)
class Pair:
    """A network's two replicates, not yet read."""

    name: str
    sizes: Sequence[int]
    oracles: Sequence[Reference]
    needs: Needs

    @property
    def common_pair_layers(self) -> frozenset[int]:
        return Needs.met_by(self.oracles[0]).pair_layers & Needs.met_by(self.oracles[1]).pair_layers


@dataclass(frozen=True)
class Selection:
    pairs: list[Pair]
    notes: list[str]


def sizes_in(
    references: References, shape: str | None, only: str | Sequence[str] = ()
) -> dict[str, list[int]]:
    names = Selector(shape=shape, only=only).read(
        references, lambda name: name if name in references else None
    )
    return {name: references.store.record(name)["sizes"] for name in names}


def misfits_in(
    references: References, sizes: Mapping[str, Sequence[int]], subject: Subject
) -> dict[str, str | None]:
    store = references.store
    return {
        name: misfit(subject, own, store.record(name).get("activations", ["relu"]), store.has_biases(name))
        for name, own in sizes.items()
    }


def select(
    references: References,
    sizes: Mapping[str, Sequence[int]],
    needs_at: Callable[[int], Needs],
    last_layer: int,
    limit: int | None,
    misfits: Mapping[str, str | None],
    independent: bool,
) -> Selection:
    """The first `limit` networks that reach `last_layer` and have two oracles with ``needs_at(depth)``."""
    pairs, lacking, unfit = [], [], defaultdict(list)
    for name, own in sizes.items():
        needs = needs_at(len(own) - 1)
        if why := misfits[name]:
            unfit[why].append(name)
        elif last_layer >= len(own) - 1:
            unfit[f"has no layer {last_layer}: inject earlier"].append(name)
        elif len(oracles := best_replicates(references, name, needs, independent)) < 2:
            lacking.append(name)
        else:
            pairs.append(Pair(name, own, oracles, needs))
        if len(pairs) == limit:
            break
    reasons = {f"{names[0]} {reason}": len(names) for reason, names in unfit.items()}
    if lacking:
        needs = needs_at(len(sizes[lacking[0]]) - 1)
        reasons = {shortfall(references, lacking[:limit], needs, independent): len(lacking)} | reasons
    if not pairs:
        raise UserError(next(iter(reasons)))
    return Selection(pairs, [f"{count} network(s) are left out. {why}" for why, count in reasons.items()])


def noise_note(references: References, pairs: Sequence[Pair], noise: float, error: float) -> str:
    """Asks for enough samples to bring the noise to a quarter of the error, or a hundredfold at most."""
    first, factor = pairs[0], min(4 * noise / error, 100) if error > 0 else 100
    rough = f"The replicates' noise ({noise:.1e}) is larger than the engine's error, so the ratios are rough."
    if any(map(is_import, first.oracles)):
        return rough
    samples = {
        oracle.attrs["replicate"]: int(oracle.variables[first.needs.variable].attrs["n_samples"] * factor)
        for oracle in first.oracles
    }
    commands = bake_commands(references, [pair.name for pair in pairs], first.needs, samples)
    return f"{rough} Bake more with: {commands}"
