"""WhestBench data sets: ``metadata.json`` and Parquet files with a row for each network, streamed."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sampling.errors import UserError
from sampling.network import Network
from truth.estimates.imported import Source
from truth.reference import Reference
from truth.seeds import estimator_seeds, seed_rule, stand_in_seed

SPLIT = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}\.parquet")
DEFAULT_SPLIT = "public"
LABELS = ("mlp_id", "mlp_name", "mlp_seed")
SHARD_BYTES = 2**31
BREAKDOWN = "sampling_budget_breakdown"
"""The one column of free JSON. An export notes its true sample count and errors there."""


@dataclass(frozen=True)
class DataSet:
    width: int
    depth: int
    shards: dict[str, list[Path]]
    samples: dict[str, int]
    count: int
    exported: bool
    """Whether mlptruth wrote it."""
    protocols: dict[str, dict[str, Any]] = field(repr=False)
    """Each split's `seed_protocol`, which may hold a secret."""

    @classmethod
    def open(cls, folder: Path, split: str | None = None) -> DataSet:
        """Check all that can be checked without reading weights. By default it takes every split."""
        try:
            metadata = json.loads((folder / "metadata.json").read_text("utf-8-sig"))
            splits = metadata.get("splits") or {metadata.get("split", DEFAULT_SPLIT): {}}
            facts = {name: metadata | own for name, own in splits.items() if split in (None, name)}
            width, depth = int(metadata["width"]), int(metadata["depth"])
            samples = {name: int(own["n_samples"]) for name, own in facts.items()}
            counts = {name: int(own["n_mlps"]) for name, own in facts.items()}
            protocols = {name: dict(own.get("seed_protocol") or {}) for name, own in facts.items()}
        except OSError as error:
            raise UserError(
                f"cannot read {folder}/metadata.json: {error.strerror}; give a WhestBench data set's folder"
            ) from None
        except KeyError as error:
            raise UserError(
                f"{folder}/metadata.json has no {error}: add it, or fetch the file again"
            ) from None
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(f"{folder}/metadata.json is malformed ({error}): fetch it again") from None
        if not facts:
            raise UserError(f"{folder} has no split {split!r}: use one of {', '.join(splits)}")
        if min(samples.values()) < 1:
            raise UserError(f"{folder} was baked with no samples, so it holds no truth: bake it again")
        files = sorted((folder / "data").glob("*.parquet"))
        shards = {name: [f for f in files if SHARD.sub(r"\1", f.name) == name] for name in facts}
        exported = metadata.get("backend") == "mlptruth"
        for name, paths in shards.items():
            if (rows := sum(_count_rows(path, exported) for path in paths)) != counts[name]:
                raise UserError(
                    f"{folder}/data has {rows} of the {counts[name]} networks of split {name}: "
                    "fetch the rest, or choose another with --split"
                )
        return cls(width, depth, shards, samples, sum(counts.values()), exported, protocols)

    def networks(self) -> Iterator[Network]:
        """Those that their seeds give hold no weights."""
        return (self._network(row, path) for _, path, row in self._rows())

    def sources(self) -> Iterator[Source]:
        rules = {split: seed_rule(protocol) for split, protocol in self.protocols.items()}
        for split, path, row in self._rows():
            origin = {name: row[name][0].as_py() for name in LABELS if name in row.schema.names}
            means = self._array(row["all_layer_means"], (self.depth, self.width), path).astype(np.float64)
            variance = row["avg_variance"][0].as_py()
            if not np.isfinite(np.append(means, np.float64(variance))).all():
                raise UserError(f"network {origin['mlp_id']} of {path} has NaN for its truth: bake it again")
            noted = json.loads(row[BREAKDOWN][0].as_py())["mlptruth"] if self.exported else {}
            samples = noted.pop("n_samples", self.samples[split])
            known = {"avg_variance": variance, **noted}
            network, seed = self._network(row, path), origin["mlp_seed"]
            if (
                seed is not None
                and seed >= 0
                and [given := rules[split](seed)] != estimator_seeds(network, 1)
            ):
                origin["estimator_seed"] = given
            yield Source(network, samples, {"means": means}, known, origin | {"split": split})

    def _rows(self) -> Iterator[tuple[str, Path, pa.RecordBatch]]:
        for split, paths in self.shards.items():
            for path in paths:
                with _reading(path) as file:
                    for row in file.iter_batches(batch_size=1, use_threads=False):
                        yield split, path, row

    def _network(self, row: pa.RecordBatch, path: Path) -> Network:
        """The stored weights are the authority: under seed protocol 2.0 the seed does not give them."""
        weights = self._array(row["weights"], (self.depth, self.width, self.width), path)
        stored, seed = Network.from_weights(list(weights)), row["mlp_seed"][0].as_py()
        if seed is None or not 0 <= seed < 2**63:
            return stored
        seeded = Network.from_seed(seed, self.width, self.depth)
        return seeded.unloaded() if seeded.sha256 == stored.sha256 else stored

    def _array(self, column: pa.Array, shape: tuple[int, ...], path: Path) -> np.ndarray:
        column = getattr(column, "storage", column)  # an extension type, once `datasets` has been imported
        while hasattr(column, "flatten"):
            column = column.flatten()
        if len(column) != math.prod(shape):
            raise UserError(f"{path} does not hold {self.width}x{self.depth} networks: check metadata.json")
        return column.to_numpy(zero_copy_only=False).reshape(shape)


@contextmanager
def _reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # A buffer, so that a row group of many networks is never in memory at once.
        with pq.ParquetFile(
            path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged or is not Parquet ({error}): fetch it again") from None


def _count_rows(path: Path, exported: bool) -> int:
    with _reading(path) as file:
        needed = {"mlp_id", "mlp_seed", "weights", "all_layer_means", "avg_variance", *[BREAKDOWN] * exported}
        if missing := needed - set(file.schema_arrow.names):
            raise UserError(f"{path} has no column {min(missing)}: give a WhestBench data set")
        if not (pa.types.is_integer(kind := file.schema_arrow.field("mlp_seed").type) or kind == pa.null()):
            raise UserError(f"{path} has mlp_seed as {kind}, which may have lost digits: save it as int64")
        return file.metadata.num_rows


def write_split(
    folder: Path, split: str, rows: Iterable[tuple[Any, ...]], count: int, row_bytes: int
) -> None:
    """A row is a network's weights, truth and imported labels. Each is a row group, so that it streams."""
    size = max(1, SHARD_BYTES // row_bytes)
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    (folder / "data").mkdir(parents=True, exist_ok=True)
    with ExitStack() as shard:
        for index, row in enumerate(rows):
            table = _table(index, *row)
            if index % size == 0:
                shard.close()
                path = folder / "data" / f"{split}-{index // size:05}-of-{math.ceil(count / size):05}.parquet"
                writer = shard.enter_context(
                    pq.ParquetWriter(path, table.schema, compression="none", **options)
                )
            writer.write_table(table)


def _table(index: int, weights: np.ndarray, truth: Reference, origin: dict[str, Any]) -> pa.Table:
    stated, exact, single = truth.attrs, truth.read("means"), np.finfo(np.float32)
    largest = np.abs(exact).max(axis=1)
    if ((largest > single.max) | ((largest > 0) & (largest < single.tiny))).any():
        raise UserError(f"the means of {stated['name']} do not fit WhestBench's float32: use --format zarr")
    means = exact.astype(np.float32)
    seed = origin.get("mlp_seed", stated.get("mlp_seed", stand_in_seed(stated["weights_sha256"])))
    noted = {name: stated[name] for name in ("n_samples", "calibrated")}
    noted["layer_noise"] = np.mean(truth.read("means_se") ** 2 + (means - exact) ** 2, axis=1).tolist()
    columns = {
        "mlp_id": pa.array([index], pa.int32()),
        "mlp_name": pa.array([origin.get("mlp_name") or stated.get("mlp_name") or stated["name"]]),
        "mlp_seed": pa.array([seed], pa.int64()),
        "weights": _nested(weights),
        "all_layer_means": _nested(means),
        "final_means": pa.FixedSizeListArray.from_arrays(means[-1], means.shape[1]),
        "avg_variance": pa.array([stated["avg_variance"]], pa.float64()),
        BREAKDOWN: pa.array([json.dumps({"flopscope_overhead_time_s": 0.0, "mlptruth": noted})]),
    }
    fixed_shapes = {  # what `datasets` reads as Array2D and Array3D
        name: {
            "ARROW:extension:name": f"datasets.features.features.Array{array.ndim}DExtensionType",
            "ARROW:extension:metadata": json.dumps([array.shape, "float32"]),
        }
        for name, array in (("weights", weights), ("all_layer_means", means))
    }
    fields = [
        pa.field(name, column.type, metadata=fixed_shapes.get(name)) for name, column in columns.items()
    ]
    return pa.table(columns, pa.schema(fields))


def _nested(array: np.ndarray) -> pa.Array:
    values = pa.array(array.ravel())
    for size in reversed(array.shape):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, size, dtype=np.int32), values)
    return values


def write_metadata(folder: Path, counts: dict[str, int], facts: dict[str, Any]) -> None:
    first = min(counts, key=lambda name: (name != DEFAULT_SPLIT, counts[name]))
    metadata = {
        "schema_version": "3.0",
        "format": "hf-datasets-parquet",
        "backend": "mlptruth",
        "seed_protocol": {"name": "whestbench_explicit_per_mlp_seeds", "version": "3.0"},
        "created_at_utc": (now := datetime.now(UTC).isoformat()),
        **facts,
    }
    if len(counts) == 1:
        metadata |= {"split": first, "n_mlps": counts[first]}
    else:
        splits = {name: {"n_mlps": count, "created_at_utc": now} for name, count in counts.items()}
        metadata |= {"splits": splits, "default_split": first}
    (folder / "metadata.json").write_text(json.dumps(metadata, indent=2))
