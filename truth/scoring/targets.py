"""The truth to score against: a store, an ``.npz`` in the import format, or the `official` set."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from sampling.errors import UserError
from sampling.network import Network
from sampling.portable.model import form_of
from truth.estimates.imported import Source, contents_of_source, far_from_its_own
from truth.formats.npz import read_npz, repeated
from truth.neuron_states import saturation
from truth.reader import References
from truth.reader import open as open_references
from truth.selector import Selector, shape_name
from truth.store.locations import file_at
from truth.store.tree import Store


@dataclass(frozen=True)
class Target:
    """One network's true means. Absent layers and neurons are NaN."""

    name: str
    sizes: tuple[int, ...]
    seed: int | None
    label: str
    """Its name in WhestBench, or else `name`."""
    means: np.ndarray
    noise: np.ndarray
    """Each mean's squared standard error."""
    calibrated: bool
    """If not, `noise` is an upper bound."""
    variance: float | None
    """The mean variance of the last layer's neurons."""
    saturation: np.ndarray | None
    """The last layer's, if the truth has cumulants."""
    biased: bool
    activations: tuple[str, ...]
    network: Callable[[], Network]
    row: int | None = None
    """Its `mlp_id`, if it came from a WhestBench data set."""
    estimator_seed: int | None = None
    """That data set's, if it is not the usual one."""

    @property
    def form(self) -> str:
        """Its activations and biases in words. It is empty for WhestBench's kind: ReLUs, and no biases."""
        return form_of(self.activations, self.biased)

    @property
    def rectified(self) -> bool:
        """Whether the last layer's neurons can be dead or on."""
        return self.activations[-1] == "relu"

    @property
    def shape(self) -> str:
        return shape_name(self.sizes)

    @property
    def sampling_cost(self) -> float | None:
        """Plain sampling's final MSE times the FLOPs of its products."""
        return self.variance and self.variance * sum(2 * a * b for a, b in pairwise(self.sizes))

    @property
    def noise_floor(self) -> float:
        return float(self.noise[-1, : self.sizes[-1]].mean())


def load_targets(
    location: str | os.PathLike[str],
    first: int | None = None,
    shape: str | None = None,
    only: str | Sequence[str] = (),
) -> list[Target]:
    """The `first` networks of this `shape` that are named like `only`, in a file's order or a store's."""
    selector = Selector(first, shape, only)
    if file := file_at(location):
        targets = selector.take(_from_file(file, selector), location)
    else:
        references = open_references(location)
        targets = selector.read(references, partial(_from_store, references))
    for target in targets:
        if np.isnan(target.means[-1, 0]):
            raise UserError(
                f"the truth of {target.name} lacks the final layer, which is the one scored: "
                f"bake it with {bake_command(location, [target], '--samples 1e7')}"
            )
    return targets


def bake_command(location: str | os.PathLike[str], targets: Sequence[Target], goal: str) -> str:
    """The command that brings these networks' truth to `goal`: in place, or in a new store if need be."""
    sizes, activations = targets[0].sizes, targets[0].activations
    alike = [
        it for it in targets if (it.sizes, it.activations) == (sizes, activations) and it.seed is not None
    ]
    seeds = ",".join(str(target.seed) for target in alike)
    kind = f" --activation {','.join(activations)}" * (set(activations) != {"relu"})
    named = f"--seeds {seeds} --width {sizes[1]} --depth {len(sizes) - 1}{kind} --stats means {goal}"
    if file_at(location) or str(location).startswith(("http://", "https://")):
        return f"mlptruth bake truth.zarr {named}" if alike else f"mlptruth bake SERVED_STORE {goal}"
    # Without seeds, a bake goes on with the whole store.
    few = len(alike) == len(targets) < len(Store.open(location).names())
    return f"mlptruth bake {shlex.quote(str(location))} {named if few else goal}"


def _from_file(path: Path, selector: Selector) -> Iterator[Target]:
    sources = read_npz(path)
    if twice := repeated(sources):  # it would narrow the intervals, and could be both trained and tested on
        raise UserError(f"{path} has {twice}: keep one, or import the file into a store")
    for source in sources:
        if selector.admits(source.network.name, source.network.sizes):
            yield _from_source(source)


def _from_source(source: Source) -> Target:
    network, arrays, known = source.network, source.arrays, source.known
    if "means_se" not in arrays:
        contents = contents_of_source(source)
        arrays, known = dict(contents.arrays), contents.attributes
        if not known["plausible"]:
            raise UserError(far_from_its_own(network.name))
    return Target(
        network.name,
        network.sizes,
        network.seed,
        source.origin.get("mlp_name", network.name),
        arrays["means"],
        arrays["means_se"] ** 2,
        known.get("calibrated", True),
        known.get("avg_variance"),
        saturation(*arrays["pre_cumulants"][:2, -1]) if "pre_cumulants" in arrays else None,
        bool(network.biases),
        network.activations,
        network.unloaded,
    )


def _from_store(references: References, name: str) -> Target | None:
    if (reference := references.find(name)) is None:
        return None
    facts, last = reference.attrs, None
    activations = tuple(facts["activations"].split(","))
    if "pre_cumulants" in reference.variables:
        last = saturation(*reference.read("pre_cumulants", slice(-1, None))[:2, 0, : facts["sizes"][-1]])
    network: Callable[[], Network] = partial(references.network, name)
    if (seed := facts.get("mlp_seed", facts.get("seed"))) is not None:  # which saves a request
        network = Network.from_seed(seed, facts["width"], facts["depth"], activations).unloaded
    return Target(
        name,
        tuple(facts["sizes"]),
        seed,
        facts.get("mlp_name", name),
        reference.read("means"),
        reference.read("means_se") ** 2,
        facts["calibrated"],
        facts.get("avg_variance"),
        last,
        references.store.has_biases(name),
        activations,
        network,
        facts.get("mlp_id"),
        facts.get("estimator_seed"),
    )
