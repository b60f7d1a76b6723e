"""`mlptruth inject`, on small stores that were really baked."""

import json
import re
import runpy
import shlex
import shutil
import sys

import numpy as np
import pytest

import analytic
import cluster
import truth
from sampling import Network, UserError
from tests.harness import ROOT, command, fill

pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")

NETWORKS = [Network.from_seed(seed, 32, 4) for seed in range(3)]
SERIAL = ("--workers", 1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("oracles") / "my oracles.zarr"
    for network in NETWORKS:
        for replicate in (0, 1):
            fill(path, network, 150_000, stats="pairs", pair_layers=range(3), replicate=replicate)
    return path


def test_the_ratio_is_that_of_each_replicate_injected_and_the_other_scoring(store, capsys):
    options = ("--preset", "k3-simple", "--channels", "variance, k3", "--layers", "2-3", "--json", *SERIAL)
    found = command(capsys, "inject", store, *options).json
    raw, noise, plain = [], [], []
    for network in NETWORKS:
        a, b = (truth.open(store, replicate=replicate)[network.name] for replicate in (0, 1))
        from_a, from_b = (
            analytic.inject(
                network.weights, it, "k3-simple", channels=["variance", "k3"], layers=[2, 3]
            ).means[-1]
            for it in (a, b)
        )
        own, a, b = (
            analytic.propagate(network.weights, "k3-simple").means[-1],
            a.means.values[-1],
            b.means.values[-1],
        )
        raw.append(np.mean([(from_a - b) ** 2, (from_b - a) ** 2]))
        plain.append(np.mean([(own - b) ** 2, (own - a) ** 2]))
        noise.append([np.mean((a - b) ** 2) / 2, np.mean((from_a - from_b) ** 2) / 2])
    reference, oracle = np.mean(noise, axis=0)
    assert found["ratio_raw"] == pytest.approx(np.mean(raw) / np.mean(plain))
    assert found["ratio"] == pytest.approx((np.mean(raw) - reference - oracle) / (np.mean(plain) - reference))
    assert found["ratio_with_oracle_noise"] > found["ratio"]
    assert found["ratio_interval"][0] < found["ratio"] < found["ratio_interval"][1]
    assert sum(found["error_shares"].values()) == pytest.approx(1)


@pytest.mark.parametrize("preset", ["covariance", "yoo", "default"])
def test_the_last_layers_mean_leaves_only_the_two_replicates_noise(store, preset):
    result = cluster.inject(store, preset, channels="mean", layers=3, workers=1)
    row = result.rows[0]
    assert row.oracle_noise == pytest.approx(result.reference_noise, rel=1e-3)
    assert row.final_mse_raw.value == pytest.approx(2 * result.reference_noise, rel=1e-3)
    assert result.reference_noise > 1e-9
    assert result.ratio < 1e-6


@pytest.mark.parametrize("preset", ["k3-simple", "recipe", "yoo"])
def test_true_cumulants_remove_most_of_the_error_whatever_input_the_state_is_for(store, preset):
    assert cluster.inject(store, preset, channels="variance,k3,k4", workers=1).ratio < 0.6


@pytest.mark.parametrize("preset", ["k3-simple", "recipe"])
def test_the_comparison_finds_the_exact_values_exact_and_the_others_close(store, preset):
    result = cluster.inject(store, preset, channels="k3", compare=True, workers=1)
    found = {(it.channel, it.layer): it for it in result.comparisons}
    assert found["variance", 0].error.value < 1e-5
    assert found["cov", 0].error.value < 1e-5
    assert ("k21", 3) not in found
    for channel, largest in {"mean": 0.02, "variance": 0.02, "cov": 0.05, "k3": 0.3, "k21": 0.4}.items():
        assert found[channel, 2].noise < largest
        assert 0 < found[channel, 2].error.value < largest, channel
        assert found[channel, 2].slope == pytest.approx(1, abs=largest)


def test_true_slices_improve_the_next_layers_variance(store):
    def error(channels):
        squares = []
        for network in NETWORKS:
            oracle, other = analytic.replicates(truth.open(store), network.name, pair_layers=[2])
            run = analytic.inject(network.weights, oracle, "yoo", channels=channels, layers=2, states=True)
            squares.append((run.states[3].pre["variance"] - other.pre_cumulants.values[1, 3]) ** 2)
        return np.mean(squares)

    assert error("variance,k3,k4,cov,k21,k31,k22") < 0.5 * error("variance,k3,k4")


def test_without_channels_it_prints_the_standard_table_and_writes_its_plots(store, tmp_path, capsys):
    done = command(capsys, "inject", store, "--compare", "--report", tmp_path / "page.html", *SERIAL)
    assert done.status == 0
    for row in (r"variance,k3,k4 +all", r"k4 +all", r"variance,k3,k4 +2-3", r"mean +2"):
        assert re.search(rf"^{row} +x\d", done.out, re.MULTILINE), done.out
    assert re.search(r"^layer +mean +variance +k3 +k4 +cov +k21 +k22$", done.out, re.MULTILINE)
    assert (tmp_path / "page.html").read_text().count("<img") == 4


def test_every_set_of_channels_runs_with_every_window(store, capsys):
    options = (
        "--channels",
        "k3",
        "--channels",
        "k22,cov",
        "--layers",
        "1",
        "--layers",
        "all",
        "--networks",
        1,
    )
    found = command(capsys, "inject", store, *options, "--json", *SERIAL).json
    assert [(row["channels"], row["layers"]) for row in found["injections"]] == [
        (["k3"], [1]),
        (["k3"], None),
        (["cov", "k22"], [1]),
        (["cov", "k22"], None),
    ]
    assert (found["networks"], found["ratio_interval"]) == (["32x4-0"], None)


def test_a_cluster_and_a_served_store_give_the_same_figures(store, workers, lab):
    options = {"channels": "variance,k21", "compare": True}
    local = cluster.inject(store, workers=1, **options).as_json()
    remote = cluster.inject(lab.server(store).url, client=workers, **options).as_json()
    assert remote["network_ratios"] == pytest.approx(local["network_ratios"], rel=1e-3)
    assert len(remote["comparisons"]) == len(local["comparisons"])
    json.dumps(remote, allow_nan=False)


@pytest.mark.parametrize(
    ("baked", "channels", "advice"),
    [
        ([{"replicate": 0}], "k3", ["--stats cumulants --replicate 1"]),
        ([{"replicate": 1}, {"replicate": 1, "design": "iid"}], "mean", ["--stats means --replicate 0"]),
        ([{"stats": "means"}], "variance", [f"--stats cumulants --replicate {it}" for it in (0, 1)]),
        ([{}, {"replicate": 4}], "cov", [f"--stats pairs --layers 0-1 --replicate {it}" for it in (0, 4)]),
    ],
)
def test_what_is_missing_gives_the_bake_commands_that_make_it(
    tmp_path, capsys, workers, baked, channels, advice
):
    path, network = tmp_path / "it's here", Network.from_seed(9, 16, 3)
    for settings in baked:
        fill(path, network, 5000, **settings)
    refusal = command(capsys, "inject", path, "--channels", channels).refusal
    commands = refusal.strip().split("with: ")[1].split(" && ")
    for text, options in zip(commands, advice, strict=True):
        assert options in text
    if channels == "cov":
        for text in commands:
            assert (
                command(capsys, *shlex.split(text)[1:], "--scheduler", workers.scheduler.address).status == 0
            )
        assert command(capsys, "inject", path, "--channels", channels, *SERIAL).status == 0


def test_an_import_is_never_taken_for_an_independent_replicate(tmp_path):
    fill(tmp_path / "store", NETWORKS[0], 5000)
    truth.export(truth.open(tmp_path / "store"), tmp_path / "copy.npz", "npz")
    cluster.import_truth(tmp_path / "copy.npz", tmp_path / "store")
    with pytest.raises(UserError, match="only one replicate"):
        cluster.inject(tmp_path / "store", channels="mean")


def test_networks_that_cannot_be_used_are_left_out_with_a_note(store, tmp_path):
    path = shutil.copytree(store, tmp_path / "more")
    fill(path, Network.from_seed(9, 16, 4), 5000)
    fill(path, Network.from_seed(9, 16, 4, "tanh"), 5000)
    fill(path, Network.from_seed(9, 48, 2), 5000)
    result = cluster.inject(path, "default", channels="variance", layers=3, workers=1)
    assert list(result.replicates) == [network.name for network in NETWORKS]
    assert "--seeds 9 --width 16 --depth 4" in result.notes[0]
    assert "not tanh" in result.notes[1]
    assert "has no layer 3" in result.notes[2]


def test_a_network_filed_under_another_seed_is_refused_by_its_digest(store, tmp_path, capsys):
    path = shutil.copytree(store, tmp_path / "renamed")
    (path / "32x4-0").rename(path / "32x4-7")
    assert "other weights" in command(capsys, "inject", path, "--channels", "k3", *SERIAL).refusal


def test_a_network_too_deep_for_the_expansion_gets_a_note_and_keeps_its_true_mean(tmp_path):
    for replicate in (0, 1):
        fill(tmp_path, Network.from_seed(0, 12, 16), 20_000, stats="means", replicate=replicate)
    result = cluster.inject(tmp_path, channels="mean", layers=15, compare=True, workers=1)
    assert result.ratio < 1e-6
    assert "gave way to covariance propagation" in result.notes[-1]


def test_a_row_that_damping_kept_out_has_no_ratio(tmp_path, capsys):
    for replicate in (0, 1):
        fill(tmp_path, Network.from_seed(0, 12, 16), 20_000, replicate=replicate)
    options = ("inject", tmp_path, "--channels", "variance,k3,k4", *SERIAL)
    found = command(capsys, *options, "--json").json
    assert (found["ratio"], found["ratio_raw"], found["damped_on"]) == (None, None, ["12x16-0"])
    assert found["network_ratios"] == {"12x16-0": None}
    assert "- (damped on 1)" in command(capsys, *options, "--report", tmp_path / ".page.html").out


def test_noise_that_hides_the_error_is_said_to(tmp_path):
    for replicate in (0, 1):
        fill(tmp_path, Network.from_seed(0, 64, 2), 1, design="iid", replicate=replicate)
    assert "Bake more with: mlptruth bake" in cluster.inject(tmp_path, channels="k4", workers=1).notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layers", "1"], "add --channels"),
        (["--channels", "k3", "--layers", "2-4"], "layer 4 does not exist"),
        (["--channels", "k3", "--preset", "covariance"], "does not carry k3"),
        (["--preset", "best"], "no preset"),
        (["--shape", "8x8"], "no truth for any network of shape 8x8"),
        (["--workers", "0"], "workers"),
    ],
)
def test_a_mistake_gets_one_line(store, capsys, options, message):
    assert message in command(capsys, "inject", store, *options).refusal


def test_the_example_engine_finds_what_the_covariance_preset_does(store, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_engine.py", str(store)])
    runpy.run_path(ROOT / "examples" / "own_engine.py")
    expected = cluster.inject(store, "covariance", channels="variance", workers=1).ratio
    assert capsys.readouterr().out.startswith(f"final MSE with true variances: x{expected:.2f} [")
