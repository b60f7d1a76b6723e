"""What release 0.1.0 stored opens whole and goes on, and its random streams are still the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cluster
import truth
from sampling import Network, Spec
from sampling.kernels.cpu.device import CpuDevice
from sampling.layout import layout_of
from sampling.sampler import Sampler
from tests.baking import plain_monte_carlo
from tests.harness import problems_of

STORES = Path(__file__).with_name("stores")


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(STORES / "format-1", tmp_path / "store")


def test_every_value_and_attribute_reads_as_it_did(store):
    expected = np.load(STORES / "expected.npz")
    assert not problems_of(store)
    for path, stored in expected.items():
        name, key, variable = path.split("/")
        dataset = truth.open(store, key=key)[name]
        if variable == "attrs":
            assert json.loads(str(stored)).items() <= json.loads(json.dumps(dataset.attrs)).items()
        else:
            np.testing.assert_array_equal(dataset[variable], stored)


@pytest.mark.parametrize("name", ["8x3-7", "own", "wide", "steady"])
def test_its_samples_count_toward_a_larger_goal(store, name):
    before = truth.open(store, design="kerdock")[name].load()
    network, settings = truth.open(store).network(name), {"stats": before.stats}
    (baked,) = cluster.bake(store, [network], samples=2 * before.n_samples, **settings)
    assert (baked.key, baked.new_samples) == (before.key, before.n_samples)
    after = truth.open(store)[name]
    assert after.calibrated and not problems_of(store)
    if name != "steady":  # whose first half was not resolved, as its errors now say
        assert 0.25 < after.noise_floor / before.noise_floor < 0.9

    values, errors = plain_monte_carlo(network, [1], batches=32)
    rows = {"means": ("neuron", 0), "pre_cumulants": ("neuron", slice(4, 8)), "k22": ("pair", 3)}
    for variable in rows.keys() & after.keys():
        family, row = rows[variable]
        gap = (after[variable].values - values[family][row]) / np.hypot(
            after[f"{variable}_se"].values, errors[family][row]
        )
        assert np.nanmax(np.abs(gap)) < 6


def test_an_error_goal_that_was_met_by_seeing_nothing_goes_on(store):
    assert truth.open(store)["silent"].noise_floor == 0
    (baked,) = cluster.bake(store, [truth.open(store).network("silent")], mse=1e-11, stats="means")
    assert baked.new_samples > 0
    assert 0 < truth.open(store)["silent"].noise_floor <= 1e-11


def test_the_streams_are_the_same():
    first_draws = {
        "pilot": 3329405694753333481,
        "trial": 1689516500482274995,
        "round": 4227936445638585835,
        "radii": 3813063129883517567,
        "rounding": 1157645450232383381,
    }
    assert {it: Spec().stream("0" * 64, it, 2**32 + 5).integers(2**63) for it in first_draws} == first_draws
    assert Network.from_seed(7, 8, 3).sha256.startswith("42e150a4cf1a3404528f41c81db51712")


@pytest.mark.parametrize(
    ("design", "homogeneous", "biased"),
    [
        ("kerdock", [0.4178057, 0.8401571], [3.2798791, 3.7265931]),
        ("frames", [0.4173994, 0.8398199], [3.2762763, 3.7239581]),
        ("whitened", [0.4181917, 0.8402358], [3.2744757, 3.7228362]),
        ("antithetic", [0.4161264, 0.8417624], [3.2874978, 3.7132752]),
        ("lattice", [0.4179834, 0.8409586], [3.2894975, 3.7225101]),
        ("iid", [0.417362, 0.8415489], [3.2741392, 3.708061]),
    ],
)
def test_a_designs_first_block_has_the_same_points(design, homogeneous, biased):
    """Other points would move these means by a hundred times the tolerance."""
    for inputs, biases, expected in ((6, None, homogeneous), (70, [np.ones(5), np.ones(2)], biased)):
        rng = np.random.default_rng(0)
        network = Network.from_weights(
            [rng.standard_normal(shape) for shape in ((inputs, 5), (5, 2))], biases
        )
        (sums,) = Sampler(network, Spec(design, "float32", "means"), CpuDevice()).sums(range(1))
        means = sums.mean()["neuron"][0] + sums.scales.post_origin
        np.testing.assert_allclose(means[0, :2], expected, rtol=2e-6)


def test_the_blocks_are_cut_in_the_same_places():
    def cuts(width, depth, **settings):
        layout = layout_of((width,) * (depth + 1), Spec(**settings))
        return layout.design.points, layout.round_batches, layout.round_blocks, layout.min_blocks

    assert cuts(1024, 16) == (2048, 513, 29, 2)
    assert cuts(1024, 16, stats="pairs", pair_layers=(15,)) == (2048, 513, 9, 1)
    assert cuts(256, 32) == (512, 129, 1, 1)
    assert cuts(64, 4) == (4224, 31, 1, 2)
