"""The store's protocol, without Dask."""

import errno
import hashlib
import json
import os
import shutil
import stat
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import truth
from sampling import Network, Spec, UserError
from tests.harness import contents, files_of, fill, problems_of, uneven_network
from truth.store import history, nodes
from truth.store.storage import LocalStorage
from truth.store.summary import summarise
from truth.store.tree import Store

NETWORK, SPEC = Network.from_seed(1, 16, 3), Spec()
PLACE = (NETWORK.name, SPEC.key)


@pytest.fixture(scope="module")
def snapshot():
    return contents(NETWORK, SPEC, 1)


@pytest.fixture
def store(tmp_path):
    store = Store.for_writing(tmp_path)
    store.register(NETWORK, SPEC.key, SPEC)
    return store


def counts(store):
    return [int(path.rpartition("/")[2].partition("-")[0]) for path in store.history(*PLACE).paths()]


def test_readers_take_the_largest_count_and_not_the_latest(store, snapshot):
    for count in (9, 10, 2):
        store.commit(*PLACE, replace(snapshot, count=count))
    assert store.latest(*PLACE).attributes["count"] == 10


def test_pruning_keeps_two_and_any_that_was_current_in_the_last_ten_minutes(store, snapshot, monkeypatch):
    start = time.time()
    for count, minutes, kept in [
        (1, 0, [1]),
        (2, 30, [2, 1]),
        (3, 31, [3, 2, 1]),
        (4, 40.5, [4, 3, 2]),
        (5, 99, [5, 4]),
    ]:
        monkeypatch.setattr(time, "time", lambda minutes=minutes: start + 60 * minutes)
        store.commit(*PLACE, replace(snapshot, count=count))
        assert counts(store) == kept


def test_a_reader_whose_snapshot_has_gone_is_told_to_reopen(tmp_path, store, snapshot, monkeypatch):
    monkeypatch.setattr(history, "GRACE_SECONDS", -1)
    store.commit(*PLACE, snapshot)
    dataset = truth.open(tmp_path)[NETWORK.name]
    for count in (2, 3):
        store.commit(*PLACE, replace(snapshot, count=count))
    with pytest.raises(truth.SnapshotGoneError, match="reopen"):
        dataset.means.load()


def test_what_a_killed_writer_left_stays_for_an_hour(store, snapshot, monkeypatch):
    litter = f"{'/'.join(PLACE)}/7-{time.time_ns():016x}00000000"
    store.storage.put({f"{litter}.open": b"", f"{litter}/means/c.0.0": b"half"})
    store.commit(*PLACE, snapshot)
    assert counts(store) == [7, 1]
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 3601)  # noqa: B008
    store.history(*PLACE).prune()
    assert counts(store) == [1]


def test_a_writer_whose_work_was_taken_for_litter_writes_it_again(tmp_path, store, snapshot, monkeypatch):
    put, stalled = LocalStorage.put, []

    def stall_once(storage, files, atomic=True):
        put(storage, files, atomic)
        if len(files) > 1 and not stalled:
            stalled.append(True)
            with monkeypatch.context() as patch:
                patch.setattr(history, "LITTER_SECONDS", -1)
                store.history(*PLACE).prune()

    monkeypatch.setattr(LocalStorage, "put", stall_once)
    store.commit(*PLACE, snapshot)
    assert counts(store) == [1]
    assert not problems_of(tmp_path)


def test_a_writer_that_is_far_behind_survives_being_pruned_as_it_commits(store, snapshot, monkeypatch):
    for count in (8, 9):
        store.commit(*PLACE, replace(snapshot, count=count))
    rename, pruned = Path.replace, []

    def rename_then_prune(partial, target):
        rename(partial, target)
        if target.name == "zarr.json" and target.parent.name.startswith("1-") and not pruned:
            store.history(*PLACE).prune()
            pruned.append(not target.parent.exists())

    monkeypatch.setattr(history, "GRACE_SECONDS", -1)
    monkeypatch.setattr(Path, "replace", rename_then_prune)
    store.commit(*PLACE, snapshot)
    assert (pruned, counts(store)) == ([True], [9, 8])


def test_a_failure_to_read_is_not_taken_for_damage(tmp_path, store, snapshot, monkeypatch):
    store.commit(*PLACE, snapshot)
    before, get = files_of(tmp_path), LocalStorage.get

    def flaky(storage, path):
        if path.endswith("c.0.0"):
            raise OSError("the network file system is away")
        return get(storage, path)

    monkeypatch.setattr(LocalStorage, "get", flaky)
    with pytest.raises(OSError, match="away"):
        store.history(*PLACE).repair()
    assert files_of(tmp_path) == before


def test_a_file_system_that_cannot_sync_folders_takes_a_store(tmp_path, monkeypatch):
    def fsync(descriptor):
        if refuses(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", fsync)
    refuses = stat.S_ISDIR
    fill(tmp_path, NETWORK)
    assert list(truth.open(tmp_path)) == [NETWORK.name]
    refuses = stat.S_ISREG
    with pytest.raises(OSError, match="cannot write"):
        LocalStorage(tmp_path).put({"file": b""})


def test_every_flipped_bit_of_a_marker_is_caught():
    marker = nodes.encode_node({"noise_floor": 1.2345678901234567e-10})
    for bit in range(8 * len(marker)):
        flipped = (int.from_bytes(marker) ^ 1 << bit).to_bytes(len(marker))
        storage = SimpleNamespace(location="store", get={"zarr.json": flipped}.get)
        with pytest.raises(truth.DamagedError):
            nodes.read_node(storage, "")


def test_a_damaged_marker_gives_a_warning_and_the_snapshot_before(tmp_path, store, snapshot):
    store.commit(*PLACE, snapshot)
    (tmp_path / store.commit(*PLACE, replace(snapshot, count=2)).path / "zarr.json").unlink()
    with pytest.warns(UserWarning, match="zarr.json is missing"):
        assert store.latest(*PLACE).attributes["count"] == 1


def test_a_snapshot_is_plain_zarr_with_the_documented_digests(tmp_path, store, snapshot):
    folder = tmp_path / store.commit(*PLACE, snapshot).path
    means = zarr.open_group(folder, mode="r")["means"][:]
    described = json.loads((folder / "zarr.json").read_text())["attributes"]["mlptruth"]["arrays"]["means"]
    np.testing.assert_array_equal(means, truth.open(tmp_path)[NETWORK.name].means)
    assert described["digests"] == [hashlib.sha256(layer.tobytes()).hexdigest()[:16] for layer in means]
    assert (
        described["files"]["c.0.0"] == hashlib.sha256((folder / "means/c.0.0").read_bytes()).hexdigest()[:16]
    )


def test_stray_files_are_not_networks(tmp_path, store, snapshot):
    store.commit(*PLACE, snapshot)
    for stray in ("notes.txt", ".DS_Store", "plots/a.png", f"{NETWORK.name}/Thumbs.db"):
        store.storage.put({stray: b"x"})
    assert list(truth.open(tmp_path)) == [row["name"] for row in summarise(store)] == [NETWORK.name]
    assert not problems_of(tmp_path)


def test_other_folders_newer_formats_and_taken_names_are_refused(tmp_path):
    zarr.create_group(tmp_path / "foreign")
    with pytest.raises(UserError, match="not an mlptruth store"):
        Store.for_writing(tmp_path / "foreign")
    LocalStorage(tmp_path / "newer").put({"zarr.json": nodes.encode_node({"format": nodes.FORMAT + 1})})
    with pytest.raises(UserError, match="upgrade"):
        truth.open(tmp_path / "newer")
    store = fill(tmp_path / "own", uneven_network("mine"))
    for name, cause in [("mine", "other weights"), ("../mine", "letters"), ("4x1-7", "seeded")]:
        with pytest.raises(UserError, match=cause):
            store.check_name(Network.from_weights([np.eye(4)], name=name))


def test_each_variable_of_a_replicate_comes_from_its_most_precise_spec_unless_one_is_picked(tmp_path):
    fill(tmp_path, NETWORK, 1)
    fill(tmp_path, NETWORK, 600_000, stats="means")
    references = truth.open(tmp_path, replicate=0)
    best, rough = references[NETWORK.name], references.pick(stats="cumulants")[NETWORK.name]
    assert best.means.n_samples > best.p_active.n_samples == rough.means.n_samples
    np.testing.assert_array_equal(best.means, references.pick(stats="means")[NETWORK.name].means)
    np.testing.assert_array_equal(best.pre_cumulants[:, 2], rough.pre_cumulants.values[:, 2])


def test_verify_finds_the_truth_of_other_weights_and_a_biased_first_layer(tmp_path, store, snapshot):
    store.commit(*PLACE, snapshot)
    assert 0.1 < truth.verify(tmp_path)[0].layer0_z < 2
    shutil.copytree(tmp_path / NETWORK.name, tmp_path / "16x3-2")
    means, errors = snapshot.arrays["layer0_sampled"]
    biased = snapshot.arrays | {"layer0_sampled": np.array([means + 6 * errors + 1e-4, errors])}
    store.commit(*PLACE, replace(snapshot, count=2, arrays=biased))
    first, second = truth.verify(tmp_path)
    assert "off its closed form" in first.problems[0]
    assert "other weights" in second.problems[0]


@pytest.mark.parametrize("opener", [Store.open, Store.for_writing])
def test_neither_the_folder_above_a_store_nor_one_inside_it_is_a_store(tmp_path, opener):
    fill(tmp_path / "run.zarr", Network.from_seed(1, 4, 2))
    with pytest.raises(UserError, match="not an mlptruth store"):
        opener(tmp_path)
    with pytest.raises(UserError, match="a part of a store"):
        opener(tmp_path / "run.zarr/4x2-1")


def test_a_store_inside_another_is_not_one_of_its_networks(tmp_path):
    outer = fill(tmp_path, Network.from_seed(1, 4, 2))
    fill(tmp_path / "more", Network.from_seed(2, 4, 2))
    assert [row["name"] for row in summarise(outer)] == list(truth.open(tmp_path)) == ["4x2-1"]
    assert not problems_of(tmp_path)


def test_a_misspelt_pick_is_refused_and_one_pattern_may_stand_alone(tmp_path):
    fill(tmp_path / "run.zarr", Network.from_seed(1, 4, 2))
    fill(tmp_path / "run.zarr", Network.from_seed(2, 4, 2))
    with pytest.raises(UserError, match="kerdok"):
        truth.open(tmp_path / "run.zarr", design="kerdok")
    truth.export(
        truth.open(tmp_path / "run.zarr"), tmp_path / "out.npz", "npz", only="4x2-1*", variables="means"
    )
    assert np.load(tmp_path / "out.npz")["mlp_seed"].tolist() == [1]
