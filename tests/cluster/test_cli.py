"""The command line's own behaviour: what it loads, and how it says which networks to bake."""

import numpy as np
import pytest

import truth
from cluster.commands.networks import NetworkChoice
from cluster.counts import parse_count
from sampling import Network
from tests.harness import command, fill, uneven_network

LOADED = "import sys; from cluster.cli import run; run(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"


def test_help_loads_no_numerical_library_and_info_only_numpy(tmp_path, lab):
    fill(tmp_path / "store", Network.from_seed(1, 8, 2))
    help_, info = lab.python("-c", LOADED, "--help"), lab.python("-c", LOADED, "info", tmp_path / "store")
    assert "8x2-1" in info.outcome().out
    assert not {"xarray", "zarr", "dask", "scipy", "numba", "pyarrow"} & set(info.outcome().err.split())
    assert "verify" in help_.outcome().out
    assert "numpy" not in help_.outcome().err.split()


def test_verify_and_import_load_neither_dask_nor_xarray_for_a_small_job(tmp_path, lab):
    fill(tmp_path / "store", Network.from_seed(1, 8, 2))
    truth.export(truth.open(tmp_path / "store"), tmp_path / "means.npz", "npz")
    script = f"import cluster.runtime.executor, sys; cluster.runtime.executor.START_SECONDS = 1e6; {LOADED}"
    for arguments in (["verify", tmp_path / "store"], ["import", tmp_path / "means.npz", tmp_path / "new"]):
        outcome = lab.python("-c", script, *arguments).outcome()
        assert "1 network(s)" in outcome.out
        assert not {"dask", "xarray", "rich.progress", "scipy", "analytic"} & set(outcome.err.split())


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["score", "../../store", "iid@1e5", "--workers", 1], {"xarray", "pandas", "dask", "analytic"}),
        (["export", "../../store", "out.npz", "--format", "npz"], {"xarray", "pandas", "dask", "scipy"}),
        (["package", "default", "out"], {"scipy", "zarr", "flopscope", "analytic.experiments.oracles"}),
    ],
)
def test_a_command_loads_no_library_that_it_does_not_use(tmp_path, lab, arguments, unused):
    fill(tmp_path / "store", Network.from_seed(1, 8, 2), stats="means")
    outcome = lab.python("-c", LOADED, *arguments).outcome()
    assert outcome.out
    assert not unused & set(outcome.err.split())


def test_help_cuts_no_summary_and_a_wrong_option_points_to_its_commands_help(capsys):
    assert "...\n" not in command(capsys, "--help").out.partition("Commands:")[2]
    assert "mlptruth bake --help" in command(capsys, "bake", "--sample", 1).refusal


@pytest.mark.parametrize(
    ("text", "count"), [("1e5", 10**5), ("1_000_000_000", 10**9), ("1,000,000", 10**6), ("2^25", 2**25)]
)
def test_counts_are_read_as_people_type_them(text, count):
    assert parse_count(text, "--samples") == count


def test_seeds_may_be_ranges_with_both_ends():
    assert [it.seed for it in NetworkChoice("7, 100-102,3").networks()] == [7, 100, 101, 102, 3]


def test_truth_that_is_not_a_store_yet_is_pointed_to_import(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill("store", Network.from_seed(1, 8, 2))
    for name, format in (("means.npz", "npz"), ("dataset", "whest")):
        truth.export(truth.open("store"), name, format)
    for arguments in (["info", "means.npz"], ["score", "dataset", "iid"], ["inject", "official"]):
        assert f"mlptruth import {arguments[1]} " in command(capsys, *arguments).refusal


def test_seeds_files_and_weights_reach_the_store(tmp_path, capsys, workers):
    store, own = tmp_path / "store", uneven_network()
    (tmp_path / "seeds.csv").write_text("name,seed\na,10\nb,2\n")
    (w0, w1), (b0, b1) = own.weights, own.biases
    np.savez(tmp_path / "own.npz", **{"0.weight": w0.T, "0.bias": b0, "2.weight": w1.T, "2.bias": b1})
    bake = ["bake", store, "--samples", 1, "--scheduler", workers.scheduler.address]
    assert (
        command(capsys, *bake, "--seeds-file", tmp_path / "seeds.csv", "--width", 8, "--depth", 2).status == 0
    )
    named = ("--name", "mine", "--activation", "relu,relu")
    assert command(capsys, *bake, "--weights", tmp_path / "own.npz", *named).status == 0
    references = truth.open(store)
    assert list(references) == ["8x2-2", "8x2-10", "mine"]
    assert references.network("mine").sha256 == references["mine"].weights_sha256 == own.sha256
    assert references["mine"].means.isnull().sum("neuron").values.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--seeds", "1", "--weights", "a.npz"], "only one of"),
        (["--weights", "a.npz", "--width", "8"], "seeded networks"),
        (["--seeds", "1", "--layout", "in-out"], "--weights"),
        (["--seeds", "1", "--name", "x"], "--weights"),
        (["--seeds", "1", "--split", "mini"], "--dataset"),
        (["--seeds", "6.31998E+18"], "spreadsheet"),
        (["--seeds", "1,,2"], "not a seed"),
        (["--seeds", "9-3"], "must rise"),
        (["--seeds", "0-99999999999"], "limit"),
        (["--networks", "1e30"], "limit"),
        (["--seeds-file", "absent.txt"], "cannot read"),
        (["--weights", "absent.npz"], "cannot read"),
        (["--dataset", "absent"], "metadata.json"),
        (["--seeds", "1", "--workers", "2", "--scheduler", "127.0.0.1:1"], "only one of"),
        ([], "no networks to continue"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_and_never_dropped(tmp_path, capsys, options, cause):
    assert cause in command(capsys, "bake", tmp_path / "store", "--samples", 1, *options).refusal
    assert not (tmp_path / "store").exists()
