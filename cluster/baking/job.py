"""One network's bake as the client sees it: its total, its goal and its commits."""

from __future__ import annotations

import platform
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

from cluster.baking.goal import Goal
from cluster.baking.task import Sampled
from sampling.errors import UserError
from sampling.layout import Layout
from sampling.network import Network
from sampling.spec import FORMAT, Spec
from truth.estimates.baked import contents_of, total_of
from truth.estimates.total import Total
from truth.store.pools import Noise, companions, figures, is_uncentred
from truth.store.requests import Request, progress, remembered
from truth.store.tree import Store

CARRIED = ("weights_sha256", "seconds", "hardware", "kernels")


@dataclass(eq=False)
class Job:
    network: Network
    spec: Spec
    goal: Goal
    total: Total
    target: int
    """The blocks to aim for. With an error goal it is an estimate that improves."""
    provenance: dict[str, Any] = field(default_factory=dict)
    blocks: int = 0
    committed: int = 0
    submitted: int = 0
    registered: bool = False
    others: Noise = field(default_factory=Noise)
    """Of the network's other bakes that count toward an error goal."""
    earlier: Request | None = None
    """What was asked of it before."""
    news: bool = True
    """Whether the store has to remember this goal. It need not if both this and the earlier one are met."""

    @classmethod
    def survey(cls, store: Store, network: Network, spec: Spec, goal: Goal, repair: bool) -> Job:
        """Where a bake stands. The store's files are checked, but its sums are not kept until `load`."""
        history, empty = store.history(network.name, spec.key), Total(network.sizes, spec)
        job = cls(network, spec, goal, empty, goal.blocks(empty))
        snapshot = history.repair() if repair else history.current(check=True)
        keys = (key for key in store.keys(network.name) if key != spec.key)
        snapshots = list(filter(None, [snapshot, *(store.latest(network.name, key) for key in keys)]))
        others = companions(snapshots, spec.key, goal.pool)
        if network.biases:  # this bake may yet show that they cannot be pooled
            others = [it for it in others if not is_uncentred(it)]
        job.others, job.earlier = Noise.of(others), remembered(store, network.name, spec.key, snapshots)
        if snapshot:
            stored = snapshot.attributes
            if stored["sampling_format"] > FORMAT:
                raise UserError(
                    f"{network.name} was baked by a newer version: "
                    "upgrade mlptruth, or use another --replicate"
                )
            job.blocks = job.committed = job.submitted = stored["count"]
            # Format 1's errors miss rare events, which weigh nothing in a seeded network's noise floor.
            doubtful = stored["sampling_format"] == 1 and network.seed is None
            if goal.mse is not None and (figures([stored, *others])["noise_floor"] > goal.mse or doubtful):
                job.target = goal.blocks(total_of(snapshot, network.sizes), job.others)
            elif goal.mse is not None:
                job.target = max(job.target, job.layout.whole_rounds(job.blocks))
        pending = not job.finished or progress(job.earlier, spec.key, snapshots) < 1
        job.news = pending and job.earlier != goal.request
        return job

    def load(self, store: Store) -> None:
        """Go on from the store's current snapshot, which another writer may have advanced."""
        if snapshot := store.latest(self.network.name, self.spec.key):
            self.total = total_of(snapshot, self.network.sizes)
            self.provenance = {key: snapshot.attributes[key] for key in CARRIED}
        self.blocks = self.committed = self.submitted = self.total.blocks
        self.target = self.goal.blocks(self.total, self.others)

    @property
    def group(self) -> str:
        return f"{self.network.name}/{self.spec.key}"

    @property
    def layout(self) -> Layout:
        return self.total.layout

    @property
    def samples(self) -> int:
        return self.layout.samples(self.blocks)

    @property
    def aim(self) -> int:
        """The samples that it is expected to end with."""
        return self.layout.samples(max(self.blocks, self.target))

    @property
    def finished(self) -> bool:
        return self.blocks >= self.target

    def absorb(self, result: Sampled) -> None:
        """Add the next result, as far as the goal."""
        known = self.provenance
        if known.get("weights_sha256", result.weights_sha256) != result.weights_sha256:
            raise UserError(
                f"worker {result.worker} built other weights for {self.network.name} than those baked "
                "so far: install the same numpy everywhere"
            )
        self.provenance = {
            "weights_sha256": result.weights_sha256,
            "seconds": known.get("seconds", 0.0) + result.seconds,
            "hardware": sorted({*known.get("hardware", ()), result.hardware}),
            "kernels": sorted({*known.get("kernels", ()), result.kernels}),
        }
        for piece in result.pieces:
            if not self.finished:
                self.total = self.total.add(piece)
                self.blocks = self.total.blocks
                self.target = self.goal.blocks(self.total, self.others)

    def commit(self, store: Store, total: Total) -> None:
        """Write `total`, which is this job's own from a moment ago."""
        provenance = self.provenance | {"goal": self.goal.request, "versions": _versions()}
        if not self.registered:  # again, since a writer that was refused may have withdrawn it
            store.register(self.network, self.spec.key, self.spec)
            self.registered = True
        store.commit(self.network.name, self.spec.key, contents_of(total, self.network, provenance))


@cache
def _versions() -> dict[str, str]:
    libraries = ("mlptruth", "numpy", "numba", "onnxruntime", "zarr")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}
