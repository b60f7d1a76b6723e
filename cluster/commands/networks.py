"""The options that say which networks a command is about."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cluster.counts import parse_count
from sampling.errors import UserError

if TYPE_CHECKING:
    from sampling.network import Network

MAX_NETWORKS = 10**6
RANGE = re.compile(r" *\d+ *- *\d+ *")

Seeds = Annotated[str | None, Option(metavar="S1,S2", help="WhestBench seeds, or ranges such as 100-107.")]
SeedsFile = Annotated[
    str | None, Option(metavar="FILE", help="Seeds as a JSON list, lines, or a column named seed.")
]
Weights = Annotated[
    list[str] | None, Option(metavar="FILE", help="Your own network: .npz, .npy or .safetensors.")
]
Layout = Annotated[
    str | None, Option(metavar="in-out|out-in", help="Of --weights: x @ W, or W @ x as in PyTorch.")
]


@dataclass(frozen=True)
class NetworkChoice:
    """The options as they were typed. One that would have no effect is refused, never dropped."""

    seeds: str | None = None
    seeds_file: str | None = None
    count: str | None = None
    weights: list[str] | None = None
    dataset: str | None = None
    width: str | None = None
    depth: str | None = None
    layout: str | None = None
    name: str | None = None
    split: str | None = None

    def __post_init__(self) -> None:
        seeded = _given(self.seeds, self.seeds_file, self.count)
        if seeded + _given(self.weights, self.dataset) > 1:
            raise UserError("give only one of --seeds, --seeds-file, --networks, --weights and --dataset")
        if _given(self.width, self.depth) and not seeded:
            raise UserError(
                "--width and --depth shape seeded networks: use --seeds, --seeds-file or --networks"
            )
        if _given(self.layout) and not self.weights:
            raise UserError("--layout describes a file of weights: add --weights")
        if _given(self.name) and len(self.weights or ()) != 1:
            raise UserError("--name names one network of your own: give exactly one --weights")
        if _given(self.split) and self.dataset is None:
            raise UserError("--split picks from a data set: add --dataset")

    def networks(self) -> Iterable[Network] | None:
        """None if no option names any. Files of weights are read only once the other options have passed."""
        from sampling.network import Network
        from truth.formats.weights import read_weights

        if self.weights:
            return (read_weights(path, self.layout, self.name) for path in self.weights)
        if self.dataset is not None:
            return self._dataset_networks(Path(self.dataset).expanduser())
        if not _given(self.seeds, self.seeds_file, self.count):
            return None
        width = parse_count("1024" if self.width is None else self.width, "--width")
        depth = parse_count("16" if self.depth is None else self.depth, "--depth")
        if len(seeds := self._seeds()) > MAX_NETWORKS:
            raise UserError(f"{len(seeds):,} networks are past the limit: use at most {MAX_NETWORKS:,}")
        return [Network.from_seed(seed, width, depth) for seed in seeds]

    def _seeds(self) -> list[int] | range:
        from truth.formats.seeds import parse_seed, read_seeds

        if self.seeds_file is not None:
            return read_seeds(self.seeds_file)
        if self.count is not None:
            return range(min(parse_count(self.count, "--networks"), 2**62))
        seeds: list[int] = []
        for part in (self.seeds or "").strip("[], ").split(","):
            ends = [parse_seed(end) for end in (part.split("-") if RANGE.fullmatch(part) else [part])]
            if not 0 <= ends[-1] - ends[0] < MAX_NETWORKS:
                raise UserError(
                    f"--seeds {part} must rise, and stay within the limit of {MAX_NETWORKS:,} networks"
                )
            seeds += range(ends[0], ends[-1] + 1)
        return seeds

    def _dataset_networks(self, folder: Path) -> Iterator[Network]:
        from truth.formats.whest import DataSet

        return DataSet.open(folder, self.split).networks()


def _given(*options: object) -> int:
    return sum(option is not None for option in options)
