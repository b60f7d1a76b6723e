"""Two independent oracles of a network from a store, or the commands that bake what is missing.

Replicates with different numbers share no random stream. An import may be a copy of any of them, so it
counts as one only where the user says that it is independent.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np

from analytic.experiments.channels import checked_layers, layers_text
from sampling import UserError
from truth import References
from truth.reference import Reference

if TYPE_CHECKING:
    import xarray

DEFAULT_SAMPLES = 10**7
COPY_SHARE = 0.02
NAMED_SEEDS = 8
"""A command names up to this many networks: an error budget needs no more."""


@dataclass(frozen=True)
class Needs:
    """What an oracle must hold besides the means."""

    cumulants: bool = False
    pair_layers: frozenset[int] = frozenset()

    @classmethod
    def met_by(cls, oracle: Reference) -> Needs:
        pair_layers = oracle.pair_layers if "cov" in oracle.variables else ()
        return cls("pre_cumulants" in oracle.variables, frozenset(pair_layers))

    def __or__(self, other: Needs) -> Needs:
        return Needs(self.cumulants or other.cumulants, self.pair_layers | other.pair_layers)

    def __str__(self) -> str:
        if self.pair_layers:
            return f"pair slices at layers {layers_text(self.pair_layers)}"
        return "cumulants" if self.cumulants else "means"

    @property
    def variable(self) -> str:
        """The one that is dearest to bake."""
        return "cov" if self.pair_layers else "pre_cumulants" if self.cumulants else "means"

    @property
    def options(self) -> str:
        """Of `mlptruth bake`."""
        return (
            f"--stats pairs --layers {layers_text(self.pair_layers)}"
            if self.pair_layers
            else f"--stats {self}"
        )

    def are_in(self, oracle: Reference) -> bool:
        held = Needs.met_by(oracle)
        return held | self == held


def replicates(
    references: References,
    name: str,
    *,
    cumulants: bool = True,
    pair_layers: Iterable[int] = (),
    independent: bool = False,
) -> list[xarray.Dataset]:
    """The two most precise replicates of `name` in `references` with `cumulants` and `pair_layers`' slices.

    Imports count only if you say that they are `independent` of each other and of the bakes.

    >>> import cluster, sampling, truth
    >>> network = sampling.Network.from_seed(0, 32, 3)
    >>> _ = [cluster.bake("truth.zarr", [network], samples=1e3, replicate=number) for number in (0, 1)]
    >>> [oracle.attrs["replicate"] for oracle in replicates(truth.open("truth.zarr"), network.name)]
    [0, 1]
    """
    from truth.dataset import dataset_of

    depth = references[name].attrs["depth"]
    wanted = list(pair_layers)
    needs = Needs(cumulants, frozenset(wanted and checked_layers(wanted, depth)))
    if len(found := best_replicates(references, name, needs, independent)) < 2:
        raise UserError(shortfall(references, [name], needs, independent))
    return list(map(dataset_of, found))


def best_replicates(references: References, name: str, needs: Needs, independent: bool) -> list[Reference]:
    """Up to two, in the order of `References.snapshots`: luck would move an estimated noise floor."""
    picks = dict.fromkeys(
        ("replicate", it.attributes["spec"]["replicate"]) if "spec" in it.attributes else ("key", it.key)
        for it in references.snapshots(name)
        if needs.variable in it.arrays and (independent or "spec" in it.attributes)
    )
    held = ((it, references.pick(**{kind: it}).find(name)) for kind, it in picks)
    oracles = (
        replace(own, attrs=own.attrs | {"replicate": it}) for it, own in held if own and needs.are_in(own)
    )
    found = list(islice((it for it in oracles if not is_import(it) or _has_every_layer(it)), 2))
    if len(found) == 2 and any(map(is_import, found)):
        _check_apart(name, *found)
    return found


def is_import(oracle: Reference) -> bool:
    """An import has its key in place of a replicate's number."""
    return isinstance(oracle.attrs["replicate"], str)


def _has_every_layer(oracle: Reference) -> bool:
    return not np.isnan(oracle.read("means")[:, 0]).any()


def _check_apart(name: str, first: Reference, second: Reference) -> None:
    """Independent oracles differ by at least the smaller one's noise, so a copy shows."""
    noise = min(np.nanmean(it.read("means_se") ** 2) for it in (first, second))
    if np.nanmean((first.read("means") - second.read("means")) ** 2) <= COPY_SHARE * noise:
        raise UserError(
            f"two oracles of {name} agree far better than their errors allow, so one is a copy of the other: "
            "leave out --independent, or use a store without the copy"
        )


def shortfall(references: References, names: Sequence[str], needs: Needs, independent: bool) -> str:
    """Why the first of `names` has no two oracles, and the commands that bake them for it and its like."""
    held = _all_replicates(references, names[0])
    ready = [oracle.variables[needs.variable] for oracle in held.values() if needs.are_in(oracle)]
    partial = [number for number, oracle in held.items() if not needs.are_in(oracle)]
    unused = islice((number for number in count() if number not in held), 2)
    likes = [*(it.attrs for it in ready), *(it.attrs for it in held.values())]
    samples = int(likes[0]["n_samples"]) if likes else DEFAULT_SAMPLES
    usable = len(best_replicates(references, names[0], needs, independent))
    wanted = dict.fromkeys([*partial, *unused][: 2 - usable], samples)
    imports = not independent and any("spec" not in it.attributes for it in references.snapshots(names[0]))
    advice = "If its imports are independent, say so with --independent. " * imports
    return (
        f"{names[0]} has {'only one' if usable else 'no'} replicate with {needs}, and an oracle must be "
        f"independent of the reference that scores it. {advice}Bake {'another' if usable else 'two'} with: "
        f"{bake_commands(references, names, needs, wanted)}"
    )


def bake_commands(
    references: References, names: Sequence[str], needs: Needs, samples: Mapping[int, int]
) -> str:
    """One for each replicate in `samples`, for those of `names` that have the first one's shape."""
    location = references.store.storage.location
    served = location.startswith(("http://", "https://"))
    start = f"mlptruth bake {'SERVED_STORE' if served else shlex.quote(location)}"
    records = [references.store.record(name) for name in names[:NAMED_SEEDS]]
    if records[0]["mlp_seed"] is not None:
        sizes, activations = records[0]["sizes"], records[0].get("activations")
        alike = [it for it in records if (it["sizes"], it.get("activations")) == (sizes, activations)]
        seeds = [str(it["mlp_seed"]) for it in alike if it["mlp_seed"] is not None]
        start += f" --seeds {','.join(seeds)} --width {sizes[1]} --depth {len(sizes) - 1}"
        start += f" --activation {','.join(activations)}" if activations else ""
    return " && ".join(
        f"{start} {needs.options} --replicate {number} --samples {total}" for number, total in samples.items()
    )


def check_holds(oracle: Reference, needs: Needs) -> None:
    """For one that the caller chose, whose store is not known."""
    facts = oracle.attrs
    if not needs.are_in(oracle) or not _has_every_layer(oracle):
        raise UserError(
            f"the oracle {facts['name']} lacks some of the {needs}: bake them with mlptruth bake STORE "
            f"{needs.options} --replicate {facts.get('replicate', 0)} --samples {facts['n_samples']}"
        )


def _all_replicates(references: References, name: str) -> dict[int, Reference]:
    specs = (snapshot.attributes.get("spec") for snapshot in references.snapshots(name))
    numbers = sorted({spec["replicate"] for spec in specs if spec})
    return {number: it for number in numbers if (it := references.pick(replicate=number).find(name))}
