"""Networks with other activations than ReLU."""

from functools import cache

import numpy as np
import pytest

import cluster
import truth
from sampling import Network, Spec, UserError
from sampling.designs import DESIGNS
from sampling.gaussian import activate, first_layer_cumulants
from sampling.portable.activations import ACTIVATIONS
from sampling.sampler import Sampler
from tests.baking import TEXTBOOK, estimates, int8_device, plain_monte_carlo, total_of
from tests.harness import problems_of

OTHERS = [name for name in TEXTBOOK if name != "relu"]


@cache
def example(activation, biased=True):
    rng = np.random.default_rng(1)
    weights = [rng.standard_normal(shape) / shape[0] ** 0.5 for shape in [(7, 18), (18, 9), (9, 12)]]
    biases = [rng.normal(0, 0.5, n) for n in (18, 9, 12)] if biased else None
    middle = "tanh" if activation == "square" else activation  # or the tails are too heavy to compare
    network = Network.from_weights(weights, biases, activations=[activation, middle, activation])
    return network, *plain_monte_carlo(network, [2], points=2**12)


def assert_agrees(network, expected, expected_errors, design="kerdock", precision="mixed"):
    values, errors = estimates(total_of(network, Spec(design, precision, "pairs", (2,)), 5e5))
    for family in values:
        present = expected_errors[family] > 1e-20
        z = (values[family] - expected[family])[present] / np.hypot(errors[family], expected_errors[family])[
            present
        ]
        assert np.abs(z).max() < 6
        assert np.sqrt(np.mean(z**2)) < 2


@pytest.mark.parametrize("activation", TEXTBOOK)
def test_the_definitions_are_the_textbooks(activation):
    z = np.linspace(-8, 8, 161)
    np.testing.assert_allclose(activate(activation, z), TEXTBOOK[activation](z), atol=1e-14)


@pytest.mark.parametrize("activation", OTHERS)
def test_every_statistic_agrees_with_a_float64_monte_carlo(activation):
    network, expected, errors = example(activation)
    assert_agrees(network, expected, errors)
    exact = first_layer_cumulants(network.weights[0], network.biases[0], activation)
    assert np.all(np.abs(exact - expected["neuron"][:, 0]) <= 5.5 * errors["neuron"][:, 0])


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("activation", ["abs", "gelu"])
def test_every_design_is_unbiased_without_biases(activation, design):
    assert_agrees(*example(activation, biased=False), design)


@pytest.mark.parametrize("activation", ["gelu", "tanh", "heaviside"])
def test_error_bars_are_calibrated(activation):
    # 30 replicates and at least 3 degrees of freedom in each give a ratio a standard error of 0.15.
    network = example(activation)[0]
    specs = [Spec(stats="pairs", pair_layers=(2,), replicate=k) for k in range(30)]
    values, errors = zip(*(estimates(total_of(network, spec, 1)) for spec in specs), strict=True)
    for family, part in (("neuron", np.s_[:8, 2, :12]), ("pair", np.s_[:, 0, :12, :12])):
        actual = np.var([table[family][part] for table in values], axis=0, ddof=1)
        ratios = actual / np.mean([table[family][part] ** 2 for table in errors], axis=0)
        assert np.all(np.abs(np.median(ratios.reshape(len(ratios), -1), axis=1) - 1) < 4 * 0.15)


@pytest.mark.parametrize("last", ["relu", "heaviside"])
def test_a_pre_activation_of_exactly_zero_does_not_fire(last):
    """Two ReLUs are both silent at a quarter of the points."""
    rng = np.random.default_rng(2)
    network = Network.from_weights([np.eye(2), rng.uniform(0.1, 3, (2, 16))], activations=["relu", last])
    values, errors = (table["neuron"][:, 1] for table in estimates(total_of(network, Spec(), 1e6)))
    for row in (8, 0) if last == "heaviside" else (8,):
        assert np.all(np.abs(values[row] - 0.75) < 5 * errors[row])
        assert errors[row].max() < 0.001


@pytest.mark.parametrize("activation", ["sigmoid", "gelu"])
def test_fluctuations_of_a_millionth_of_the_mean_are_resolved(activation):
    rng = np.random.default_rng(3)
    weights, biases = rng.standard_normal((3, 8, 8)) / 500, rng.standard_normal((3, 8))
    network = Network.from_weights(weights, biases, activations=activation)
    expected, errors = plain_monte_carlo(network, [2], points=2**12)
    assert np.median(np.abs(expected["neuron"][4, 2]) / expected["neuron"][5, 2] ** 0.5) > 1e6
    assert_agrees(network, expected, errors)


def test_a_rare_threshold_is_inside_the_error_bar_of_what_it_feeds():
    network = Network.from_weights(
        [[[1.0, 1.0]], [[1e4], [1.0]]], [[-4.9, 0], [0.0]], activations="heaviside,linear"
    )
    values, errors = estimates(total_of(network, Spec(), 1))
    assert abs(values["neuron"][0, 1, 0] - (0.5 + 1e4 * 4.79e-7)) < 3 * errors["neuron"][0, 1, 0]
    assert errors["neuron"][0, 1, 0] > 1e4 * 4.79e-7


def test_the_trial_takes_a_closer_copy_where_the_design_gains_more():
    def cheapest(activation):
        network = Network.from_seed(0, 256, 4, [activation] * 3 + ["linear"])
        return Sampler(network, Spec(stats="means"), int8_device()).levels

    smooth, kinked = cheapest("sigmoid"), cheapest("relu")
    assert kinked[0].precision == "int8"
    assert smooth[0].precision != "int8" or smooth[1].rows > 2 * kinked[1].rows


def test_arcs_networks_have_their_published_means(shared, tmp_path):
    stored, ratios = np.load(shared / "arc-networks.npz"), []
    for name in sorted({key.partition("/")[0] for key in stored if "/" in key}):
        weights, biases, activations = (stored[f"{name}/{it}"] for it in ("weights", "biases", "activations"))
        cluster.bake(
            tmp_path, [Network.from_weights(weights, biases, name, activations)], samples=1e6, stats="means"
        )
        ours = truth.open(tmp_path)[name].isel(layer=-1)
        z = (ours.means - stored[f"{name}/means"]) / np.hypot(ours.means_se, stored[f"{name}/means_se"])
        assert np.abs(z).max() < 5
        ratios.append(float(np.mean(z**2)))
    assert len(ratios) == 7
    assert abs(np.mean(ratios) - 1) < 4 * 0.2  # each has about 8 degrees of freedom


def test_activations_are_part_of_a_networks_identity_and_are_stored(tmp_path):
    relu, linear = Network.from_seed(7, 8, 3), Network.from_seed(7, 8, 3, "relu,relu,linear")
    np.testing.assert_array_equal(relu.weights, linear.weights)
    own = Network.from_weights(relu.weights, activations=["tanh", "tanh", "linear"])
    networks = [relu, linear, own, Network.from_seed(7, 8, 4, "gelu,tanh,tanh,linear")]
    assert len({it.sha256 for it in networks}) == 4
    assert [it.name for it in networks[1::2]] == ["8x3-7-relu-linear", "8x4-7-gelu-tanh.2-linear"]
    cluster.bake(tmp_path, networks, samples=1, stats="means")
    assert not problems_of(tmp_path)
    for network in networks:
        assert truth.open(tmp_path).network(network.name).sha256 == network.sha256
        assert truth.open(tmp_path)[network.name].activations == ",".join(network.activations)
    assert truth.open(tmp_path)[linear.name].means[-1].min() < 0
    with pytest.raises(UserError, match="other weights"):
        cluster.bake(tmp_path, [Network.from_weights(relu.weights, name=own.name)], samples=1)


@pytest.mark.parametrize("activation", sorted(ACTIVATIONS.keys() - {"square"}))
def test_seeded_weights_keep_the_pre_activations_near_their_first_size(activation):
    points = np.random.default_rng(0).standard_normal((64, 512))
    sizes = [np.mean(z**2) for z, _ in Network.from_seed(1, 512, 3, activation).forward(points)]
    assert 0.7 < sizes[-1] / sizes[0] < 1.4


@pytest.mark.parametrize(
    ("given", "cause"), [("swish", "unknown activation"), ("relu,gelu", "do not fit"), ([], "do not fit")]
)
def test_wrong_activations_are_refused(given, cause):
    with pytest.raises(UserError, match=cause):
        Network.from_seed(0, 8, 3, given)
