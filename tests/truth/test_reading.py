"""What is read from a store, and how much of it."""

import json
import threading
from itertools import count, islice

import numpy as np
import pytest
import xarray

import truth
from sampling import Network
from tests.harness import fill
from truth.formats import plain_zarr
from truth.store.tree import in_threads

NETWORKS = [Network.from_seed(seed, 8, 3) for seed in range(5)]


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading")
    for network in NETWORKS:
        fill(path, network, precision="float32")
    return truth.open(path)


@pytest.mark.parametrize(
    "layers", [0, -1, slice(1, None), slice(None, None, 2), slice(None, None, -1), [2, 0]]
)
def test_any_choice_of_layers_is_that_part_of_the_whole(references, layers):
    dataset = references["8x3-0"]
    np.testing.assert_array_equal(dataset.pre_cumulants[1:, layers], dataset.pre_cumulants.values[1:, layers])


def test_writing_to_a_dataset_changes_only_that_dataset(references):
    dataset = references["8x3-0"]
    dataset.means[0] = -1
    assert (dataset.means[0] == -1).all()
    assert (references["8x3-0"].means >= 0).all()


def test_networks_that_share_the_chunks_of_an_export_keep_their_own_rows(references, tmp_path, monkeypatch):
    monkeypatch.setattr(plain_zarr, "CHUNK_BYTES", 2 * 8 * 3 * 8)
    truth.export(references, tmp_path / "out", "zarr", variables=["means"])
    means = xarray.open_zarr(tmp_path / "out").means
    assert means.encoding["chunks"] == (2, 3, 8)
    np.testing.assert_array_equal(means, [dataset.means for dataset in references.values()])


def test_threads_work_at_once_and_in_order_but_not_far_ahead():
    together, drawn = threading.Barrier(2), count()

    def meet(item):
        if item < 2:
            together.wait(timeout=120)
        return item

    assert list(islice(in_threads(2, meet, drawn), 3)) == [0, 1, 2]
    assert next(drawn) < 10


def test_a_reference_and_its_parts_can_be_saved_as_netcdf(tmp_path):
    fill(tmp_path / "store", network := Network.from_seed(2**62 + 1, 8, 3), stats="pairs", pair_layers=(1,))
    oracle = truth.open(tmp_path / "store")[network.name]
    oracle.sel(layer=2).to_netcdf(tmp_path / "layer.nc")
    oracle.means.to_netcdf(tmp_path / "means.nc")
    oracle.to_netcdf(tmp_path / "whole.nc")
    back = xarray.load_dataset(tmp_path / "whole.nc")
    assert back.equals(oracle)
    assert (json.loads(back.spec)["design"], int(back.mlp_seed)) == (oracle.spec["design"], oracle.mlp_seed)
    assert isinstance(oracle.attrs["spec"], dict)
