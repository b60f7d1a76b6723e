"""The one form of Zarr array that a store holds: a single uncompressed shard, with a chunk for each layer.

It is written and read here, since zarr spends milliseconds on an array and a corpus has many thousands.
A shard is its chunks and then an index of their offsets and lengths, each followed by its crc32c.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import google_crc32c
import numpy as np

from truth.store.storage import MARKER
from truth.variables import DIMENSIONS, chunk_axis

CHECKSUM_BYTES = 4
CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def shard_name(dimensions: int) -> str:
    return "c" + ".0" * dimensions


def chunks_of(name: str, array: np.ndarray) -> list[bytes]:
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return [chunk.tobytes() for chunk in little.swapaxes(0, chunk_axis(name))]


def encode(name: str, array: np.ndarray, chunks: Sequence[bytes]) -> dict[str, bytes]:
    """The files of an array that has these `chunks`. Sampled floats do not compress."""
    size = len(chunks[0]) + CHECKSUM_BYTES
    index = np.array([(place * size, size) for place in range(len(chunks))], "<u8").tobytes()
    parts = ((it, google_crc32c.value(it).to_bytes(CHECKSUM_BYTES, "little")) for it in (*chunks, index))
    return {
        MARKER: _metadata(name, array.shape, array.dtype.name),
        shard_name(array.ndim): b"".join(piece for part in parts for piece in part),
    }


def find_chunks(get: Callable[[range], bytes | memoryview], count: int, wanted: slice) -> list[memoryview]:
    """The `wanted` of a shard's `count` chunks, unchecked. `get` gives a span of its bytes."""
    index = np.frombuffer(get(range(-16 * count - CHECKSUM_BYTES, 0)), "<u8", 2 * count)
    spans = [(start, start + size) for start, size in index.reshape(count, 2)[wanted].tolist()]
    first, last = min(spans)[0], max(spans)[1]
    run = memoryview(get(range(first, last)))
    return [run[start - first : stop - first - CHECKSUM_BYTES] for start, stop in spans]


def decode(name: str, shape: Sequence[int], chunks: Sequence[memoryview]) -> np.ndarray:
    """Some `chunks` of an array of this `shape`. Their length tells float32 from float64."""
    own = [*shape[: (axis := chunk_axis(name))], *shape[axis + 1 :]]
    dtype = f"<f{len(chunks[0]) // math.prod(own)}"
    return np.stack([np.ndarray(own, dtype, chunk) for chunk in chunks], axis)


@lru_cache(256)
def _metadata(name: str, shape: tuple[int, ...], dtype: str) -> bytes:
    axis = chunk_axis(name)
    sharding = {
        "chunk_shape": (*shape[:axis], 1, *shape[axis + 1 :]),
        "codecs": CODECS,
        "index_codecs": CODECS,
        "index_location": "end",
    }
    metadata = {
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "NaN",
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {},
        **({"dimension_names": DIMENSIONS[name]} if name in DIMENSIONS else {}),
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }
    return json.dumps(metadata, indent=2).encode()
