"""Whatever a killed writer or a failing disk leaves, readers get no wrong number and a bake mends it."""

import pickle
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray

import cluster
import truth
from sampling import Spec
from tests.harness import (
    assert_same_bits,
    command,
    committed,
    contents,
    files_of,
    problems_of,
    uneven_network,
)
from truth import DamagedError

NETWORK = uneven_network()


@pytest.fixture
def bake(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # a kill loses nothing that is not synced

    def baked(store, *sample_counts, networks=(NETWORK,)):
        for samples in sample_counts:
            cluster.bake(store, networks, samples=samples, stats="means", workers=1)
        return store

    return baked


@pytest.mark.parametrize("rounds", [0, 2], ids=["a new store", "a commit that prunes"])
def test_a_writer_killed_at_every_file_system_step_loses_nothing(tmp_path, lab, bake, rounds):
    (base := tmp_path / "base").mkdir()
    bake(base, *range(100_000, 100_000 * rounds + 1, 100_000))
    goal = 100_000 * (rounds + 1)
    clean = bake(tmp_path / "clean", goal)
    spec = Spec(stats="means")
    (new := tmp_path / "new").write_bytes(pickle.dumps((NETWORK, spec, contents(NETWORK, spec, goal))))
    outcome = lab.python(Path(__file__).with_name("killed_writer.py"), base, tmp_path / "left", new).outcome()
    assert outcome.status == 0, outcome.err
    stores = sorted((tmp_path / "left").iterdir(), key=lambda path: int(path.name))
    seen = [committed(store) for store in stores]
    assert len(stores) > 50
    assert seen == sorted(seen)
    assert set(seen) == {committed(base), committed(clean)}
    for store, samples in zip(stores, seen, strict=True):
        with warnings.catch_warnings(action="error"):
            if samples:
                assert not problems_of(store)
                assert_same_bits(store, clean if samples == committed(clean) else base)
            assert_same_bits(bake(store, goal), clean)


def flip(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.integers(len(data))] ^= 1 << rng.integers(8)
    path.write_bytes(data)


def truncate(path, rng):
    path.write_bytes(path.read_bytes()[: rng.integers(path.stat().st_size)])


def remove(path, rng):
    path.unlink()


@pytest.mark.filterwarnings("ignore:.* is (damaged|missing)")
@pytest.mark.parametrize("damage", [flip, truncate, remove])
def test_damage_to_any_file_gives_no_wrong_number_is_named_and_is_repaired(tmp_path, bake, damage):
    earlier, clean = bake(tmp_path / "earlier", 100_000), bake(tmp_path / "clean", 100_000, 200_000)
    right = {(it := truth.open(path)[NETWORK.name].load()).n_samples: it for path in (earlier, clean)}
    paths = [path.relative_to(clean) for path in files_of(clean)]
    assert len(paths) > 30
    for index, path in enumerate(paths):
        store = shutil.copytree(clean, tmp_path / str(index))
        damage(store / path, np.random.default_rng(index))
        with suppress(DamagedError):
            dataset = truth.open(store)[NETWORK.name].load()
            xarray.testing.assert_equal(dataset, right[dataset.n_samples])
            assert not path.match("2-*/means*/c.0.0")
        assert f"{store / path} is {'missing' if damage is remove else 'damaged'}" in problems_of(store)
        assert_same_bits(bake(store, 200_000), clean)
        assert not problems_of(store)


def test_damaged_markers_are_reported_and_the_stored_bake_still_goes_on(tmp_path, bake, capsys):
    store = bake(tmp_path / "store", 1)
    (spec,) = store.glob("*/kerdock-*")
    for folder in (store, spec.parent):
        (folder / "zarr.json").write_text("{")
    (spec / "zarr.json").write_bytes((spec / "zarr.json").read_bytes()[:-1])
    info, verified = command(capsys, "info", store), command(capsys, "verify", store)
    assert (info.status, verified.status) == (0, 1)
    assert f"{spec.parent}/zarr.json is damaged" in info.err
    assert verified.out.count("zarr.json is damaged") == 3
    with pytest.warns(UserWarning, match="writing it again"):
        (baked,) = cluster.bake(store, samples=1, workers=1)
    assert (baked.key, baked.new_samples) == (spec.name, 0)
    assert command(capsys, "verify", store, "--json").json["ok"]
