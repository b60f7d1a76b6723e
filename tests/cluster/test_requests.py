"""What a store remembers of its goals, and error goals over a pool."""

import shutil

import pytest

import cluster
import truth
from cluster.baking.loop import BakeLoop
from sampling import Network, UserError
from tests.harness import ROOT, assert_same_bits, command, files_of, fill

NETWORKS = [Network.from_seed(seed, 16, 3) for seed in range(2)]


@pytest.fixture
def ask(monkeypatch):
    """A bake that is stopped before its first block."""

    def interrupt(*_):
        raise KeyboardInterrupt

    def stopped(*arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(BakeLoop, "run", interrupt)
            cluster.bake(*arguments, workers=1, **options)

    return stopped


def states(capsys, store):
    return [row["state"] for row in command(capsys, "info", store, "--json").json["networks"]]


def test_bake_alone_finishes_every_request(tmp_path, ask, capsys):
    store, whole = tmp_path / "store", tmp_path / "whole"
    for networks, goal in ((NETWORKS, {"samples": 3e5}), (NETWORKS[:1], {"mse": 1e-7, "replicate": 1})):
        ask(store, networks, stats="means", **goal)
        cluster.bake(whole, networks, stats="means", workers=1, **goal)
    assert "Stopped: 3 reference(s)" in command(capsys, "info", store).out
    cluster.bake(store, only="*-1", workers=1)
    assert states(capsys, store) == ["stopped", "stopped", "finished"]
    assert command(capsys, "bake", store, "--workers", 1).status == 0
    assert_same_bits(store, whole)
    before = files_of(store)
    assert "Nothing to do" in command(capsys, "bake", store).out
    assert files_of(store) == before and states(capsys, store) == ["finished"] * 3


def test_a_smaller_goal_calls_off_a_larger_and_a_refused_one_is_forgotten(tmp_path, ask, capsys):
    cluster.bake(tmp_path, NETWORKS[:1], samples=1, workers=1)
    ask(tmp_path, samples=1e12)
    assert states(capsys, tmp_path) == ["stopped"]
    cluster.bake(tmp_path, samples=1, workers=1)
    assert states(capsys, tmp_path) == ["finished"]
    with pytest.raises(UserError, match="larger error"):
        cluster.bake(tmp_path, mse=1e-30, replicate=1, workers=1)
    assert not any(item.new_samples for item in cluster.bake(tmp_path, workers=1))


def test_a_store_without_requests_goes_by_its_last_commits(tmp_path, capsys):
    store = shutil.copytree(ROOT / "tests/released/stores/format-1", tmp_path / "store")
    assert set(states(capsys, store)) == {"finished"}
    assert not any(item.new_samples for item in cluster.bake(store, only=["own", "8x3-7"], workers=1))
    assert "--samples" in command(capsys, "bake", tmp_path / "new").refusal


def test_an_error_goal_counts_the_other_bakes_and_stops_at_one_point(tmp_path, workers, capsys):
    network = Network.from_seed(0, 70, 3)  # whose rounds are correlated
    fill(tmp_path / "one", network, 5e5, stats="means", replicate=1)
    first = truth.open(tmp_path / "one")[network.name]
    goal = {"mse": first.noise_floor / 2.5, "stats": "means"}
    for name in ("two", "alone"):
        shutil.copytree(tmp_path / "one", tmp_path / name)
    (pooled,) = cluster.bake(tmp_path / "one", [network], workers=1, **goal)
    cluster.bake(tmp_path / "two", [network], samples=2e5, stats="means", workers=1)
    cluster.bake(tmp_path / "two", [network], client=workers, **goal)
    assert_same_bits(tmp_path / "one", tmp_path / "two")
    assert 0.85 < truth.open(tmp_path / "one")[network.name].noise_floor / goal["mse"] <= 1
    assert states(capsys, tmp_path / "one") == ["finished"] * 2
    assert cluster.bake(tmp_path / "one", workers=1, **goal)[0].new_samples == 0

    (alone,) = cluster.bake(tmp_path / "alone", [network], replicate=0, workers=1, **goal)
    assert truth.open(tmp_path / "alone", replicate=0)[network.name].noise_floor <= goal["mse"]
    assert pooled.samples < 0.75 * alone.samples
