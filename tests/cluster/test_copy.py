"""`copy` and `remove`."""

import io
import shutil
import threading
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import cluster
import truth
from cluster.stores import importing
from sampling import Network, Spec
from tests.harness import ROOT, assert_same_bits, command, contents, fill, problems_of, uneven_network
from truth.formats.npz import read_npz
from truth.store import history
from truth.store.nodes import encode_node
from truth.store.snapshot import Snapshot
from truth.store.storage import LocalStorage
from truth.store.tree import Store

SEEDED, OWN = Network.from_seed(1, 16, 3), uneven_network("own")
MEANS = Spec(stats="means")
RELEASED = ROOT / "tests/released/stores/format-1"


def tree_of(folder):
    return {str(it.relative_to(folder)): it.is_file() and it.read_bytes() for it in folder.rglob("*")}


def changes_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def baked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baked")
    cluster.bake(folder, [SEEDED, OWN], samples=1, stats="means", workers=1)
    return folder


@pytest.fixture
def source(baked, tmp_path):
    return shutil.copytree(baked, tmp_path / "source")


@pytest.fixture
def target(tmp_path):
    return tmp_path / "deep" / "target"


def test_a_copy_has_the_same_files_and_extends_to_the_bits_of_one_bake(source, target, tmp_path, capsys):
    assert command(capsys, "copy", source, target, "--json").json["copied"] == 2
    assert tree_of(target) == tree_of(source)
    cluster.bake(target, samples=5e5, workers=1)
    cluster.bake(tmp_path / "whole", [SEEDED, OWN], samples=5e5, stats="means", workers=1)
    assert_same_bits(target, tmp_path / "whole")

    assert not any(item.new for item in cluster.copy(source, target))  # a prefix of what is there
    assert all(item.new for item in cluster.copy(target, source))
    assert_same_bits(source, tmp_path / "whole")
    assert [row["goal"]["samples"] for row in command(capsys, "info", source, "--json").json["networks"]] == [
        5e5
    ] * 2


def test_merged_replicates_are_pooled_and_merging_again_changes_nothing(source, target, capsys):
    cluster.bake(target, [SEEDED], samples=1, stats="means", replicate=1, workers=1)
    alone = [truth.open(it)[SEEDED.name].noise_floor for it in (source, target)]
    cluster.copy(source, target)
    assert truth.open(target)[SEEDED.name].noise_floor == pytest.approx(sum(alone) / 4, rel=1e-3)
    assert "pooled" in command(capsys, "info", target).out
    before = changes_of(target)
    assert "2 had nothing new" in command(capsys, "copy", source, target).out
    assert not any(item.new for item in cluster.copy(target, target))
    assert changes_of(target) == before


def test_samples_that_both_sites_baked_are_reported_and_those_of_a_mirror_are_not(source, target, capsys):
    samples = truth.open(source)[SEEDED.name].n_samples
    fill(target, SEEDED, 4e5, stats="means")
    assert [(it.new, it.overlap) for it in cluster.copy(source, target)] == [(False, samples), (True, 0)]
    assert "--replicate" in command(capsys, "copy", target, source).out
    fill(target, SEEDED, 6e5, stats="means")
    assert [(it.new, it.overlap) for it in cluster.copy(target, source)] == [(True, 0), (False, 0)]


def test_a_released_store_is_source_and_target(source, target, tmp_path):
    cluster.copy(RELEASED, target)
    assert tree_of(target) == tree_of(RELEASED)
    cluster.copy(source, target, only="16x3-*")
    assert not problems_of(target)
    assert tree_of(RELEASED).items() < tree_of(target).items()
    cluster.remove(target, SEEDED.name)
    assert tree_of(target) == tree_of(RELEASED)


@pytest.mark.parametrize(
    "other",
    [
        Network.from_weights(OWN.weights, name="own"),
        Network.from_weights(OWN.weights, OWN.biases, "own", "tanh"),
    ],
)
def test_two_networks_under_one_name_are_refused_before_anything_is_written(source, target, other, capsys):
    fill(target, other, stats="means", replicate=1)
    before = tree_of(target)
    assert "different networks named own" in command(capsys, "copy", source, target).refusal
    assert tree_of(target) == before
    assert command(capsys, "copy", source, target, "--only", "16x*", "--json").json["copied"] == 1


def test_a_seed_that_gave_other_weights_elsewhere_is_refused(source, target, capsys):
    made = contents(SEEDED, MEANS, 5e5)
    other = replace(made, attributes=made.attributes | {"weights_sha256": "0" * 64})
    fill(target, SEEDED, stats="means").commit(SEEDED.name, MEANS.key, other)
    assert SEEDED.name in command(capsys, "copy", source, target).refusal


def test_mistakes_are_refused_and_write_nothing(source, target, capsys):
    assert "'nothing*'" in command(capsys, "copy", source, target, "--only", "nothing*").refusal
    assert SEEDED.name in command(capsys, "copy", source, target, "--only", "1").refusal
    assert "of its own" in command(capsys, "copy", source, target, "--only", "own,16x3-1").refusal
    assert MEANS.key in command(capsys, "copy", source, target, "--spec", "r0").refusal
    assert "check the path" in command(capsys, "bake", target).refusal
    assert "no store" in command(capsys, "copy", target, source).refusal
    assert "other files" in command(capsys, "copy", source, source.parent).refusal
    assert not target.parent.exists()


def test_damage_is_left_in_the_source_and_repaired_in_the_target(source, target, baked, capsys):
    (file,) = source.glob("16x3-1/*/*/means/c.0.0")
    file.write_bytes(file.read_bytes()[:-1])
    assert str(file) in command(capsys, "copy", source, target).refusal
    assert list(truth.open(target)) == ["own"] and not problems_of(target)
    with pytest.warns(UserWarning, match="discarding"):
        cluster.copy(baked, source)
    assert tree_of(source) == tree_of(baked)


def test_a_source_that_goes_away_is_named_and_the_same_command_goes_on(source, target, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "files", Mock(side_effect=OSError("the source is away")))
        outcome = command(capsys, "copy", source, target)
    assert outcome.status == 1 and "is away" in outcome.err and "the same command" in outcome.err
    cluster.copy(source, target)
    assert tree_of(target) == tree_of(source)


def test_a_marker_cannot_name_a_file_outside_its_snapshot(source, target):
    (snapshot,) = truth.open(source).snapshots(SEEDED.name)
    shutil.copytree(source / snapshot.path / "means", source.parent / "outside")
    snapshot.arrays["../../../../outside"] = snapshot.arrays["means"]
    (source / snapshot.path / "zarr.json").write_bytes(encode_node(snapshot.attributes))
    with pytest.raises(truth.DamagedError):
        cluster.copy(source, target)
    assert list(target.parent.iterdir()) == [target]


def test_a_snapshot_that_is_pruned_under_a_copy_gives_way_to_the_newest(source, target, monkeypatch):
    monkeypatch.setattr(history, "GRACE_SECONDS", -1)
    files = Snapshot.files

    def overtaken(snapshot):
        monkeypatch.setattr(Snapshot, "files", files)
        fill(source, SEEDED, 4e5, 6e5, stats="means")
        return files(snapshot)

    monkeypatch.setattr(Snapshot, "files", overtaken)
    cluster.copy(source, target, only=SEEDED.name)
    assert truth.open(target)[SEEDED.name].equals(truth.open(source)[SEEDED.name])


def test_a_copy_that_a_bake_takes_for_litter_is_made_again(source, target, monkeypatch):
    monkeypatch.setattr(history, "LITTER_SECONDS", -1)
    put = LocalStorage.put

    def pruned_once(storage, files, atomic=True):
        put(storage, files, atomic)
        if any(path.endswith("means/c.0.0") for path in files):
            monkeypatch.setattr(LocalStorage, "put", put)
            Store(storage).history(SEEDED.name, MEANS.key).prune()

    monkeypatch.setattr(LocalStorage, "put", pruned_once)
    with pytest.warns(UserWarning, match="discarding"):
        cluster.copy(source, target)
    assert tree_of(target) == tree_of(source)


def test_a_running_bake_is_seen_copied_and_not_removed(lab, undisturbed, tmp_path, target, capsys):
    def states(store):
        return [row["state"] for row in command(capsys, "info", store, "--json").json["networks"]]

    bake = lab.gated_bake(store := tmp_path / "store", *undisturbed.options, "--workers", 2).held()
    url = lab.server(store).url
    assert states(store) == states(url) == ["running"]
    bake.until(lambda: "samples/s" in command(capsys, "info", url).out)
    assert "being baked" in command(capsys, "remove", store, "--only", "*", "--yes").refusal
    cluster.copy(url, target)
    bake.kill()
    assert states(store) == states(url) == states(target) == ["stopped"]
    for folder in (store, target):
        assert command(capsys, "bake", folder, "--workers", 1, "--json").json["new_samples"] > 0
        assert_same_bits(folder, undisturbed.store)
        assert states(folder) == ["finished"] and not list(folder.glob(".bake*"))


@pytest.mark.parametrize("job", ["copy", "remove"])
def test_a_kill_at_any_step_leaves_a_sound_store_and_the_same_command_ends_it(
    job, source, tmp_path, lab, monkeypatch
):
    monkeypatch.setattr("os.fsync", lambda _: None)
    base = shutil.copytree(source, tmp_path / "base")
    if job == "copy":  # a new network with its weights, and a longer bake of one that is there
        cluster.remove(base, "own")
        fill(source, SEEDED, 4e5, stats="means")
    else:
        fill(base, OWN, 4e5, stats="means")
    words = [source, "STORE"] if job == "copy" else ["STORE", "--only", "own", "--yes"]
    outcome = lab.python(
        ROOT / "tests/cluster/killed_command.py", base, tmp_path / "left", job, *words
    ).outcome()
    assert outcome.status == 0, outcome.err
    *killed, whole = sorted((tmp_path / "left").iterdir(), key=lambda path: int(path.name))
    assert len(killed) > 60

    def held(store):
        return {(name, it.path) for name in ("own", SEEDED.name) for it in truth.open(store).snapshots(name)}

    allowed = held(base) | held(whole)
    for store in killed:
        assert not problems_of(store) and held(store) <= allowed
        cluster.copy(source, store) if job == "copy" else cluster.remove(store, "own")
        assert {path: it for path, it in tree_of(store).items() if ".partial" not in path} == tree_of(whole)


def test_remove_lists_and_deletes_only_when_told(source, capsys, monkeypatch):
    before = tree_of(source)
    listing = command(capsys, "remove", source, "--only", "own").out
    assert MEANS.key in listing and "weights" in listing and "Nothing was removed" in listing
    assert not command(capsys, "remove", source, "--only", "own", "--json").json["removed"]
    for words in (
        ["--yes"],
        ["--only", "own", "--only", "typo", "--yes"],
        ["--only", "*", "--spec", "..", "--yes"],
    ):
        assert command(capsys, "remove", source, *words).refusal
    assert [item.name for item in cluster.remove(source, "*", dry_run=True)] == [SEEDED.name, "own"]
    for answer in ("", "n\n", "y\n"):
        assert tree_of(source) == before
        monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(answer))
        command(capsys, "remove", source, "--only", "own")
    assert tree_of(source) == {path: it for path, it in before.items() if not path.startswith("own")}


def test_removing_a_reference_keeps_the_others_and_stored_weights(source):
    fill(source, SEEDED, stats="means", replicate=1)
    cluster.remove(source, "*", spec=MEANS.key)
    assert [it.pooled for it in truth.open(source).values()] == [["kerdock-mixed-means-r1"]]
    assert truth.open(source).network("own").sha256 == OWN.sha256 and not problems_of(source)


def test_remove_leaves_what_is_not_the_stores_own(source, baked, capsys):
    shutil.copytree(baked, source / "nested")
    (source / "notes").mkdir()
    for path in ("notes/a.txt", "b.txt", "own/c.txt"):
        (source / path).write_text("mine")
    (source / "link").symlink_to(source / "nested" / "own")
    assert "link" in command(capsys, "remove", source, "--only", "*", "--yes").refusal
    (source / "link").unlink()
    cluster.remove(source, "*")
    assert tree_of(source / "nested") == tree_of(baked)
    assert len(list(source.rglob("*.txt"))) == 3 and not list(truth.open(source))


def test_a_reader_beside_a_removal_gets_the_right_values_or_is_told(source, baked):
    expected = {name: it.load() for name, it in truth.open(baked).items()}
    references, opened = truth.open(source), truth.open(source)["own"]
    removal = threading.Thread(target=cluster.remove, args=(source, "*"))
    removal.start()
    while removal.is_alive():
        for name, values in expected.items():
            try:
                assert references[name].equals(values)
            except (KeyError, truth.SnapshotGoneError):
                continue
    with pytest.raises(truth.SnapshotGoneError, match="removed"):
        opened.load()


def test_import_points_to_copy_and_takes_a_zarr_export(source, target, tmp_path, capsys):
    assert f"mlptruth copy {source} {target}" in command(capsys, "import", source, target).refusal
    fill(source, Network.from_seed(2, 8, 2), stats="pairs")
    fill(source, Network.from_seed(3, 4, 3), stats="pairs")
    truth.export(truth.open(source), export := tmp_path / "export", "zarr", with_weights=True)
    assert "mlptruth import" in command(capsys, "copy", export, target).refusal
    assert [item.new for item in cluster.import_truth(export, target, workers=1)] == [True] * 4
    assert_same_bits(source, target)
    assert not problems_of(target)
    shutil.rmtree(export / "weights")
    assert "weights of own" in command(capsys, "import", export, tmp_path / "other").refusal


def test_an_import_that_fails_keeps_what_came_before_across_its_batches(tmp_path, target, monkeypatch):
    stated = {"means_se": 1e-3, "avg_variance": 0.1, "weights_sha256": "0" * 64, "n_samples": 100}
    means = np.random.default_rng(0).random((5, 2, 4))
    np.savez(file := tmp_path / "in.npz", mlp_seed=range(5), width=4, depth=2, means=means, **stated)
    monkeypatch.setattr(importing, "BATCH_NETWORKS", 2)
    with monkeypatch.context() as patch:
        three = map(importing.contents_of_source, read_npz(file)[:3])
        patch.setattr(importing, "contents_of_source", Mock(side_effect=[*three, KeyboardInterrupt]))
        with pytest.raises(KeyboardInterrupt):
            cluster.import_truth(file, target, workers=1)
    assert [it.new for it in cluster.import_truth(file, target, workers=1)] == [False] * 3 + [True] * 2
    np.testing.assert_array_equal([it.means for it in truth.open(target).values()], means)


def test_every_command_that_takes_a_stores_networks_has_only(source, capsys, lab):
    for name in ("bake", "info", "verify"):
        rows = command(capsys, name, source, "--only", "o*", "--json").json["networks"]
        assert [row["name"] for row in rows] == ["own"]
    assert "1 network" in command(capsys, "score", source, "iid@1e5", "--only", "16x*", "--workers", 1).out
    out = source.parent / "out.json"
    for name, *words in (
        ["score", "iid"],
        ["inject"],
        ["train", out],
        ["sweep"],
        ["fit", out],
        ["serve"],
        ["bake"],
    ):
        assert "'typo'" in command(capsys, name, source, *words, "--only", "typo").refusal
    server = lab.mlptruth("serve", source, "--port", 0, "--json", "--only", "16x*")
    served = truth.open(server.says(r'"url": "(.+)"')[1])
    assert list(served) == [SEEDED.name] and served.store.storage.get("own/zarr.json") is None
    assert "own" not in served
