"""What else `score` takes as a method, and what it says of bills and time limits."""

import io
import json
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import cluster
import truth
from sampling import Network
from tests.harness import ROOT, command, fill
from truth.scoring.limits import time_limits
from truth.scoring.rules import Rules
from truth.scoring.scores import Attempt, score_network, summarise
from truth.scoring.targets import load_targets
from truth.store import locations

SOURCE = """import flopscope.numpy as fnp
from whestbench import BaseEstimator
class Estimator(BaseEstimator):
    SCALE = 1.0
    SHIFTS: tuple = ()
    OFF = False
    HIDDEN = 0
    def __init__(self):
        self.value, self.HIDDEN = 0 if self.OFF else self.SCALE + sum(self.SHIFTS), 1
    def predict(self, mlp, budget):
        return fnp.full((mlp.depth, mlp.width), self.value, dtype="float32")
class Other(Estimator):
    SCALE = 5
"""
SEEDS = (6319981554997072999, 2392109381927064353)
NAMES = ("logan-fitzgerald", "william-graves")
"""WhestBench's own, for these seeds."""
GUESS = np.array([np.full((2, 8), 3), np.full((2, 8), 5)])


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE)
    truth_of("truth.npz", SEEDS)
    monkeypatch.setattr(locations, "OFFICIAL_FILE", tmp_path / "truth.npz")


def truth_of(path, seeds, **more):
    means = np.full((len(seeds), 2, 8), 2)
    np.savez(path, mlp_seed=seeds, means=means, width=8, depth=2, n_samples=1, means_se=0, **more)


def errors(*methods, store="truth.npz"):
    scores = cluster.score(store, methods, workers=1)
    return {name: [it.final_mse for it in own.networks] for name, own in scores.methods.items()}


def archive(path, files):
    with tarfile.open(path, "w:gz") as out:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if data is None:
                member.type, member.linkname = tarfile.SYMTYPE, "../mine.py"
            member.size = len(data or "")
            out.addfile(member, io.BytesIO((data or "").encode()))


def test_each_value_of_a_class_attribute_is_a_method():
    assert errors("mine.py:SHIFTS=(1,2),(4,):OFF=false") == {
        "mine.py:SHIFTS=(1,2):OFF=false": [4, 4],
        "mine.py:SHIFTS=(4,):OFF=false": [9, 9],
    }


def test_values_are_saved_apart_and_one_that_cannot_apply_fails():
    methods = ["mine.py:SCALE=0.5,big", "mine.py:HIDDEN=2"]
    notes = " ".join(cluster.score("truth.npz", methods, save="kept", workers=1).notes())
    assert "big is no such value" in notes
    assert "__init__ sets HIDDEN itself" in notes
    assert errors("kept:mine.py:SCALE=0.5") == {"kept:mine.py:SCALE=0.5": [2.25, 2.25]}


def test_an_archive_is_scored_as_what_it_was_made_of(capsys):
    cluster.package("iid", "iid.tar.gz")
    manifest = json.dumps({"entrypoint": {"module": "estimator", "class": "Other"}})
    archive("own.tgz", {"./top/estimator.py": SOURCE, "top/manifest.json": manifest, "._top": "finder"})
    found = errors("iid", "iid.tar.gz", "own.tgz")
    assert (found["iid.tar.gz"], found["own.tgz"]) == (found["iid"], [9, 9])


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("mine.py:SCAL=1", "use one of HIDDEN, OFF, SCALE, SHIFTS"),
        ("mine.py:SCALE=", "cannot read the values"),
        ("mine.py:SCALE=1,OFF=True", "cannot read the values"),
        ("mine.py:SCALE=1:SCALE=2", "cannot read the values"),
        ("mine.py:SCALE=" + "1," * 65, "keep to 64"),
        ("iid:SCALE=1", "no class attributes"),
        ({"estimator.py": "", "../escaped.py": ""}, "no plain file inside it"),
        ({"estimator.py": None}, "no plain file inside it"),
        ({"mine.py": ""}, "no estimator.py at its top"),
        ({"estimator.py": "", "manifest.json": "["}, "cannot unpack"),
        ({f"{it}.py": "" for it in range(60)}, "past a submission's limits"),
    ],
)
def test_refusals(method, cause, capsys):
    if isinstance(method, dict):
        archive("bad.tar.gz", method)
        method = "bad.tar.gz"
    assert cause in command(capsys, "score", "truth.npz", method).refusal


def test_the_table_shows_the_bill_and_the_official_limits(capsys):
    out = command(capsys, "score", "truth.npz", ROOT / "examples/covariance.py", "--time-limit", 500).out
    assert all(part in out for part in ("where its FLOPs go", "matmul", "of 5 ", "of 60 ", "of 0.4 "))


@pytest.mark.parametrize(
    ("changes", "sizes", "verdict"),
    [
        ({}, (1024,) * 17, "in time"),
        ({"seconds": 100}, (1024,) * 17, "in time"),
        ({"seconds": 100}, (256,) * 33, "fails 1 of 2 networks"),
        ({"residual_seconds": 0.5}, (1024,) * 17, "fails 1 of 2 networks"),
        ({"residual_seconds": 0.5}, (256,) * 33, "in time"),
        ({"setup_seconds": 6}, (1024,) * 17, "fails in set-up"),
        ({"failure": "crashed"}, (1024,) * 17, "unknown: runs failed"),
    ],
)
def test_the_verdict_follows_the_rounds_rules_and_the_slowest_repeat(changes, sizes, verdict):
    targets, run = load_targets("truth.npz"), Attempt(GUESS[0], 1, 1.0, 0.1, setup_seconds=1.0)
    repeats = [[run], [run, replace(run, **changes)]]
    scores = [score_network(own, it, Rules(10, 1000)) for own, it in zip(repeats, targets, strict=True)]
    assert time_limits(summarise(scores), [replace(it, sizes=sizes) for it in targets]).verdict == verdict


@pytest.mark.parametrize(
    "arrays",
    [
        {"1": GUESS[1], "0": GUESS[0], "2": GUESS[0]},
        dict(zip(NAMES, GUESS, strict=True)),
        {"means": GUESS[::-1], "mlp_id": [1, 0]},
        {"means": GUESS[::-1], "mlp_name": NAMES[::-1]},
        {"means": GUESS[::-1], "name": NAMES[::-1]},
    ],
)
def test_predictions_by_official_row_or_name(arrays):
    np.savez("guess.npz", **arrays)
    truth_of("turned.npz", SEEDS[::-1])
    assert errors("guess.npz", store="turned.npz") == {"guess.npz": [9, 1]}


def test_rows_are_those_of_the_data_set_that_was_imported(capsys):
    for seed in (1, 2):
        fill("source", Network.from_seed(seed, 8, 2), stats="means")
    truth.export(truth.open("source"), "dataset", "whest", split="mini")
    assert command(capsys, "import", "dataset", "store").status == 0
    np.savez("rows.npz", means=GUESS, mlp_id=[0, 1])
    np.savez("seeds.npz", means=GUESS, mlp_seed=[1, 2])
    assert len(set(map(tuple, errors("rows.npz", "seeds.npz", store="store").values()))) == 1
    np.savez("either.npz", **dict.fromkeys("012", GUESS[0]))
    assert "could be seeds or rows" in command(capsys, "score", "store", "either.npz").refusal


@pytest.mark.parametrize(
    ("arrays", "store", "cause"),
    [
        ({"means": GUESS, "mlp_id": [1, 2]}, "truth.npz", "rows count from 0"),
        ({"means": GUESS, "mlp_id": [0, 0]}, "truth.npz", "twice"),
        ({"0": GUESS[0], NAMES[0]: GUESS[0]}, "truth.npz", "twice, as"),
        ({"arr_0": GUESS[0], "arr_1": GUESS[1]}, "truth.npz", "have no names"),
        ({"means": GUESS, "mlp_id": [0, 1]}, "own.npz", "has no row in the official set"),
        ({"ann-lee": GUESS[0]}, "own.npz", "ann-lee stands for both 8x2-7 and 8x2-8"),
    ],
)
def test_ambiguous_keys_are_refused(arrays, store, cause, capsys):
    truth_of("own.npz", (7, 8), mlp_name=["ann-lee"] * 2)
    np.savez("guess.npz", **arrays)
    assert cause in command(capsys, "score", store, "guess.npz").refusal


def test_a_ratio_is_shown_once_unless_the_adjusted_one_differs(capsys):
    same = command(capsys, "score", "truth.npz", "iid", "covariance", "--workers", 1).out
    apart = command(
        capsys, "score", "truth.npz", "iid@1e7", "covariance", "--budget", 2e7, "--workers", 1
    ).out
    assert (same.count("lower on"), apart.count("lower on")) == (1, 2)
