"""Oracles in the engine: conversions, folds, and the arithmetic that takes noise out."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import xarray

import analytic
import cluster
import truth
from analytic import PRESETS, Engine
from analytic.experiments.branching import Branch, grow
from analytic.experiments.channels import SLICES, channels_of
from analytic.experiments.oracles.injection import CheckedInjection, Injector
from analytic.experiments.oracles.oracle import CUMULANTS, Oracle, radius_moments, rescaled
from analytic.portable.settings import Settings
from analytic.weights_file import engine_of
from sampling import Network, UserError
from tests.baking import plain_cumulants, plain_slices
from truth.dataset import reference_of

pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")

NETWORK = Network.from_seed(3, 48, 7)
UNFOLDED = Engine(Settings(star_ages=0))


def doubles(network):
    return [matrix.astype(np.float64) for matrix in network.weights]


def uneven():
    """Widths differ, and so do the neurons' sizes, by enough to make the engine rescale them."""
    rng = np.random.default_rng(0)
    sizes = [20, 40, 32, 48, 24]
    weights = [rng.standard_normal((a, b)) * np.exp(2 * rng.standard_normal(b)) for a, b in pairwise(sizes)]
    return Network.from_weights(weights)


def own_values(network, preset):
    """The engine's own state as an oracle for Gaussian input. What it does not carry is zero."""
    run = analytic.propagate(doubles(network), preset, states=True)
    depth, width = run.means.shape
    cumulants, slices = np.full((4, depth, width), np.nan), np.full((4, depth, width, width), np.nan)
    for layer, state in enumerate(run.states):
        n = network.sizes[layer + 1]
        values = (
            dict.fromkeys(CUMULANTS, np.zeros(n)) | dict.fromkeys(SLICES, np.zeros((n, n))) | dict(state.pre)
        )
        values |= {"pre_mean": state.pre["mean"], "mean": state.post["mean"]}
        values = rescaled(values, radius_moments(network.sizes[0])) if run.sphere else values
        cumulants[:, layer, :n] = [values[name] for name in CUMULANTS]
        slices[:, layer, :n, :n] = [values[name] for name in SLICES]
    variables = {
        "means": (("layer", "neuron"), run.means),
        "pre_cumulants": (("order", "layer", "neuron"), cumulants),
    }
    variables |= {
        name: (("pair_layer", "row", "column"), it) for name, it in zip(SLICES, slices, strict=True)
    }
    facts = {
        "name": network.name,
        "sizes": network.sizes,
        "weights_sha256": network.sha256,
        "n_samples": 1000,
    }
    return xarray.Dataset(variables, {"pair_layer": range(depth)}, facts)


@pytest.mark.parametrize("preset", [*PRESETS, UNFOLDED], ids=[*PRESETS, "unfolded"])
def test_injecting_the_engines_own_values_changes_nothing(preset):
    """No preset has a head at this shape, whose shift of the mean would come after the injection."""
    engine = engine_of(preset, NETWORK.sizes)
    oracle = own_values(NETWORK, preset)
    result = analytic.inject(doubles(NETWORK), oracle, preset, channels=channels_of(engine.settings))
    np.testing.assert_allclose(result.means, oracle.means, atol=1e-11)


def test_own_values_change_nothing_where_the_engine_rescales_and_widths_differ():
    network = uneven()
    oracle = own_values(network, "default")
    result = analytic.inject(doubles(network), oracle, channels=channels_of(PRESETS["default"].settings))
    np.testing.assert_allclose(result.means, oracle.means, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("channel", channels_of(UNFOLDED.settings))
def test_each_channel_arrives_in_its_window_and_nowhere_else(channel):
    oracle = own_values(NETWORK, UNFOLDED)
    plain = oracle.means.values.copy()
    if channel in CUMULANTS:
        oracle.pre_cumulants.values[CUMULANTS.index(channel)] *= 1.01
    else:
        oracle["means" if channel == "mean" else channel].values[:] *= 1.01
    means = analytic.inject(doubles(NETWORK), oracle, UNFOLDED, channels=channel, layers=[3, 4]).means
    first = 4 if channel in SLICES else 3
    assert np.flatnonzero(np.abs(means - plain).max(axis=1) > 1e-10).tolist() == list(range(first, 7))


def test_a_true_k31_has_the_same_effect_folded_as_by_itself():
    """In the next covariance, k21 + r k31 / 3 stands for both slices exactly, if the slopes are Gaussian."""
    rng = np.random.default_rng(1)
    oracle = own_values(NETWORK, "k3-simple")
    oracle.k31.values[1] = rng.standard_normal((48, 48)) * 1e-2
    oracle.pre_cumulants.values[2:] = 0
    plain = Settings(sphere=False, star_ages=0, chain_ages=())

    def next_variance(settings, channels):
        engine = Engine(settings, [replace(PRESETS["recipe"].constants[0], pair_cross=0.0)])
        run = analytic.inject(doubles(NETWORK), oracle, engine, channels=channels, layers=1, states=True)
        return run.states[2].pre["variance"]

    separate = next_variance(plain, "k3,k4,k21,k31,k22")
    folded = next_variance(replace(plain, star_ages=1), "k3,k4,k21,k22")
    np.testing.assert_allclose(folded, separate, atol=1e-12)
    assert np.abs(next_variance(plain, "k3,k4,k21,k22") - separate).max() > 1e-5


def test_the_conversion_to_the_sphere_is_exact_on_a_product_of_radii_and_directions():
    rng = np.random.default_rng(2)
    directions, radii = rng.exponential(size=(200, 5)) @ rng.standard_normal((5, 5)), rng.uniform(0.5, 2, 30)

    def statistics(z):
        own = dict(zip((*CUMULANTS, *SLICES), (*plain_cumulants(z), *plain_slices(z)), strict=True))
        return own | {"mean": np.maximum(z, 0).mean(axis=0)}

    mixed = statistics((radii[:, None, None] * directions).reshape(-1, 5))
    converted = rescaled(mixed, [1 / np.mean(radii**order) for order in range(5)])
    for name, expected in statistics(directions).items():
        np.testing.assert_allclose(converted[name], expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("inputs", [1, 2, 7, 1024])
def test_the_radius_moments_are_the_chi_distributions(inputs):
    from scipy.special import poch

    expected = [poch(inputs / 2, order / 2) * (2 / inputs) ** (order / 2) for order in range(5)]
    np.testing.assert_allclose(radius_moments(inputs), expected, rtol=1e-10)


def test_the_net_error_is_unbiased_even_where_an_oracles_noise_follows_its_own_means():
    rng = np.random.default_rng(3)
    bias, noise = (
        0.1 * rng.standard_normal(50),
        rng.standard_normal((2, 4000, 50)) * np.array([0.2, 0.3])[:, None, None],
    )
    estimates = bias + 0.8 * noise + 0.1 * rng.standard_normal(noise.shape)
    error = analytic.cross_error(estimates, noise)
    for found, expected in [
        (error.net, np.mean(bias**2)),
        (error.reference_noise, 0.065),
        (error.oracle_noise, 0.64 * 0.065 + 0.01),
    ]:
        assert abs(found.mean() - expected) < 4.5 * found.std() / len(found) ** 0.5
    np.testing.assert_allclose(error.raw, np.mean((estimates - noise[::-1]) ** 2, axis=(0, 2)))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_branch_equals_a_run_from_the_start_bit_for_bit(preset):
    engine = engine_of(preset, NETWORK.sizes)
    oracle = Oracle.read(reference_of(own_values(NETWORK, "covariance"))).for_engine(NETWORK, engine.settings)
    hooks = [
        Injector(CheckedInjection(("variance",), (layer,)), oracle, engine.settings) for layer in (5, 2, 2)
    ]
    tree = grow(NETWORK, engine, [Branch(it.plan.layers[0], it) for it in hooks])
    for run, own in zip([tree.trunk, *tree.branches], [analytic.Hooks(), *hooks], strict=True):
        np.testing.assert_array_equal(run.means, analytic.propagate(NETWORK.weights, preset, hooks=own).means)


def test_an_oracle_for_other_weights_is_refused_by_its_digest():
    weights = doubles(NETWORK)
    weights[-1][0, 0] += 1e-3
    with pytest.raises(UserError, match=f"other weights .digest {NETWORK.sha256[:12]}"):
        analytic.inject(weights, own_values(NETWORK, "covariance"), channels="variance")


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("covariance", {"channels": "variance,k3"}, "does not carry k3"),
        ("k3-simple", {"channels": "k31"}, "does not carry k31"),
        ("yoo", {"channels": "k31"}, "folds k31 into k21"),
        ("yoo", {"channels": "k5"}, "no channel 'k5'"),
        ("yoo", {"channels": []}, "no channel is named"),
        ("yoo", {"channels": "k3", "layers": range(3, 9)}, "layer 8 does not exist"),
        ("yoo", {"channels": "k3", "layers": "1-3"}, "not whole numbers"),
        ("yoo", {"channels": "k21", "layers": [1, 2]}, "mlptruth bake STORE --stats pairs --layers 1-2"),
        ("nothing", {"channels": "k3"}, "no preset"),
    ],
)
def test_what_cannot_be_injected_is_refused(preset, options, message):
    oracle = own_values(NETWORK, "covariance").drop_dims("pair_layer")
    with pytest.raises(UserError, match=message):
        analytic.inject(NETWORK.weights, oracle, preset, **options)


def test_replicates_are_ranked_by_their_samples_and_not_by_their_estimated_noise(tmp_path, monkeypatch):
    network = Network.from_seed(0, 8, 2)
    for number, samples in enumerate((1e5, 2e6, 1e6)):
        cluster.bake(tmp_path, [network], samples=samples, replicate=number, workers=1)

    def lucky(references, name, read=truth.References.__getitem__):
        dataset = read(references, name)
        dataset["pre_cumulants"].attrs["noise_floor"] *= dataset.attrs["replicate"] != 0
        return dataset

    monkeypatch.setattr(truth.References, "__getitem__", lucky)
    assert [it.attrs["replicate"] for it in analytic.replicates(truth.open(tmp_path), network.name)] == [1, 2]
