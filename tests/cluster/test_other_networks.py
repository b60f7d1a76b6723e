"""`score`, `inject`, `train` and `fit` on networks that are not of WhestBench's kind, and width sweeps."""

import json

import numpy as np
import pytest
import torch

import analytic
import cluster
import truth
from sampling import Network, UserError
from tests.harness import ROOT, command, fill

GELU = ["gelu", "gelu", "linear"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixed") / "truth.zarr"
    for activations in ("relu", GELU):
        for seed in (1, 2):
            fill(path, Network.from_seed(seed, 16, 3, activations), 10**5, precision="float32")
    return path


def test_a_method_is_left_out_where_it_cannot_run_and_pairs_use_the_rest(mixed):
    plain = str(ROOT / "examples/plain.py")
    scores = cluster.score(mixed, ["default", "k3-simple", plain], workers=1)
    assert [len(own.networks) for own in scores.methods.values()] == [2, 4, 2]
    assert [pair.final_mse.networks for pair in scores.comparisons] == [2, 2, 2]
    assert list(scores.as_json()["left_out"]["default"]) == ["16x3-1-gelu-linear", "16x3-2-gelu-linear"]
    assert "default is left out for 16x3-1-gelu-linear" in scores.notes()[0]
    assert "no biases" in scores.notes()[1]


def test_a_job_with_nothing_to_run_is_refused(tmp_path, capsys):
    for seed in range(2):
        fill(tmp_path / "store", Network.from_seed(seed, 8, 3, GELU), precision="float32")
    for job, *arguments in (("score", "default"), ("inject",), ("train", tmp_path / "out")):
        assert "not gelu" in command(capsys, job, tmp_path / "store", *arguments).refusal
    assert "a fit takes neither" in command(capsys, "fit", tmp_path / "store", tmp_path / "fit.json").refusal
    assert (
        "two or more widths" in command(capsys, "score", tmp_path / "store", "iid", "--by", "width").refusal
    )
    assert "--by width" in command(capsys, "score", tmp_path / "store", "iid", "--by", "depth").refusal


def test_a_trained_classifier_is_scored_on_its_real_output(tmp_path):
    torch.manual_seed(0)
    linear, gelu = torch.nn.Linear, torch.nn.GELU
    model = torch.nn.Sequential(linear(20, 48), gelu(), linear(48, 32), gelu(), linear(32, 5))
    inputs, optimiser = torch.randn(512, 20), torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), inputs[:, :5].argmax(1)).backward()
        optimiser.step()
    network = Network.from_torch(model.eval(), name="classifier")
    fill(tmp_path / "store", network, 10**6, precision="float32")
    outputs = model(torch.randn(10**5, 20)).detach().numpy()
    np.savez(tmp_path / "torch.npz", classifier=outputs.mean(0))
    methods = ["iid", "kerdock", "covariance", "k3-simple", "default", str(tmp_path / "torch.npz")]
    scores = cluster.score(tmp_path / "store", methods, repeats=8, workers=1)
    iid, kerdock, second, third, sampled = (own.final_mse.value for own in scores.methods.values())
    assert list(scores.left_out) == ["default"] and not any(own.failures for own in scores.methods.values())
    variance = outputs.var(0).mean()
    assert outputs.mean(0).min() < 0  # which a ReLU would hide
    assert kerdock < iid / 3 < variance / 1000
    assert third < second < variance / 1000
    assert sampled < 10 * variance / 10**5


def test_true_cumulants_lower_the_error_on_a_gelu_network(tmp_path):
    networks = [Network.from_seed(seed, 16, 3, GELU) for seed in range(2)]
    for network in networks:
        for replicate in (0, 1):
            fill(tmp_path / "store", network, 3 * 10**5, replicate=replicate, precision="float32")
    result = cluster.inject(tmp_path / "store", "k3-simple", channels="variance,k3,k4", workers=1)
    assert result.rows[0].ratio.interval.value < 0.7
    oracle = truth.open(tmp_path / "store")[networks[0].name]
    assert analytic.inject(networks[0], oracle, "k3-simple", channels="k3").means[-1].min() < 0
    with pytest.raises(UserError, match="other weights"):
        analytic.inject(networks[0].weights, oracle, "k3-simple", channels="k3")


def test_a_corrector_learns_on_one_kind_of_network_and_leaves_others_alone(tmp_path):
    networks = [Network.from_seed(seed, 24, 3, GELU) for seed in range(12)]
    for network in networks:
        fill(tmp_path / "store", network, 10**5, stats="means", precision="float32")
    options = {"preset": "covariance", "ensemble": 1, "device": "cpu", "workers": 1}
    recipe = analytic.Recipe(epochs=30, hidden=8, learning_rate=1e-2)
    result = cluster.train(tmp_path / "store", tmp_path / "out", recipe, **options)
    held = [network for network in networks if network.name in result.labels.split.held_out]
    corrected, alone = (
        np.array([analytic.propagate(network, preset).means[-1] for network in held])
        for preset in (tmp_path / "out", "covariance")
    )
    true = np.array([truth.open(tmp_path / "store")[network.name]["means"].values[-1] for network in held])
    assert np.mean((corrected - true) ** 2) < np.mean((alone - true) ** 2)
    relu = Network.from_seed(0, 24, 3)
    np.testing.assert_array_equal(
        *(analytic.propagate(relu, it).means for it in (tmp_path / "out", "covariance"))
    )


def test_a_sweep_fits_each_kind_of_networks_exponent(tmp_path, capsys):
    """Predictions that miss by 1 / width, or for GELU by its square, fall with twice that exponent."""
    store, guesses = tmp_path / "store", {}
    for power, activations in enumerate(("relu", GELU), 1):
        for width in (4, 8, 16):
            for seed in range(3):
                fill(store, network := Network.from_seed(seed, width, 3, activations), precision="float32")
                miss = (1 + seed / 10) * 100 / width**power
                guesses[network.name] = truth.open(store)[network.name]["means"].values + miss
    np.savez(guess := tmp_path / "guess.npz", **guesses)
    arguments = ("score", store, guess, "default", "--by", "width", "--networks", 2, "--workers", 1)
    relu, gelu = json.loads(command(capsys, *arguments, "--json").out)["sweeps"]
    assert gelu["activations"] == GELU and list(gelu["methods"]) == [str(guess)]
    for sweep, exponent in ((relu, -2), (gelu, -4)):
        own = sweep["methods"][str(guess)]
        assert own["exponent"] == pytest.approx(exponent, abs=0.01)
        assert own["exponent_interval"][0] < exponent < own["exponent_interval"][1]
        assert [(it["width"], it["networks"]) for it in own["widths"]] == [(4, 2), (8, 2), (16, 2)]
    assert "-4.00 [" in command(capsys, *arguments, "--report", tmp_path / "page.html").out
    assert (tmp_path / "page.html").read_text().count("<img") == 4
