"""Baking through the public interfaces, on real Dask workers."""

import json
import subprocess
import sys

import numpy as np
import pytest

import cluster
import truth
from cluster.cli import run
from sampling import Network
from tests.harness import assert_same_bits

RNG = np.random.default_rng(0)
WIDE = Network.from_weights(
    [RNG.standard_normal((300, 16)) / 12, RNG.standard_normal((16, 16)) / 3], name="wide"
)
"""A round of its design is nine blocks, and cheap."""
SMALL = Network.from_seed(5, 16, 3)
SHAPE = ["--seeds", "5", "--width", "16", "--depth", "3"]


@pytest.fixture
def client(workers):
    return workers


@pytest.mark.parametrize("goal", [{"samples": 3e6}, {"mse": 3e-8}], ids=["samples", "mse"])
def test_bits_do_not_depend_on_the_workers_or_on_extending(tmp_path, client, goal):
    options = {"networks": [WIDE, SMALL], "stats": "pairs"}
    cluster.bake(tmp_path / "two", client=client, **options, **goal)
    for samples in (1, 400_000):
        cluster.bake(tmp_path / "steps", client=client, **options, samples=samples)
    cluster.bake(tmp_path / "steps", workers=1 if "mse" in goal else 3, **goal)
    assert_same_bits(tmp_path / "two", tmp_path / "steps")
    assert all(dataset.noise_floor <= goal.get("mse", 1) for dataset in truth.open(tmp_path / "two").values())


def test_a_goal_is_a_total_so_only_the_rest_is_paid_for(tmp_path, client):
    first, again, more = (
        cluster.bake(tmp_path, [SMALL], samples=n, client=client)[0] for n in (3e5, 3e5, 9e5)
    )
    assert first.samples == first.new_samples >= 3e5
    assert again.new_samples == 0
    assert more.new_samples == more.samples - first.samples


def test_a_new_replicate_repeats_the_stored_spec(tmp_path, client):
    cluster.bake(tmp_path, [SMALL], samples=1, design="frames", layers=[1], client=client)
    cluster.bake(tmp_path, samples=1, replicate=1, client=client)
    first, second = (truth.open(tmp_path, replicate=number)[SMALL.name] for number in (0, 1))
    assert second.spec == first.spec | {"replicate": 1}
    assert not first.cov.equals(second.cov)


def test_one_network_is_split_over_the_workers_and_prepared_once_on_each(tmp_path, client):
    def count_preparations():
        from cluster.baking import task

        class Counted(task.Sampler):
            count = 0

            def __init__(self, network, spec, device):
                Counted.count += spec.replicate == 9  # and no task that an earlier bake left
                super().__init__(network, spec, device)

        task.Sampler = Counted

    client.run(count_preparations)
    cluster.bake(tmp_path, [WIDE], samples=1e7, replicate=9, client=client)
    assert list(client.run(lambda: sys.modules["cluster.baking.task"].Sampler.count).values()) == [1, 1]


def test_the_dataset_has_the_documented_variables_and_an_exact_layer_0(tmp_path, client):
    cluster.bake(tmp_path, [SMALL], samples=1, stats="pairs", layers=[0, 2], client=client)
    oracle, first = truth.open(tmp_path)["16x3-5"], SMALL.weights[0].astype(np.float64)
    names = ["means", "pre_cumulants", "post_cumulants", "p_active", "cov", "k21", "k31", "k22"]
    assert set(oracle.data_vars) == {*names, *(f"{name}_se" for name in names)}
    assert oracle.pre_cumulants.dims == ("order", "layer", "neuron")
    assert (oracle.mlp_seed, oracle.weights_sha256) == (5, SMALL.sha256)
    assert oracle.effective_samples > oracle.n_samples
    np.testing.assert_allclose(oracle.means[0], np.linalg.norm(first, axis=0) / np.sqrt(2 * np.pi))
    np.testing.assert_allclose(oracle.cov.sel(pair_layer=0), first.T @ first)
    np.testing.assert_allclose(np.diag(oracle.k31.sel(pair_layer=2)), oracle.pre_cumulants[3, 2], atol=1e-4)
    assert not oracle.means_se[0].any()
    assert oracle.means_se[1:].all()


def test_a_dry_run_gives_an_estimate_and_writes_nothing(tmp_path, client):
    (forecast,) = cluster.bake(tmp_path / "store", [SMALL], mse=1e-8, client=client, dry_run=True)
    assert forecast.seconds > 0
    assert not list(tmp_path.iterdir())
    (baked,) = cluster.bake(tmp_path / "store", [SMALL], mse=1e-8, client=client)
    assert 1 / 3 < forecast.samples / baked.samples < 3


def test_a_script_without_a_main_guard_bakes_and_never_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "script.py").write_text(
        "import cluster, sampling\n"
        "cluster.bake('run.zarr', [sampling.Network.from_seed(5, 16, 3)], samples=1, workers=1, "
        "device='cpu')\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=120)
    assert list(truth.open(tmp_path / "run.zarr")) == ["16x3-5"]


def test_the_command_prints_one_json_object(tmp_path, capsys):
    assert run(["bake", str(tmp_path), *SHAPE, "--samples", "2^17", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["networks"]
    assert row["n_samples"] == truth.open(tmp_path)["16x3-5"].n_samples >= 2**17


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([*SHAPE, "--samples", "0"], "positive"),
        ([*SHAPE, "--samples", "-5"], "positive"),
        ([*SHAPE, "--samples", "many"], "not a number"),
        ([*SHAPE, "--samples", "nan"], "not a number"),
        ([*SHAPE, "--samples", "1e14"], "limit"),
        ([*SHAPE, "--mse", "0"], "positive"),
        ([*SHAPE], "--samples"),
        ([*SHAPE, "--samples", "1", "--mse", "1"], "exactly one"),
        ([*SHAPE, "--samples", "1", "--design", "sobel"], "kerdock"),
        ([*SHAPE, "--samples", "1", "--stats", "means", "--layers", "1"], "--stats pairs"),
        ([*SHAPE, "--samples", "1", "--stats", "pairs", "--layers", "1-3"], "layer 3"),
        ([*SHAPE, "--samples", "1", "--workers", "0"], "--workers"),
        (["--seeds", "1", "--width", "8193", "--samples", "1"], "8,192"),
        (["--seeds", "1", "--depth", "1025", "--samples", "1"], "1,024"),
        (
            ["--seeds", "1", "--width", "8192", "--depth", "1024", "--layers", "0-1023", "--samples", "1"],
            "memory",
        ),
        (["--samples", "1"], "--seeds"),
    ],
)
def test_a_mistake_gets_one_line_and_touches_nothing(tmp_path, capsys, options, cause):
    assert run(["bake", str(tmp_path / "store"), *options]) == 2
    output = capsys.readouterr()
    assert not output.out
    assert output.err.count("\n") == 1
    assert cause in output.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "cause"), [("", "not an mlptruth store"), ("notes.txt/store", "cannot write")]
)
def test_a_target_that_cannot_be_a_store_is_refused_and_left_alone(tmp_path, capsys, target, cause):
    (tmp_path / "notes.txt").write_text("mine")
    assert run(["bake", str(tmp_path / target), *SHAPE, "--samples", "1"]) == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
