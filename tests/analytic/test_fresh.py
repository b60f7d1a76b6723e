"""A fit on networks that it draws and labels itself, and the path that its gradients take on a card."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import analytic
import cluster
import truth
from analytic.portable import engine, presets
from analytic.training.constants import fitting
from analytic.training.constants.fresh import FIRST_SEED, STRIDE, Fresh, label
from analytic.training.constants.model import gradients, initial
from analytic.training.constants.optimiser import Descent
from analytic.training.machine import one_thread
from cluster.cli import run
from cluster.learning import fitting as job
from sampling import Network
from tests.harness import ROOT
from truth.scoring.targets import load_targets

PLAN = {"fresh": "16x3", "steps": 3, "batch": 2, "head": True, "device": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with one_thread():
        yield


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return cluster.fit([], tmp_path_factory.mktemp("whole") / "fit.json", **PLAN)


def drawn(path):
    return [name for name in analytic.read_fit(path).seen if name.startswith("16x3-")]


def test_a_fresh_label_is_what_a_bake_stores():
    network = Network.from_seed(5, 96, 3)
    cluster.bake("store", [network], samples=1e5, stats="means", device="cpu", workers=1)
    stored, (means, floor) = truth.open("store")[network.name], label(network, 10**5, "cpu")
    np.testing.assert_allclose(means, stored.means, rtol=1e-6)
    assert floor == pytest.approx(stored.noise_floor)


def test_a_fit_on_fresh_networks_lowers_the_error_on_others():
    ratio = cluster.fit([], "fit.json", steps=24, batch=2, fresh="32x3", device="cpu").ratio
    assert ratio.networks == 6
    assert ratio.interval.value < 0.9


def test_each_network_is_used_once_and_recorded_and_score_warns_of_it(tmp_path, monkeypatch):
    labelled = []
    monkeypatch.setattr(fitting, "label", lambda it, *rest: labelled.append(it.name) or label(it, *rest))
    result = cluster.fit([], "fit.json", **PLAN)
    assert labelled == [*drawn("fit.json"), *result.held_out]
    assert len(set(labelled)) == len(labelled) == 8
    cluster.bake("store", list(map(Network.from_name, labelled[5:])), samples=1, stats="means", workers=1)
    notes = cluster.score("store", ["fit.json"], workers=1).as_json()["notes"]
    assert any("trained or selected on 1 of" in note for note in notes)


def test_a_fit_that_goes_on_from_another_draws_other_networks(whole):
    result = cluster.fit([], "more.json", **PLAN, start_from=whole.file)
    assert len(drawn("more.json")) == 12
    assert set(drawn("more.json")) > set(drawn(whole.file))
    assert result.held_out == whole.held_out


def test_no_fresh_seed_is_one_of_a_label_set(monkeypatch):
    seeds = {int(seed) for path in ROOT.glob("labels/t*.npz") for seed in np.load(path)["mlp_seed"]}
    assert len(seeds) > 150
    assert max(seeds) < FIRST_SEED
    official = load_targets("official")[0]
    monkeypatch.setattr(job, "load_targets", lambda _: [replace(official, seed=FIRST_SEED + STRIDE + 1)])
    networks = islice(job._fresh("8x3", None, 2, ()).training(0), 2)
    assert [network.seed - FIRST_SEED - STRIDE for network in networks] == [0, 2]


def test_a_fit_that_is_stopped_after_each_step_ends_in_the_same_file(whole, tmp_path, capsys):
    words = "fit fit.json --fresh 16x3 --steps 3 --batch 2 --head --device cpu --minutes 1e-9"
    for left in (2, 1):
        assert run([*words.split(), "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
        assert report["steps_left"] == left
        assert len(drawn(report["file"])) == 2 * (3 - left)
        assert not (tmp_path / "fit.json").exists()
        (checkpoint,) = tmp_path.glob("*.partial")
        assert checkpoint.stat().st_size < 10**6
    assert run(words.split()) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["fit.json"]
    assert (tmp_path / "fit.json").read_text() == whole.file.read_text()


def test_workers_change_nothing_in_the_result(whole):
    result = cluster.fit([], "fit.json", **PLAN, workers=2)
    assert result.file.read_text() == whole.file.read_text()
    assert result.ratio == whole.ratio


def test_a_step_takes_the_mean_of_its_finite_gradients():
    one, other = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    descents = [Descent({"constants": torch.zeros(3, 4)}, 10) for _ in range(2)]
    descents[0].step([[one], [one * np.nan], [other]])
    descents[1].step([[(one + other) / 2]])
    assert descents[0].result["constants"].any()
    assert descents[0].result["constants"].equal(descents[1].result["constants"])


def test_the_average_is_nearer_to_a_noisy_optimum_than_the_last_step_is():
    rng, descent = np.random.default_rng(0), Descent({"constants": torch.zeros(8, 8)}, 10**6, averaged=True)
    for _ in range(1500):
        descent.step([[descent.parameters["constants"].numpy() + rng.normal(0, 0.02, (8, 8)).astype("f")]])
    assert descent.result["constants"].norm() < descent.parameters["constants"].norm() / 2


def test_a_fresh_fit_returns_its_average(monkeypatch):
    def step(descent, batch):
        descent.parameters["constants"] += 1
        descent.done += 1

    monkeypatch.setattr(Descent, "step", step)
    assert not np.any(fitting.fit(Fresh(16, 3, 1), "default", 1).engine.constants.changes["16"]["chain"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "one source"),
        ("store --fresh 16x3", "one source"),
        ("store --samples 1e5", "is for the labels of --fresh"),
        ("--fresh 16", "not a shape"),
        ("--fresh 16x2", "three or more"),
        ("--fresh 99999x3", "width 99999 is out of range"),
        ("--fresh 16x3 --steps 1e6 --batch 2", "at most 1,000,000"),
        ("--fresh 16x3 --batch 1000", "--batch 1000 is out of range"),
        ("--fresh 16x3 --samples 1e12", "out of range"),
        ("--fresh 16x3 --minutes 0", "positive"),
        ("--fresh 16x3 --workers 2", "idle"),
    ],
)
def test_bad_options_are_refused_and_write_nothing(words, cause, tmp_path, capsys):
    assert run(["fit", *words.split(), "fit.json"]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


class OnCard(torch.Tensor):
    """Values on the CPU that keep a card's rules: no numpy, and no arithmetic with the host's tensors."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            if function is torch.Tensor.cpu:
                return args[0].as_subclass(torch.Tensor)
            assert function not in (torch.Tensor.numpy, torch.Tensor.__array__), "numpy of a card's tensor"
            for it in tree_leaves((args, kwargs)):
                assert not (type(it) in (torch.Tensor, np.ndarray) and it.ndim), f"{function} mixes devices"
        return super().__torch_function__(function, types, args, kwargs)


@pytest.fixture
def card(monkeypatch):
    """The name of a device whose tensors are `OnCard`."""

    def placing(make):
        def made(*arguments, device=None, **options):
            tensor = make(*arguments, **options)
            return tensor.as_subclass(OnCard) if str(device) == "meta" else tensor

        return made

    for name in ("as_tensor", "zeros", "ones", "arange", "eye"):
        monkeypatch.setattr(torch, name, placing(getattr(torch, name)))
    with pytest.raises(AssertionError, match="mixes devices"):
        torch.zeros(2, device="meta") + torch.zeros(2)
    return "meta"


@pytest.mark.parametrize("preset", job.FITTED)
def test_a_cards_gradients_stay_on_it_and_are_the_cpus(preset, request, monkeypatch):
    """On a real card if there is one. It is deep enough to compress, and is recomputed as if wide."""
    monkeypatch.setattr(engine, "_LARGE", 0)
    weights = Network.from_seed(1, 96, 10).weights
    parameters = {name: value.numpy() + 0.003 for name, value in initial(True, 0).items()}
    plan = (presets.UNFITTED[preset], parameters, weights, analytic.propagate(weights, "covariance").means)
    expected = gradients(*plan, "cpu")
    device = "cuda" if torch.cuda.is_available() else request.getfixturevalue("card")
    for found, wanted in zip(gradients(*plan, device), expected, strict=True):
        assert np.linalg.norm(found - wanted) < 0.05 * np.linalg.norm(wanted)
