"""Fits and correctors of format 1, and what they predicted. Commit 6480880 made all that is in learned/."""

import json
from pathlib import Path

import numpy as np
import pytest

import analytic
import cluster
from analytic.portable.learned import Learned, plain
from analytic.weights_file import read_corrector, read_learned
from sampling import Network, UserError

FOLDER = Path(__file__).with_name("learned")
RELEASED = ["covariance", "k3-simple", "recipe", "yoo", "accurate", "default", "corrected"]
FILES = ["fit-default", "fit-accurate", "fit-head", *(f"corrector-{name}" for name in RELEASED)]
pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")


def document_of(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("width", "depth"), [(48, 8), (96, 12)], ids=["its own shape", "another"])
def test_a_released_file_predicts_what_it_did(name, width, depth):
    weights = [matrix.astype(float) for matrix in Network.from_seed(100, width, depth).weights]
    means = analytic.propagate(weights, FOLDER / f"{name}.json").means[-1]
    expected = np.load(FOLDER / "means.npz")[f"{name}/{width}x{depth}"]
    np.testing.assert_allclose(means, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", FILES)
def test_a_released_file_opens_whole_and_is_saved_whole(name):
    old, learned = document_of(name), read_learned(FOLDER / f"{name}.json")
    assert (learned.preset, learned.provenance) == (old["preset"], old["provenance"])
    assert set(old.get("seen") or old["provenance"]["networks"]) <= set(learned.seen)
    if name.startswith("fit"):
        assert (learned.engine.constants.changes, plain(learned.engine.head)) == (old["changes"], old["head"])
    else:
        assert plain(learned.engine.corrector) == {part: old[part] for part in ("scaling", "cell")}
    assert Learned.parse(learned.text()) == learned


def test_a_corrector_of_corrected_keeps_the_released_head_under_it_at_the_official_shape(tmp_path):
    old = document_of("corrector-corrected")
    (tmp_path / "wide.json").write_text(json.dumps(old | {"sizes": [1024] * 17}))
    for path, has_corrector in ((tmp_path / "wide.json", True), (FOLDER / "corrector-corrected.json", False)):
        engine = read_learned(path).engine.for_sizes([1024] * 17)
        assert (engine.corrector is not None) == has_corrector
        assert np.abs(engine.head.out).sum() == pytest.approx(84.584997, abs=1e-6)
        assert engine.constants[9].chain == pytest.approx(0.896109, abs=1e-9)


def test_a_released_file_can_be_packaged(tmp_path):
    cluster.package(str(FOLDER / "corrector-default.json"), tmp_path / "submission")
    packed = Learned.parse((tmp_path / "submission" / "learned.json").read_text())
    assert packed == read_learned(FOLDER / "corrector-default.json")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("fit-default", {"engine": "0"}, "other settings of the preset default"),
        ("fit-head", {"head": {"out": [[0.0]]}}, "damaged"),
        ("corrector-default", {"preset": "accurate"}, "other settings of the preset accurate"),
        ("corrector-default", {"inputs": ["a"]}, "other taps"),
        ("corrector-default", {"version": 7}, "format version is 7"),
        ("corrector-default", {"sizes": 3}, "damaged"),
    ],
)
def test_a_file_that_the_release_refused_is_refused(tmp_path, name, change, cause):
    (tmp_path / "changed.json").write_text(json.dumps(document_of(name) | change))
    with pytest.raises(UserError, match=cause):
        read_learned(tmp_path / "changed.json")


def test_a_corrector_of_an_unknown_engine_can_still_be_trained_on(tmp_path):
    (tmp_path / "other.json").write_text(json.dumps(document_of("corrector-default") | {"engine": "0"}))
    assert read_corrector(tmp_path / "other.json", any_engine=True).engine.corrector.hidden == 4
