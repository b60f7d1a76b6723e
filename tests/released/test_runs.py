"""Jobs that commit 6480880 began, and that were stopped, go on. It made all that is in runs/."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cluster
from analytic import Recipe
from analytic.training.constants.optimiser import Descent
from analytic.training.corrector.fitting import Trainer
from analytic.training.results import Curve

RECIPE = Recipe(hidden=4, epochs=4)
UNINTERRUPTED = Curve(
    training=(-0.0008237449801526964, -0.011046158149838448, -0.019874852150678635, -0.02816559374332428),
    validation=(
        0.0,
        -0.0021893405355513096,
        -0.005304941441863775,
        -0.00825558789074421,
        -0.010985221713781357,
    ),
)


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("runs"), tmp_path / "runs"))


def calls_of(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or method(*arguments))
    return calls


def test_a_training_goes_on_with_the_engine_that_it_began_with(monkeypatch):
    epochs = calls_of(monkeypatch, Trainer, "_train")
    (curve,) = cluster.train("labels.npz", "train", RECIPE, ensemble=1, workers=1).teachers
    assert len(epochs) == 2
    np.testing.assert_allclose(curve.validation, UNINTERRUPTED.validation, atol=1e-3)


def test_a_sweep_goes_on(monkeypatch):
    epochs = calls_of(monkeypatch, Trainer, "_train")
    vary = {"hidden": [], "epochs": [], "learning_rate": [0.01], "networks": []}
    assert len(cluster.sweep("labels.npz", "sweep", RECIPE, vary=vary, workers=1).outcomes) == 4
    assert len(epochs) == 3


def test_a_fit_goes_on(monkeypatch):
    steps = calls_of(monkeypatch, Descent, "step")
    cluster.fit("labels.npz", "fit.json", steps=5)
    assert len(steps) == 2
    assert not list(Path().glob("*.partial"))
