"""Networks unlike the official ones: every statistic lies within its error bar of a float64 value."""

import math
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import erfc

import cluster
import truth
from cluster.baking.goal import Goal
from sampling import Network, Spec, UserError
from sampling.gaussian import first_layer_cumulants
from sampling.kernels.cpu.processors import usable_processors
from sampling.sampler import Sampler
from tests.baking import estimates, int8_device, plain_monte_carlo, total_of
from truth.estimates.standard_errors import final_mse, final_mse_parts
from truth.estimates.total import Total

LIMIT = 6
"""Standard errors. Each test holds a few thousand correlated values to it."""
PRECISIONS = pytest.mark.parametrize(
    ("precision", "processor"),
    [
        pytest.param("float32", None, id="float32"),
        *(pytest.param("mixed", it, id=it.name) for it in usable_processors()),
    ],
)


def he(rng, sizes):
    return [rng.standard_normal((a, b)) * (2 / a) ** 0.5 for a, b in pairwise(sizes)]


def outliers(rng):
    """Each neuron has a scale of its own, which the next layer undoes."""
    weights, scales = he(rng, (8, 12, 12, 6)), [10.0 ** rng.uniform(-9, 9, n) for n in (12, 12, 6)]
    before = [np.ones(8), *scales]
    return [w * own / last[:, None] for w, own, last in zip(weights, scales, before, strict=False)], None


def extreme_scale(rng):
    scale = 10.0 ** rng.choice([-8, 8])
    biases = [rng.normal(0, 0.3, 10) * scale**k for k in (1, 2, 3)]
    return [w * scale for w in he(rng, (6, 10, 10, 10))], biases


def torch_default(rng):
    """Each layer shrinks the fluctuation by about 2.5, until |mean| / sd is 1e7."""
    depth = rng.integers(12, 21)
    return tuple([rng.uniform(-1, 1, shape) / 4 for _ in range(depth)] for shape in ((16, 16), 16))


def positive(rng):
    """Without biases, and all but linear in the first layer's sum."""
    return [rng.standard_normal((20, 30)), *(rng.uniform(0, 0.1, (30, 30)) for _ in range(2))], None


def sparse(rng):
    """Many neurons are exactly zero at many points, and some at all."""
    return [3 * w * (rng.random(w.shape) < 0.15) for w in he(rng, (16,) * 5)], None


@cache
def drawn(kind, seed):
    network = Network.from_weights(*kind(np.random.default_rng(seed)))
    return network, *plain_monte_carlo(network, [network.depth - 1], batches=48, points=2**12)


@PRECISIONS
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", [outliers, extreme_scale, torch_default, positive, sparse])
def test_every_statistic_agrees_with_a_float64_monte_carlo(kind, seed, precision, processor):
    network, expected, expected_errors = drawn(kind, seed)
    spec = Spec(precision=precision, stats="pairs", pair_layers=(network.depth - 1,))
    values, errors = estimates(total_of(network, spec, 4e5, int8_device(processor)))
    active = expected["neuron"][8]
    for family in values:
        compared = expected_errors[family] > 0
        if family == "neuron":  # the plain run has no error bar worth the name for a rare crossing
            compared[:4] &= active > 0.01
            compared[8] &= np.abs(active - 0.5) < 0.49
        gap, own, other = (
            it[compared]
            for it in (values[family] - expected[family], errors[family], expected_errors[family])
        )
        assert np.abs(gap / np.hypot(own, other)).max() < LIMIT
        assert np.median(own / other) < 1.5


def ridge(knots, slopes, padding=0):
    """sum(slope * relu(x0 - knot)) through two more layers, and its exact cumulants by quadrature."""
    first = np.zeros((1 + padding, len(knots)))
    first[0] = 1
    network = Network.from_weights(
        [first, np.array(slopes)[:, None], [[1.0]]], [-np.array(knots), [0.0], [0.0]]
    )
    x = np.linspace(-9, 9, 360_001)
    density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi) * (x[1] - x[0])
    y = np.maximum(np.maximum(x[:, None] + network.biases[0], 0) @ network.weights[1][:, 0].astype(float), 0)
    m2, m3, m4 = ((y - y @ density) ** p @ density for p in (2, 3, 4))
    return network, np.array([y @ density, m2, m3, m4 - 3 * m2 * m2])


def rare_neuron(rng):
    return ridge([0, rng.uniform(3.3, 5.2)], [1, 10 ** rng.uniform(1, 4)], rng.integers(8))


def rarely_off(rng):
    """x + 6 less relu(x + a), times a large weight, is constant but for a rare event."""
    a, weight = rng.uniform(3.5, 4.5), 2.0 ** rng.integers(5, 11)
    return ridge([0, -8, -a], [1, weight, -weight], rng.integers(8))


def exponential(rng):
    """What training on exp(x) gives: ever larger slopes at ever rarer knots."""
    knots = np.sort(rng.uniform(-3, 4.5, 24))
    return ridge(knots, np.diff(np.exp(knots), prepend=0), rng.integers(3))


@PRECISIONS
@pytest.mark.parametrize("kind", [rare_neuron, rarely_off, exponential])
def test_a_rare_event_is_inside_the_error_bars_of_all_that_it_feeds(kind, precision, processor):
    for seed in range(8):
        network, exact = kind(np.random.default_rng(seed))
        values, errors = estimates(
            total_of(network, Spec(precision=precision), 1e5 * (1 + seed % 3), int8_device(processor))
        )
        for rows in (slice(4), slice(4, 8)):
            assert np.all(
                np.abs(values["neuron"][rows, -1, 0] - exact) < LIMIT * errors["neuron"][rows, -1, 0]
            )


@pytest.mark.parametrize("precision", ["mixed", "float32"])
def test_an_error_goal_is_met_by_the_actual_error_despite_a_rare_neuron(precision):
    network, exact = ridge([0, 3.9], [1, 3000])
    gaps, mse = [], 2.5e-4
    for replicate in range(24):
        total = Total(network.sizes, Spec("kerdock", precision, "means", (), replicate))
        sampler = Sampler(network, total.spec, int8_device())
        while total.blocks < Goal(mse=mse).blocks(total):
            total = total.add(*sampler.sums(range(total.blocks, total.blocks + 1)))
        gaps.append(total.cumulants()["neuron"][0, -1, 0] - exact[0])
    assert abs(np.mean(gaps)) < 4 * (mse / 24) ** 0.5
    assert np.mean(np.square(gaps)) < mse * (1 + 4 * (2 / 24) ** 0.5)


def test_a_neuron_that_never_fired_is_not_zero_plus_or_minus_zero():
    network = Network.from_weights([np.eye(4), 1e3 * np.eye(4)[:, :1]], [np.zeros(4), [-5e3]])
    exact = 1e3 * (math.exp(-12.5) / math.sqrt(2 * math.pi) - 5 * erfc(5 / 2**0.5) / 2)
    total = total_of(network, Spec(), 1)
    values, errors = estimates(total)
    assert values["neuron"][0, 1, 0] == 0
    assert exact < errors["neuron"][0, 1, 0] == pytest.approx(final_mse(total) ** 0.5)
    assert np.all(errors["neuron"][:, 1, 0] > 0)


def test_a_neuron_out_of_reach_does_not_widen_the_error_bars_of_what_it_feeds():
    (plain, _), (beside, _) = ridge([0, 100], [1, 0]), ridge([0, 100], [1, 1e6])
    one, other = (final_mse(total_of(network, Spec(), 1e6)) for network in (plain, beside))
    assert 0.3 < other / one < 3


@pytest.mark.parametrize(("inputs", "samples"), [(32, 1e6), (70, 33 * 66_048)], ids=["plain", "calibrated"])
def test_one_large_neuron_leaves_its_neighbours_error_bars_alone(inputs, samples):
    weights, found = he(np.random.default_rng(1), (inputs, 16, 16)), []
    for scale in (1, 1e6):
        weights[-1][:, 0] *= scale
        found.append(
            estimates(total_of(Network.from_weights(weights), Spec(), samples))[1]["neuron"][:, -1, 1:]
        )
    assert np.all(np.abs(np.log(np.median(found[1] / found[0], axis=1))) < 0.5)


def test_the_longer_bake_is_served_even_if_the_shorter_was_luckier(tmp_path):
    network, _ = ridge([4.3], [1])
    cluster.bake(tmp_path, [network], samples=3e6, stats="means", design="antithetic")
    cluster.bake(tmp_path, [network], samples=1e6, stats="means", replicate=1)
    cluster.bake(tmp_path, [network], samples=1e5, stats="means", replicate=2)
    assert truth.open(tmp_path)[network.name].design == "antithetic"


def test_an_error_below_the_rounding_is_refused(tmp_path):
    network = Network.from_weights([np.ones((1, 1)), np.ones((1, 1))], [[1e3], [0.0]])
    with pytest.raises(UserError, match="rounding"):
        cluster.bake(tmp_path, [network], mse=1e-20)


def test_blocks_about_other_centres_add_up_to_the_same_cumulants(monkeypatch):
    network, spec = drawn(torch_default, 0)[0], Spec("kerdock", "float32", "pairs", (9,))
    usual = Sampler(network, spec, int8_device())
    monkeypatch.setattr("sampling.kernels.pilot.PLAIN", 512)
    other = Sampler(network, spec, int8_device())
    (first,), (second,), (moved,) = usual.sums(range(1)), usual.sums(range(1, 2)), other.sums(range(1, 2))
    assert not np.array_equal(moved.scales.origin, first.scales.origin)
    start = Total(network.sizes, spec).add(first)
    (values, errors), (found, _) = estimates(start.add(second)), estimates(start.add(moved))
    for family in values:
        assert np.all(np.abs(found[family] - values[family]) <= 0.05 * errors[family])


@pytest.mark.parametrize("ratio", [1e3, 1e7, -1e7])
def test_layer_0s_closed_form_holds_far_from_zero(ratio):
    found = first_layer_cumulants(np.full((1, 1), 2, np.float32), np.array([2 * ratio], np.float32))[:4, 0]
    np.testing.assert_allclose(found, [2 * ratio, 4, 0, 0] if ratio > 0 else 0, atol=1e-8)


@pytest.mark.parametrize("gap", [2.0**-12, 2.0**-16])
@pytest.mark.parametrize("output", ["relu", "heaviside"])
def test_the_sign_of_a_difference_of_nearly_equal_neurons(gap, output):
    """z = relu(x + gap y) - relu(x) is positive if y > 0 and x > -gap y."""
    network = Network.from_weights([[[1, 1], [gap, 0]], [[1], [-1]]], activations=["relu", output])
    values, errors = (it["neuron"][:, 1, 0] for it in estimates(total_of(network, Spec(), 1e6)))
    rows = [8, 0] if output == "heaviside" else [8]
    assert np.all(np.abs(values[rows] - 0.25 - gap / 2 / np.pi) < LIMIT * errors[rows])
    assert np.all(errors[rows] < 3e-4 + 1e-6 / gap)


@pytest.mark.parametrize("gap", [2.0**-12, 2.0**-16, 2.0**-21, 2.0**-28])
@pytest.mark.parametrize("middle", ["relu", "heaviside"])
@pytest.mark.parametrize(("first", "beside"), [("relu", 0), ("relu", -1), ("tanh", 0)])
def test_nearly_equal_neurons_that_cancel_are_inside_the_error_bars_of_all_that_they_feed(
    first, beside, middle, gap
):
    """A third neuron `beside` them hides their tiny difference, except where it is silent."""
    rng = np.random.default_rng(0)
    weights = he(rng, (6, 8, 4, 4, 3))
    weights[0][:, 1] = weights[0][:, 0] + gap * rng.standard_normal(6)
    weights[1][:, 0] = 1, -1, beside, 0, 0, 0, 0, 0
    weights[2][0], weights[2][1:, 0] = np.array([1, -1, 3, 1]) / (1 if beside or middle != "relu" else gap), 0
    network = Network.from_weights(weights, activations=[first, middle, "relu", "relu"])
    expected, spread = (it["neuron"] for it in plain_monte_carlo(network, [], batches=32, points=2**12))
    values, errors = (it["neuron"] for it in estimates(total_of(network, Spec(), 2e5)))
    compared = (spread > 0) & (expected[8] > 0.01)
    assert np.all((np.abs(values - expected) < LIMIT * np.hypot(errors, spread))[compared])


@pytest.mark.parametrize(("width", "depth", "activation"), [(8, 48, "relu"), (64, 24, "heaviside")])
def test_rounding_does_not_pile_up_in_an_ordinary_deep_network(width, depth, activation):
    for seed in range(3):
        total = total_of(Network.from_seed(seed, width, depth, activation), Spec(stats="means"), 1)
        spread, _, rounding = final_mse_parts(total)
        assert rounding <= spread / 100
