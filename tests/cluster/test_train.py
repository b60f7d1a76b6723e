import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import analytic
import cluster
from analytic.training.corrector import fitting
from analytic.training.recipe import Recipe
from analytic.weights_file import read_corrector
from cluster.cli import run
from cluster.learning import folder
from sampling import Network
from tests.billing import without_clock
from tests.harness import MAIN, command, files_of
from tests.learning import DEPTH, PRESET, SMALL, WIDTH, write_labels

OPTIONS = (*SMALL, "--epochs", 8, "--ensemble", 2)
QUICK = (*SMALL, "--epochs", 2, "--ensemble", 1)
DIE_AT_THIRD_CHECKPOINT = """
import itertools, signal
from truth.store.storage import LocalStorage

def put(storage, files, put=LocalStorage.put, checkpoints=itertools.count(1)):
    if storage.root.name == "checkpoints" and next(checkpoints) == 3:
        signal.raise_signal(signal.SIGKILL)
    put(storage, files)

LocalStorage.put = put
"""


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_labels(tmp_path_factory.mktemp("labels") / "labels.npz", range(32))


@pytest.fixture(scope="module")
def unseen(labels):
    return write_labels(labels.with_name("unseen.npz"), range(100, 112))


@pytest.fixture(scope="module")
def out(labels):
    assert run([str(word) for word in ("train", labels, labels.with_name("out"), *OPTIONS)]) == 0
    return labels.with_name("out")


def fail(*arguments, **options):
    pytest.fail("this work should not have been needed")


def test_a_corrector_trained_on_a_bake_lowers_the_error_on_held_out_networks(tmp_path, workers):
    networks = [Network.from_seed(seed, 32, 3) for seed in range(40)]
    cluster.bake(tmp_path / "store", networks, samples=2e4, stats="means", client=workers)
    recipe = Recipe(hidden=8, epochs=10, learning_rate=1e-2)
    result = cluster.train(tmp_path / "store", tmp_path / "out", recipe, preset="covariance", client=workers)
    assert result.held_out.ratio.interval.high < 1
    assert min(result.student.validation) <= min(min(curve.validation) for curve in result.teachers) + 1e-6


def test_the_folder_records_the_split_the_curves_and_how_the_weights_were_made(out):
    plan, result = (json.loads((out / name).read_text()) for name in ("plan.json", "result.json"))
    trained = read_corrector(out)
    assert plan["split"] == result["split"] == trained.provenance["plan"]["split"]
    assert sorted(trained.seen) == sorted(plan["split"]["training"] + plan["split"]["validation"])
    assert trained.provenance["command"].startswith("mlptruth train labels.npz OUT --hidden 8 --epochs 8")
    assert str(out.parent) not in (out / "corrector.json").read_text()
    assert [len(curve["training"]) for curve in result["curves"]["teachers"]] == [8, 8]
    assert "<img" in (out / "report.html").read_text()


def test_score_takes_the_folder_and_finds_the_gain_on_other_networks(out, unseen, capsys):
    scores = command(capsys, "score", unseen, out, PRESET, "--workers", 1, "--json").json
    corrected, plain = (scores["methods"][name] for name in (str(out), PRESET))
    assert corrected["final_mse"] < 0.9 * plain["final_mse"]
    assert corrected["flops"] > plain["flops"]
    assert not scores["notes"]


def test_score_warns_of_training_networks_and_of_other_shapes(out, labels, tmp_path):
    assert "trained or selected on" in cluster.score(labels, [out], networks=6, workers=1).notes()[0]
    wider = write_labels(tmp_path / "wider.npz", range(2), width=64)
    assert "corrects only 48x4" in cluster.score(wider, [out], workers=1).notes()[0]


def test_a_package_holds_the_corrector_and_predicts_the_same(out, unseen, tmp_path):
    with pytest.warns(UserWarning, match="none of WhestBench's"):
        cluster.package(str(out), tmp_path / "entry")
    scores = cluster.score(unseen, [out, without_clock(tmp_path / "entry")], networks=2, workers=1)
    direct, packaged = scores.methods.values()
    assert (direct.final_mse, direct.flops, 0) == (packaged.final_mse, packaged.flops, packaged.failures)


def test_a_killed_run_goes_on_to_the_same_weights(out, labels, tmp_path, lab, capsys):
    process = lab.python("-c", DIE_AT_THIRD_CHECKPOINT + MAIN, "train", labels, tmp_path / "again", *OPTIONS)
    assert process.outcome().status == -signal.SIGKILL
    assert list((tmp_path / "again" / "checkpoints").glob("*.npz"))
    assert not (tmp_path / "again" / "corrector.json").exists()
    assert command(capsys, "train", labels, tmp_path / "again", *OPTIONS).status == 0
    assert read_corrector(tmp_path / "again") == read_corrector(out)


def test_a_finished_run_repeats_no_work_and_a_new_one_can_share_its_features(
    out, labels, tmp_path, monkeypatch, capsys
):
    before = (out / "corrector.json").read_bytes()
    monkeypatch.setattr(folder, "make_example", fail)
    assert command(capsys, "train", labels, tmp_path, *QUICK, "--cache", out / "features").status == 0
    monkeypatch.setattr(fitting.Trainer, "_train", fail)
    assert "held out" in command(capsys, "train", labels, out, *OPTIONS).out
    assert (out / "corrector.json").read_bytes() == before


def test_damaged_features_and_checkpoints_are_made_again(out, labels, tmp_path, capsys):
    copy = shutil.copytree(out, tmp_path / "copy")
    cut, flipped = sorted((copy / "features").iterdir())[:2]
    for path in (cut, min((copy / "checkpoints").iterdir())):
        path.write_bytes(path.read_bytes()[:1000])
    flipped.write_bytes(flipped.read_bytes()[:999] + b"\xff" * 8 + flipped.read_bytes()[1007:])
    assert command(capsys, "train", labels, copy, *OPTIONS).status == 0
    assert read_corrector(copy) == read_corrector(out)


def test_the_labels_noise_is_taken_out_of_the_figures(tmp_path, capsys):
    figures = []
    for name, noise in (("clean", 1e-10), ("noisy", 1e-4)):
        file = write_labels(tmp_path / f"{name}.npz", range(64), noise)
        result = command(
            capsys, "train", file, tmp_path / name, *QUICK, "--cache", tmp_path / "f", "--json"
        ).json
        figures.append(result["held_out"])
    clean, noisy = figures
    standard_error = noisy["noise_floor"] * (3 / (8 * WIDTH)) ** 0.5
    assert noisy["noise_floor"] > 8 * standard_error
    assert abs(noisy["engine_mse"] - clean["engine_mse"]) < 4 * standard_error
    assert "too noisy" in result["notes"][0]


def test_labels_of_the_last_layer_alone_are_enough(tmp_path, capsys):
    file = write_labels(tmp_path / "last.npz", range(32), layers=[DEPTH - 1])
    result = command(capsys, "train", file, tmp_path / "out", *QUICK, "--epochs", 8, "--json").json
    assert result["validation"]["ratio"] < 1


def test_a_corrector_from_narrower_networks_is_a_head_start_on_wider_ones(out, tmp_path, capsys):
    wider, tests = (write_labels(tmp_path / f"{s}.npz", range(s, s + 8), width=96) for s in (0, 50))
    frozen = (*QUICK, "--learning-rate", 1e-9, "--test-on", tests, "--json")
    result = command(capsys, "train", wider, tmp_path / "tuned", *frozen, "--start-from", out).json
    assert result["split"]["held_out"] == [f"96x4-{seed}" for seed in range(50, 58)]
    assert result["held_out"]["ratio"] < 0.9
    weights = Network.from_seed(50, 96, DEPTH).weights
    assert not np.array_equal(*(analytic.propagate(weights, p).means for p in (tmp_path / "tuned", PRESET)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--networks", 5), "too few to split"),
        (("--preset", "best"), "no preset 'best'"),
        (("--start-from", "corrected"), "not a corrector's weights"),
        (("--hidden", 0), "--hidden must be a positive"),
        (("--hidden", "1e6"), "hidden 1e+06 is out of range"),
        (("--ensemble", 1000), "--ensemble 1000"),
        (("--without", "taps"), "no part 'taps'"),
        (("--shape", "8x8"), "no truth for any network of shape 8x8"),
        (("--device", "tpu"), "unknown device"),
        (("--start-from", "nowhere"), "not a trained corrector"),
        (("--seed", -1), "negative"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(labels, tmp_path, capsys, options, cause):
    assert cause in command(capsys, "train", labels, tmp_path / "out", *options).refusal
    assert not list(tmp_path.iterdir())


def test_a_folder_with_another_run_or_other_files_is_left_alone(out, labels, capsys):
    before = files_of(labels.parent)
    assert "differs in its hidden" in command(capsys, "train", labels, out, *OPTIONS, "--hidden", 9).refusal
    wider = command(capsys, "train", labels, out.with_name("wider"), "--start-from", out, "--hidden", 9)
    assert "add --hidden" in wider.refusal
    assert "differs in its job" in command(capsys, "sweep", labels, "--out", out).refusal
    assert "holds other files" in command(capsys, "train", labels, labels.parent).refusal
    assert "not a folder" in command(capsys, "train", labels, labels).refusal
    assert files_of(labels.parent) == before


def test_a_sweep_fixes_its_gate_before_the_first_run_and_ends_in_a_verdict(
    labels, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    arguments = ("sweep", labels, *SMALL, "--epochs", 2, "--margin", 0.05, "--ablate", "--vary", "hidden=4")
    with monkeypatch.context() as patch:
        patch.setattr(fitting.Trainer, "fit", fail)
        with pytest.raises(pytest.fail.Exception):
            command(capsys, *arguments)
    assert json.loads((tmp_path / "labels.sweep" / "plan.json").read_text())["gate"]["margin"] == 0.05
    assert "differs in its gate" in command(capsys, *arguments, "--margin", 0.5).refusal

    result = command(capsys, *arguments, "--json").json
    errors = {name: one["final_mse"] for name, one in result["runs"].items()}
    baseline = [errors[f"baseline, seed {seed}"] for seed in range(3)]
    assert result["spread"] == pytest.approx(np.std(baseline, ddof=1) / np.mean(baseline))
    assert result["gain"] == pytest.approx(1 - errors[result["best"]] / np.mean(baseline))
    assert errors["networks 6"] > np.mean(baseline)
    assert len(result["ablation"]["structure"]["seeds"]) == 3
    assert result["advice"] in command(capsys, *arguments).out
    assert result["advice"] in (tmp_path / "labels.sweep" / "report.html").read_text()


def test_help_and_a_trained_corrector_need_no_torch(out):
    script = (
        "import sys, analytic, sampling, cluster.cli; cluster.cli.run(['--help']);"
        f"analytic.propagate(sampling.Network.from_seed(0, {WIDTH}, {DEPTH}).weights, sys.argv[1]);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, out], capture_output=True).returncode == 0
