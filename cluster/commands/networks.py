"""The options that say which networks a command is about."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cluster.counts import THOUSANDS, parse_count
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
    list[str] | None,
    Option(metavar="FILE...", help="Your own networks: .onnx, .npz, .npy or .safetensors, or a folder."),
]
Layout = Annotated[
    str | None, Option(metavar="in-out|out-in", help="Of --weights: x @ W, or W @ x as in PyTorch.")
]
Activation = Annotated[
    str | None,
    Option(metavar="NAME,...", help="Such as gelu or tanh: one, or one for each layer.  [default: relu]"),
]
Output = Annotated[str | None, Option(metavar="NAME", help="The last layer's activation, such as linear.")]
InputMean = Annotated[str | None, Option(metavar="X|FILE", help="The Gaussian input's mean.  [default: 0]")]
InputCov = Annotated[
    str | None, Option(metavar="X|FILE", help="Its variance, variances or covariance.  [default: 1]")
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
    activation: str | None = None
    output: str | None = None
    input_mean: str | None = None
    input_cov: str | None = None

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
        if _given(self.activation, self.output) and not (seeded or self.weights):
            raise UserError(
                "stored networks and a data set's keep their activations: "
                "use --activation and --output with --seeds, --seeds-file, --networks or --weights"
            )
        if _given(self.input_mean, self.input_cov) and not (seeded or _given(self.weights, self.dataset)):
            raise UserError("--input-mean and --input-cov make new networks: add --seeds or --weights")

    def networks(self) -> Iterable[Network] | None:
        """None if no option names any. Files of weights are read only once the other options have passed."""
        from truth.formats.moments import read_moment

        networks, typed = self._standard(), {"mean": self.input_mean, "cov": self.input_cov}
        moments = {which: read_moment(text, which) for which, text in typed.items() if text is not None}
        return (it.unloaded().with_input(**moments) for it in networks or ()) if moments else networks

    def _standard(self) -> Iterable[Network] | None:
        from sampling.network import MAX_DEPTH, Network, per_layer
        from truth.formats.weights import named_files, read_weights

        if self.weights:
            files = named_files(self.weights)
            if _given(self.name) and len(files) > 1:
                raise UserError(f"--name names one network, and --weights gives {len(files)}: leave it out")
            return (
                read_weights(path, self.layout, self.name or name, self.activation, self.output)
                for path, name in files.items()
            )
        if self.dataset is not None:
            return self._dataset_networks(Path(self.dataset).expanduser())
        if not _given(self.seeds, self.seeds_file, self.count):
            return None
        widths = _widths("1024" if self.width is None else self.width)
        depth = parse_count("16" if self.depth is None else self.depth, "--depth")
        if (count := len(seeds := self._seeds()) * len(widths)) > MAX_NETWORKS:
            raise UserError(f"{count:,} networks are past the limit: use at most {MAX_NETWORKS:,}")
        typed = "relu" if self.activation is None else self.activation
        named = per_layer(typed, min(depth, MAX_DEPTH), self.output)
        return [Network.from_seed(seed, width, depth, named) for width in widths for seed in seeds]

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


def spread_weights(arguments: Sequence[str]) -> list[str]:
    """``--weights a b``, as a shell expands a pattern, becomes ``--weights a --weights b``.

    What is not a file may be the store, and ends the list.
    """
    spread: list[str] = []
    for word in arguments:
        listing = spread[-2:-1] == ["--weights"] or "".join(spread[-1:]).startswith("--weights=")
        spread += ["--weights", word] if listing and Path(word).is_file() else [word]
    return spread


def _widths(text: str) -> list[int]:
    """``1,024`` is one width, and ``64,128`` is two."""
    from sampling.network import MAX_WIDTH

    one = THOUSANDS.fullmatch(text.strip()) and parse_count(text, "--width") <= MAX_WIDTH
    return list(dict.fromkeys(parse_count(part, "--width") for part in ([text] if one else text.split(","))))


def _given(*options: object) -> int:
    return sum(option is not None for option in options)
