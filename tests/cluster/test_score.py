import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import cluster
import truth
from sampling import Network, UserError
from tests.billing import without_clock
from tests.harness import command, fill, gone, uneven_network, wait_for
from truth.scoring import results, targets
from truth.scoring.rules import Rules
from truth.seeds import estimator_seeds
from truth.store import locations

SEEDS = (1, 2, 3, 4)
NAMES = [f"16x4-{seed}" for seed in SEEDS]
HEADER = """
import os, sys, time
import flopscope.numpy as fnp
from whestbench import BaseEstimator

class Estimator(BaseEstimator):
    def predict(self, mlp, budget):
"""
A_DAY_TO_BUILD_A_NETWORK = """
import whestbench

def build(*arguments, real=whestbench.MLP):
    time.perf_counter = lambda clock=time.perf_counter: clock() + 86400
    return real(*arguments)

whestbench.MLP = build
"""
GARBAGE = """
import gc, pathlib
from cluster.estimators import child

session, network = child.Session(pathlib.Path()), child.Network.from_seed(1, 8, 2)

def garbage_after(runs):
    for _ in range(runs):
        session.answer(child.Request(child.Preset("covariance"), network, network.name, 10**9, 1000, seed=0))
    return gc.collect()

garbage_after(1)
print(garbage_after(1))
child.COLLECT_CALLS = session.uncollected
print(garbage_after(12))
"""
"""In a process of its own, where no other thread makes any."""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("score") / "truth.zarr"
    for seed in SEEDS:
        fill(path, Network.from_seed(seed, 16, 4), 400_000, precision="float32")
    return path


@pytest.fixture(scope="module")
def means(store):
    return np.array([truth.open(store)[name]["means"].values for name in NAMES])


def estimator(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text(HEADER + "".join(f"        {line}\n" for line in lines))
    return path


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path


def test_every_kind_of_method_gets_its_figures(store, capsys):
    arguments = ["kerdock", "iid@1e6", "covariance", "--repeats", 3, "--workers", 1, "--json"]
    found = command(capsys, "score", store, *arguments).json
    kerdock, iid, covariance = found["methods"].values()
    assert found["budget"] == 2**16 * 2 * 4 * 16**2
    assert 0.097 * found["budget"] < kerdock["flops"] <= 0.1 * found["budget"]
    assert 0.97e6 < iid["flops"] <= 1e6
    for method in (kerdock, iid, covariance):
        assert method["final_mse"] == pytest.approx(method["final_mse_raw"] - found["noise_floor"])
        assert method["adjusted"] == pytest.approx(0.1 * method["final_mse"])
        assert method["final_mse_interval"][0] < method["final_mse"] < method["final_mse_interval"][1]
        assert method["layer_mse"][-1] == pytest.approx(method["final_mse"])
        assert sum(method["error_shares"].values()) == pytest.approx(1)
    assert found["ranking"][0] == "kerdock"
    assert [pair["final_mse"]["lower_on"] for pair in found["comparisons"][:2]] == [4, 4]


@pytest.mark.parametrize("form", ["names", "seeds", "seeds as text", "last layer", "export"])
def test_predictions_are_matched_to_their_networks(store, means, tmp_path, form):
    shifted, path = means + 0.01 * np.arange(1, 5)[:, None, None], tmp_path / "guess.npz"
    if form == "export":
        truth.export(truth.open(store), path, "npz")
        shifted = means
    elif form == "names":
        saved(path, **dict(zip(NAMES, shifted, strict=True)))
    elif form == "seeds as text":
        saved(path, mlp_seed=list(map(str, SEEDS)), means=shifted)
    else:
        saved(path, mlp_seed=SEEDS[::-1], means=shifted[::-1, -1] if form == "last layer" else shifted[::-1])
    scores = cluster.score(store, [path])
    (method,) = scores.methods.values()
    assert any("shares its samples" in note for note in scores.notes()) == (form == "export")
    raw = [network.layer_mse_raw[-1] for network in method.networks]
    assert raw == pytest.approx(np.mean((shifted - means) ** 2, axis=(1, 2)), abs=1e-13)
    assert method.adjusted is None
    assert (method.layer_mse[0] is None) == (form == "last layer")


def test_the_adjusted_score_follows_the_official_rule(store, means, tmp_path):
    guess = means + 0.1
    guess[3, -1, 0] = np.nan
    path = saved(tmp_path / "guess.npz", mlp_seed=SEEDS, means=guess, flops=[1, 500, 1001, 1])
    (method,) = cluster.score(store, [path], budget=1000).methods.values()
    expected = [0.001, 0.005, *np.mean(means[2:, -1] ** 2, axis=1)]
    assert [network.adjusted_raw for network in method.networks] == pytest.approx(expected)


def test_the_noise_floor_is_what_a_perfect_estimator_would_be_charged(tmp_path):
    """Noise of variance 1e-4 on 60 x 32 neurons: what is left has a standard error of 3.2e-6."""
    rng, exact = np.random.default_rng(0), np.ones((60, 2, 32))
    facts = {"mlp_seed": range(60), "width": 32, "depth": 2, "n_samples": 10**4, "means_se": 0.01}
    noisy = saved(tmp_path / "truth.npz", means=rng.normal(exact, 0.01), **facts)
    scores = cluster.score(noisy, [saved(tmp_path / "exact.npz", mlp_seed=range(60), means=exact)])
    (method,) = scores.methods.values()
    assert abs(method.final_mse.value) < 1.5e-5
    assert method.final_mse_raw.value == pytest.approx(1e-4, abs=1.5e-5)
    assert "--seeds 0,1,2," in scores.bake_command


def test_a_noisy_truth_says_so_and_gives_a_bake_command(means, tmp_path, capsys):
    rough, rng = tmp_path / "rough truth", np.random.default_rng(0)
    for seed in SEEDS:
        fill(rough, Network.from_seed(seed, 16, 4), 1, design="iid", precision="float32", stats="means")
    noise = truth.open(rough)[NAMES[0]].noise_floor
    files = [
        saved(
            tmp_path / f"{size}.npz",
            mlp_seed=SEEDS,
            means=means + size * noise**0.5 * rng.choice([-1, 1], means.shape),
        )
        for size in (0.3, 0.5)
    ]
    text = command(capsys, "score", rough, *files).out
    assert "truth too noisy" in text
    _, *bake = shlex.split(re.search(r"mlptruth bake .*", text)[0])
    assert bake[:3] == ["bake", str(rough), "--mse"]
    assert float(bake[3]) < noise / 10


def test_advice_on_a_few_networks_bakes_only_those(store, means, tmp_path):
    scores = cluster.score(store, [saved(tmp_path / "copy.npz", mlp_seed=SEEDS, means=means)], networks=2)
    assert f"bake {store} --seeds 1,2 --width 16 --depth 4 " in scores.bake_command


def test_a_difference_that_a_failure_made_is_not_called_significant(store, means, tmp_path):
    broken = means + 0.1
    broken[:, -1, 0] = np.nan
    files = [
        saved(tmp_path / f"{i}.npz", mlp_seed=SEEDS, means=it) for i, it in enumerate([means + 0.01, broken])
    ]
    (pair,) = cluster.score(store, files).as_json()["comparisons"]
    assert pair["final_mse"]["interval"][1] < 1
    assert (pair["verdict"], pair["final_mse"]["significant"]) == (f"{files[1]} failed", False)


def test_truth_that_names_a_network_twice_is_refused(means, tmp_path, capsys):
    twice = saved(
        tmp_path / "twice.npz", mlp_seed=[1, 1], means=means[[0, 0]], width=16, depth=4, n_samples=9
    )
    assert "16x4-1 2 times" in command(capsys, "score", twice, "iid").refusal


def test_a_precise_truth_is_not_blamed(store, means, tmp_path):
    rng = np.random.default_rng(0)
    files = [saved(tmp_path / f"{i}.npz", mlp_seed=SEEDS, means=rng.normal(means, 0.1)) for i in (0, 1)]
    scores = cluster.score(store, files)
    assert scores.bake_command is None
    assert "significant" in scores.comparisons[0].verdict


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_failure_costs_one_network_and_the_run_goes_on(tmp_path, request, on_dask):
    faults = {
        "raise KeyError('oops')": "raised KeyError: 'oops' (faulty.py",
        "os.abort()": "crashed: Abort",
        "sys.exit(0)": "raised SystemExit",
        "[w @ w for w in mlp.weights * 10**4]": "overspent",
        "return fnp.zeros((2, 8)) / 0": "returned NaN",
        "return fnp.zeros((8, 2))": "shape (8, 2), not (2, 8)",
        "return [fnp.zeros(8)] * 2": "returned list, not an array",
        "print('chatter'); input()": "raised EOFError",
    }
    seeds = range(len(faults) + 1)
    facts = {"width": 8, "depth": 2, "n_samples": 1, "means": np.full((len(seeds), 2, 8), 2), "means_se": 0}
    lines = [f"if mlp.name == '8x2-{seed}': {fault}" for seed, fault in enumerate(faults)]
    path = estimator(tmp_path / "faulty.py", *lines, "return fnp.ones((2, 8))")
    client = request.getfixturevalue("workers") if on_dask else None
    before = client and set(client.nthreads())
    options = {"client": client} if on_dask else {"workers": 1}
    scores = cluster.score(
        saved(tmp_path / "t.npz", mlp_seed=seeds, **facts), [path], budget=10**4, **options
    )
    *failed, good = scores.methods[str(path)].networks
    for network, expected in zip(failed, faults.values(), strict=True):
        assert expected in network.failures[0]
        assert network.adjusted == 4
    assert (good.failures, good.adjusted) == ((), 0.1)
    assert sum("scored as zeros" in note for note in scores.notes()) == len(faults)
    assert before == (client and set(client.nthreads()))


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_hang_costs_one_network_and_the_run_goes_on(store, tmp_path, request, on_dask):
    path = estimator(
        tmp_path / "hang.py", "if mlp.name == '16x4-1': sum(range(10**15))", "raise KeyError('next')"
    )
    options = {"client": request.getfixturevalue("workers")} if on_dask else {"workers": 1}
    (method,) = cluster.score(store, [path], networks=2, time_limit=1, **options).methods.values()
    hung, following = method.networks
    assert hung.failures == ("ran past the time limit of 1 s",)
    assert "KeyError: 'next'" in following.failures[0]


def test_time_outside_flopscope_gets_a_note_and_the_seconds_are_predicts_own(store, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "RESIDUAL_SECONDS", 0.05)
    lines = ["time.sleep(0.06)", "return fnp.ones((4, 16))"]
    path = estimator(tmp_path / "slow.py", *lines)
    path.write_text(path.read_text() + A_DAY_TO_BUILD_A_NETWORK)
    scores = cluster.score(store, [path], networks=1, workers=1)
    assert "outside flopscope's calls" in scores.notes()[0]
    assert 0.06 <= scores.methods[str(path)].seconds.value < 86400


def test_submissions_keep_their_own_modules_and_are_set_up_once(store, tmp_path, capfd):
    for name, value in (("one", 1), ("two", 2)):
        path = estimator(
            tmp_path / name / "estimator.py", "import helper", "return fnp.ones((4, 16)) * helper.X"
        )
        path.write_text(path.read_text() + "    def setup(self, context): print('set up', context.width)\n")
        path.with_name("helper.py").write_text(f"from whestbench import relu\nX = {value}")
    (tmp_path / "broken.py").write_text("import no_such_module")
    methods = [tmp_path / "one", tmp_path / "two", tmp_path / "broken.py"]
    outcome = command(capfd, "score", store, *methods, "--workers", 1, "--json")
    one, two, broken = outcome.json["methods"].values()
    assert one["final_mse"] < two["final_mse"]
    assert (one["failures"], two["failures"], broken["failures"]) == (0, 0, 4)
    assert "in set-up, raised ModuleNotFoundError" in outcome.json["notes"][-1]
    assert outcome.err.count("set up 16") == 2


def test_a_hung_estimator_does_not_outlive_a_killed_scorer(store, tmp_path, lab):
    path = estimator(tmp_path / "hang.py", "print('hanging', flush=True)", "time.sleep(1e3)")
    scorer = lab.mlptruth("score", store, path, "--workers", 1, "--time-limit", 1000)
    scorer.says("hanging")
    (child,) = scorer.children()
    scorer.kill()
    wait_for(lambda: gone([child]))


def test_flops_and_raw_mse_are_those_of_whest_run(store, tmp_path):
    truth.export(truth.open(store), tmp_path / "dataset", "whest")
    cluster.package("best-sampler", tmp_path / "packaged")
    without_clock(tmp_path / "packaged")
    starter = tmp_path / "starter.py"
    starter.write_text(
        "from whestbench.estimators import MeanPropagationEstimator\n"
        "class Estimator(MeanPropagationEstimator): pass\n"
    )
    scores = cluster.score(store, ["best-sampler", starter], budget=10**8, workers=1)
    for method, path in (("best-sampler", tmp_path / "packaged" / "estimator.py"), (str(starter), starter)):
        options = ["--flop-budget", str(10**8), "--no-residual-wall-time-limit", "--json"]
        whest = [sys.executable, "-c", "from whestbench.cli import main; main()", "run", "--estimator", path]
        done = subprocess.run([*whest, "--dataset", tmp_path / "dataset", *options], capture_output=True)
        official = json.loads(done.stdout)["results"]["per_mlp"]
        ours = scores.methods[method].networks
        assert [row["flops_used"] for row in official] == [network.flops for network in ours]
        raw = [network.layer_mse_raw[-1] for network in ours]
        assert [row["final_layer_mse"] for row in official] == pytest.approx(raw, rel=1e-4)


def test_budgets_and_seeds_are_the_official_ones():
    from whestbench.budget import ROUNDS
    from whestbench.seeds import derive_estimator_seed

    for official in ROUNDS.values():
        rules = Rules.of([official.width] * (official.depth + 1))
        assert (rules.budget, rules.seconds) == (official.flop_budget, official.wall_time_limit_s)
    seeds = estimator_seeds(Network.from_seed(7), 50)
    assert (seeds[0], len(set(seeds))) == (derive_estimator_seed(7), 50)


def test_official_names_the_shipped_file_unless_such_a_path_exists(store, means, tmp_path, monkeypatch):
    facts = {"width": 16, "depth": 4, "n_samples": 10**6, "layer": 3}
    shipped = saved(tmp_path / "shipped.npz", mlp_seed=SEEDS[::-1], means=means[::-1, -1], **facts)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locations, "OFFICIAL_FILE", tmp_path / "absent.npz")
    with pytest.raises(UserError, match="holds no official truth"):
        targets.load_targets("official")
    monkeypatch.setattr(locations, "OFFICIAL_FILE", shipped)
    assert [target.name for target in targets.load_targets("official", 2)] == NAMES[:1:-1]
    assert [item.name for item in cluster.import_truth("official", "copy", workers=1)] == NAMES[::-1]
    (tmp_path / "official").symlink_to(store)
    assert [target.name for target in targets.load_targets("official", 2)] == NAMES[:2]


def test_layers_of_different_widths_are_scored_on_their_own_neurons(tmp_path):
    network = Network.from_weights(uneven_network().weights)
    fill(tmp_path / "store", network, 10**5, precision="float32")
    (method,) = cluster.score(tmp_path / "store", ["sobol"], workers=1).methods.values()
    assert method.failures == 0
    assert abs(method.layer_mse[0].value) < 1e-12 < method.final_mse_raw.value < 1e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kerdok"], "did you mean kerdock"),
        (["iid", "--flops", "100"], "raise --flops"),
        (["iid", "--flops", "1e9", "--budget", "1e8"], "past the budget"),
        (["default", "--flops", "1000"], "--flops sets"),
        (["iid@1e6", "--flops", "1e7"], "--flops sets"),
        (["iid@x"], "not a number"),
        (["default@1e9"], "its own spend"),
        (["iid", "--repeats", "0"], "--repeats"),
        (["iid", "--repeats", "1e9"], "out of range"),
        (["iid", "--shape", "8x8"], "of shape 8x8"),
        (["iid", "--report", "few.npz"], "not an HTML page"),
        (["iid", "--report", "few.npz/report.html"], "cannot be written"),
        (["."], "no estimator.py"),
        (["few.npz"], "no means for 16x4-2"),
        (["unnamed.npz"], "which network"),
        (["turned.npz"], "give (4, 16)"),
    ],
)
def test_a_mistake_is_refused_in_one_line(store, means, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    saved("few.npz", mlp_seed=[1], means=means[:1])
    saved("unnamed.npz", means=means)
    saved("turned.npz", mlp_seed=SEEDS, means=means.swapaxes(1, 2))
    assert message in command(capsys, "score", store, *arguments).refusal


def test_the_report_stands_alone_and_keeps_names_as_text(store, means, tmp_path, capsys):
    truth.export(truth.open(store), tmp_path / "means.npz", "npz")
    hostile = saved(tmp_path / "_<script>$\\x$.npz", mlp_seed=SEEDS, means=means + 0.1, flops=10)
    report = tmp_path / "new" / "report.html"
    assert command(capsys, "score", tmp_path / "means.npz", hostile, "--report", report).status == 0
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(report.read_text())
    assert [tag for tag, _ in tags if tag in ("img", "script")] == ["img"] * 3
    assert all(own.get("src", own.get("href", "data:")).startswith("data:") for _, own in tags)


def test_a_host_does_not_keep_the_garbage_of_every_run(lab):
    one, twelve = map(int, lab.python("-c", GARBAGE).outcome().out.split())
    assert 0 < twelve < 3 * one


def test_flopscopes_variables_do_not_reach_the_bill(store, monkeypatch):
    def bill():
        return cluster.score(store, ["covariance"], networks=1, workers=1).methods["covariance"].flops.value

    official = bill()
    monkeypatch.setenv("FLOPSCOPE_DISABLE_WEIGHTS", "1")
    assert bill() == official


def test_a_preset_that_fell_back_says_so(tmp_path):
    fill(tmp_path, Network.from_seed(0, 12, 16), 5000)
    scores = cluster.score(tmp_path, ["default", "covariance"], workers=1)
    (note,) = [note for note in scores.notes() if "fell back" in note]
    assert note.startswith("default fell back to the preset covariance, wholly or in part, on 12x16-0")


def test_a_report_that_cannot_be_written_leaves_the_old_one(tmp_path, lab):
    (tmp_path / "pages").mkdir()
    (report := tmp_path / "pages" / "report.html").write_text("old")
    script = (
        "import pathlib, resource; from cluster.reports import page\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10**4, 10**4))\n"
        f"page.write(pathlib.Path({str(report)!r}), 'new' * 10**4)"
    )
    assert "cannot write the report" in lab.python("-c", script).outcome().err
    assert [(path, path.read_text()) for path in report.parent.iterdir()] == [(report, "old")]
