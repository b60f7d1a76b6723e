"""`mlptruth budget`."""

import numpy as np
import pytest
from scipy.stats import norm

import analytic
import cluster
from sampling import Network, UserError
from tests.harness import command

NETWORKS = [Network.from_seed(seed, 64, 8) for seed in range(3)]
SMALL = ("--width", 64, "--depth", 8, "--networks", 2, "--workers", 1)


def figures(lines, name):
    return np.array([line.figures[name].value for line in lines])


def test_small_noise_adds_error_with_exponent_two():
    experiment = analytic.NoiseBudget(sigmas=[1e-5, 1e-4, 1e-3])
    result = cluster.budget(experiment, NETWORKS, "k3-simple", precision="float64", workers=1)
    assert [line.labels["channel"] for line in result.summary] == ["k3", "k21"]
    np.testing.assert_allclose(figures(result.summary, "exponent"), 2, atol=0.01)
    np.testing.assert_allclose(
        figures(result.summary, "coefficient"), figures(result.rows, "added_mse")[::3] / 1e-10, rtol=0.02
    )


def test_noise_in_the_last_layers_k3_adds_what_the_edgeworth_term_predicts():
    networks, predicted = [Network.from_seed(seed, 128, 4) for seed in range(12)], []
    for network in networks:
        pre = analytic.propagate(network.weights, "k3-simple", states=True).states[-1].pre
        a = pre["mean"] / np.sqrt(pre["variance"])
        predicted.extend(2 * (1e-2 * a * norm.pdf(a) / pre["variance"] / 6) ** 2)
    result = cluster.budget(analytic.WindowBudget("k3", 1e-2, [[3]]), networks, "k3-simple", workers=1)
    standard_error = np.sqrt(2 * np.sum(np.square(predicted))) / len(predicted)
    assert abs(result.rows[0].figures["added_mse"].value - np.mean(predicted)) < 4.5 * standard_error


def test_the_default_windows_are_the_published_ones_at_depth_16_and_cover_any_depth():
    def windows(depth):
        return analytic.WindowBudget().checked(analytic.PRESETS["k3-simple"].settings, 256, depth).windows

    assert [(window[0], window[-1]) for window in windows(16)] == [
        (0, 5),
        (6, 9),
        (10, 12),
        (13, 14),
        (15, 15),
    ]
    for depth in range(3, 40):
        assert [layer for window in windows(depth) for layer in window] == list(range(depth))


def test_truncation_costs_less_at_higher_rank_and_nothing_at_full_rank():
    result = cluster.budget(analytic.TruncationBudget([4, 32, 64]), NETWORKS, "k3-simple", workers=1)
    added, gated = figures(result.rows, "added_mse"), figures(result.rows, "added_mse_gated")
    assert added[0] > 10 * added[1] > added[2] == 0
    assert 0 < gated[0] < added[0]


def test_a_cluster_gives_the_serial_figures_and_another_seed_does_not(workers):
    def run(**options):
        return figures(
            cluster.budget(analytic.WindowBudget(sigma=1e-2), NETWORKS, "recipe", **options).rows, "added_mse"
        )

    serial = run(workers=1)
    np.testing.assert_allclose(run(client=workers), serial, rtol=1e-2)
    assert np.abs(run(workers=1, seed=1) / serial - 1).max() > 0.02


@pytest.mark.parametrize("preset", ["k3-simple", "yoo", "default"])
@pytest.mark.parametrize(
    ("experiment", "options", "rows"),
    [
        ("noise", ["--sigma", "1e-3,1e-2", "--channels", "k4"], 2),
        ("window", ["--layers", "2-3", "--layers", "7"], 2),
        ("truncation", ["--rank", "8", "--layers", "0-5"], 1),
        ("closure", ["--age", "1,2"], 2),
    ],
)
def test_every_experiment_moves_every_preset(capsys, preset, experiment, options, rows):
    found = command(capsys, "budget", experiment, "--preset", preset, *options, *SMALL, "--json").json
    assert len(found["rows"]) == rows
    assert all(row["added_mse_interval"][0] < row["added_mse"] > 1e-13 for row in found["rows"])


@pytest.mark.parametrize(
    ("experiment", "preset"),
    [("noise", "covariance"), ("window", "k3-simple"), ("truncation", "accurate"), ("closure", "recipe")],
)
def test_each_experiment_prints_a_table_and_draws_a_plot(tmp_path, capsys, experiment, preset):
    page = tmp_path / "page.html"
    options = ("--preset", preset, "--width", 32, "--depth", 4, "--workers", 1, "--report", page)
    done = command(capsys, "budget", experiment, *options)
    assert (done.status, "added MSE" in done.out) == (0, True), done
    assert page.read_text().count("<img") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sketch"], "no experiment"),
        (["noise", "--rank", "4"], "--rank has no effect on noise"),
        (["noise", "--sigma", "0"], "positive"),
        (["noise", "--age", "8"], "--age 8 is out of range: use 1 to 7"),
        (["noise", "--preset", "covariance", "--channels", "k21"], "does not carry k21"),
        (["noise", "--preset", "k3-simple", "--sigma", "1e9"], "diverges"),
        (["noise", "--precision", "float16"], "unknown precision"),
        (["window", "--layers", "6-8"], "layer 8 does not exist"),
        (["truncation", "--rank", "65"], "--rank 65 is out of range"),
        (["closure", "--preset", "yoo", "--age", "7"], "use 1 to 6"),
        (["closure", "--preset", "covariance"], "no sources"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, message):
    assert message in command(capsys, "budget", *arguments, *SMALL).refusal


@pytest.mark.parametrize(
    ("networks", "message"),
    [
        ([], "no networks"),
        ([Network.from_seed(0, 8, 8, "tanh")], "not tanh"),
        ([*NETWORKS, Network.from_seed(0, 8, 8)], "different shapes"),
    ],
)
def test_networks_that_do_not_fit_are_refused(networks, message):
    with pytest.raises(UserError, match=message):
        cluster.budget(analytic.NoiseBudget(), networks)
