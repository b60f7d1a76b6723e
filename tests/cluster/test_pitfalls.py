"""What users of WhestBench's own tools have tripped over, where no other file's tests hold it."""

import math
import signal

import flopscope
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cluster
import truth
from analytic import PRESETS
from cluster.baking.job import Job
from cluster.runtime import stopping
from sampling import Network, Spec
from sampling.portable.baselines import BASELINES
from sampling.spec import STREAMS
from tests.harness import command, committed, fill
from truth.formats.whest import DataSet
from truth.seeds import estimator_seeds


def test_a_bake_of_a_billion_samples_at_1024x16_is_billed_to_no_flop_budget(tmp_path, monkeypatch):
    """It is stopped after its first result, which is already far more work than the budget allows."""
    absorb, aims = Job.absorb, []

    def absorb_and_stop(job, result):
        absorb(job, result)
        aims.append(job.aim)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Job, "absorb", absorb_and_stop)
    monkeypatch.setattr(stopping, "ECHO_SECONDS", math.inf)
    with flopscope.BudgetContext(flop_budget=1) as budget, pytest.raises(KeyboardInterrupt):
        cluster.bake(tmp_path, [Network.from_seed(0)], samples=1e9, stats="means", device="cpu", workers=1)
    assert budget.flops_used == 0
    assert aims[0] >= 10**9 > committed(tmp_path) > 0


def test_a_reference_shares_no_draws_with_whestbenchs_streams_or_an_estimators():
    network = Network.from_seed(7, 4, 2)
    ours = [Spec(design="iid").stream(network.sha256, purpose, i) for purpose in STREAMS for i in range(3)]
    seeds = [7, *np.random.SeedSequence(7).spawn(3), *estimator_seeds(network, 3)]
    draws = [rng.integers(2**63, size=1000) for rng in (*ours, *map(np.random.default_rng, seeds))]
    assert len(np.unique(draws)) == np.size(draws)


def test_weights_leave_as_float32_and_come_back_so_even_from_a_float64_column(tmp_path):
    fill(tmp_path / "store", network := Network.from_seed(3, 8, 2))
    truth.export(truth.open(tmp_path / "store"), tmp_path / "set", "whest")
    (path,) = (tmp_path / "set").glob("data/*")
    weights = np.array(network.weights) / 3  # which no seed gives
    assert pq.read_metadata(path).schema.column(3).physical_type == "FLOAT"
    table = pq.read_table(path).set_column(3, "weights", pa.array([weights.tolist()]))
    pq.write_table(table, path)
    assert pq.read_metadata(path).schema.column(3).physical_type == "DOUBLE"
    (back,) = DataSet.open(tmp_path / "set").networks()
    np.testing.assert_array_equal(np.array(back.weights), weights, strict=True)


def test_an_output_that_exists_is_noticed_before_any_truth_is_read(tmp_path, capsys, monkeypatch):
    fill(tmp_path / "store", Network.from_seed(3, 8, 2))
    (out := tmp_path / "mine.txt").write_text("mine")
    monkeypatch.setattr(truth.References, "snapshots", lambda *_: pytest.fail("truth was read"))
    for arguments in (["export", out, "--format", "npz"], ["score", "iid", "--report", out], ["train", out]):
        assert "mine.txt" in command(capsys, arguments[0], tmp_path / "store", *arguments[1:]).refusal
    assert out.read_text() == "mine"


def test_a_submissions_sibling_modules_travel_to_a_cluster(tmp_path, workers):
    facts = {"mlp_seed": 0, "width": 8, "depth": 2, "n_samples": 1, "means_se": 0}
    np.savez(tmp_path / "truth.npz", means=np.full((2, 8), 3), **facts)
    (folder := tmp_path / "entry").mkdir()
    (folder / "helper.py").write_text("VALUE = 3")
    (folder / "estimator.py").write_text(
        "import flopscope.numpy as fnp, helper, whestbench\n"
        f"assert not helper.__file__.startswith({str(folder)!r})\n"
        "class Estimator(whestbench.BaseEstimator):\n"
        "    def predict(self, mlp, budget): return fnp.ones((2, 8)) * helper.VALUE\n"
    )
    (method,) = cluster.score(tmp_path / "truth.npz", [folder], client=workers).methods.values()
    assert (method.failures, method.final_mse.value) == (0, 0)


def test_every_method_takes_a_network_deeper_than_16_layers(tmp_path):
    fill(tmp_path, Network.from_seed(0, 96, 18), 1, design="iid", stats="means")
    scores = cluster.score(tmp_path, [*BASELINES, *PRESETS], flops=10**9, workers=1)
    zeros = np.mean(scores.targets[0].means[-1] ** 2)
    for name, method in scores.methods.items():
        assert method.networks[0].failures == (), name
        assert method.final_mse.value < 0.01 * zeros, name
