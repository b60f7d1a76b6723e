"""The store's arrays, held against zarr's own reading and writing."""

import json

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import ROOT
from truth import DamagedError
from truth.store import shards
from truth.store.snapshot import Contents, Snapshot
from truth.store.storage import LocalStorage
from truth.variables import chunk_axis

DIMENSIONS = {"means": 2, "pre_cumulants": 3, "cov": 3, "closed_pair_moments": 4, "bias0": 2}


def written(folder, name, array):
    return Snapshot.write_all(LocalStorage(folder), {"own": Contents(1, {name: array}, {})})[0]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from(list(DIMENSIONS)), st.sampled_from(["f4", "f8", ">f8"]), st.integers(0, 2**32))
def test_zarr_reads_what_is_written_and_so_does_any_run_of_chunks(tmp_path_factory, name, dtype, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("shard")
    array = np.asfortranarray(rng.standard_normal(rng.integers(1, 8, DIMENSIONS[name])).astype(dtype))
    array[array > 1] = np.nan
    snapshot, axis = written(folder, name, array), chunk_axis(name)
    np.testing.assert_array_equal(zarr.open_array(folder / "own" / name, mode="r")[...], array)
    start, last = sorted(rng.integers(array.shape[axis], size=2))
    for chunks in (slice(None), slice(start, last + 1)):
        found = snapshot.read(name, chunks)
        np.testing.assert_array_equal(found, array[(slice(None),) * axis + (chunks,)])
        assert found.itemsize == array.itemsize and found.flags.writeable


def test_the_files_are_those_that_zarr_wrote_for_the_release():
    files = list((ROOT / "tests/released/stores/format-1").glob("*/*/*/*/c.*"))
    assert len(files) > 30
    for file in files:
        name, array = file.parent.name, zarr.open_array(file.parent, mode="r")[...]
        ours = shards.encode(name, array, shards.chunks_of(name, array))
        assert ours[file.name] == file.read_bytes()
        assert json.loads(ours["zarr.json"]) == json.loads(file.with_name("zarr.json").read_bytes())


def test_chunks_are_found_by_the_index_in_whatever_order_they_lie():
    shard = (
        b"second.." + b"crc." + b"first..." + b"crc." + np.array([12, 12, 0, 12], "<u8").tobytes() + b"crc."
    )
    found = shards.find_chunks(lambda span: shard[span.start : span.stop or None], 2, slice(None))
    assert list(map(bytes, found)) == [b"first...", b"second.."]


def test_no_flipped_bit_or_cut_gives_a_wrong_number(tmp_path):
    snapshot = written(tmp_path, "means", array := np.arange(3.0)[:, None])
    whole = (file := tmp_path / "own/means/c.0.0").read_bytes()
    flips = [(int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)) for bit in range(8 * len(whole))]
    for damaged in [*flips, *(whole[:kept] for kept in range(len(whole)))]:
        file.write_bytes(damaged)
        with pytest.raises(DamagedError):
            snapshot.read("means")
        try:
            assert snapshot.read("means", slice(1, 2)) == array[1]
        except DamagedError:
            continue
