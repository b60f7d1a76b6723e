import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampling import Network
from truth.intervals import fitted_exponent, mean_interval, paired_ratio
from truth.neuron_states import sampled_saturation, saturation, shares, split_by_state

TRIALS = 600
"""A coverage near 0.94 is then known to 0.01, so the bounds below are four standard errors away."""


def errors(rng, networks):
    """Two samplers' MSEs, of means 0.8 and 1: a scale for each network, and three degrees of freedom."""
    scale = rng.lognormal(-0.125, 0.5, networks)
    return [mean * scale * rng.chisquare(3, networks) / 3 for mean in (0.8, 1)]


@pytest.mark.parametrize("networks", [8, 40])
def test_intervals_cover_skewed_errors(networks):
    rng = np.random.default_rng(0)
    trials = [errors(rng, networks) for _ in range(TRIALS)]
    assert 0.87 < np.mean([not mean_interval(b + 3, 3).excludes(1) for _, b in trials]) < 0.99
    assert 0.88 < np.mean([not mean_interval(b).excludes(1) for _, b in trials]) < 0.99
    assert 0.89 < np.mean([not paired_ratio(a, b).interval.excludes(0.8) for a, b in trials]) < 0.99


def test_pairing_sees_a_small_gain_among_very_different_networks():
    rng = np.random.default_rng(0)
    baseline = rng.lognormal(0, 1, 48)
    ratio = paired_ratio(baseline * rng.normal(0.79, 0.01, 48) + 5, baseline + 5, floor=5)
    assert ratio.significant
    assert str(ratio).startswith(("x0.78", "x0.79"))
    assert str(ratio).endswith("lower on 48 of 48")


def test_an_error_lost_in_the_noise_is_still_lower_than_a_large_one():
    rng = np.random.default_rng(0)
    assert paired_ratio(rng.normal(0, 1, 20), rng.normal(100, 10, 20)).significant
    assert paired_ratio([1, 2], [-1, 0]).interval is None


def test_one_network_has_no_interval():
    assert f"{mean_interval([2.0], 0.5):.1f}" == "1.5"
    assert not paired_ratio([1], [2]).significant


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(0, 1e3), st.floats(1e-9, 1e3)), min_size=2, max_size=9))
def test_an_interval_holds_its_value(pairs):
    values, baseline = np.array(pairs).T
    for interval in filter(None, [mean_interval(values, 1), paired_ratio(values, baseline).interval]):
        assert interval.low - 1e-9 <= interval.value <= interval.high + 1e-9 < np.inf


def test_neurons_are_split_at_two_deviations():
    saturations = saturation(np.array([-3.0, 0, 1, 5, 0, 1]), np.array([1.0, 1, 1, 4, 0, 0]))
    parts = split_by_state(np.array([1.0, 2, 3, 4, 0, 10]), saturations)
    assert shares([parts]) == pytest.approx({"dead": 0.05, "band": 0.25, "on": 0.7})


def test_sampled_saturation_matches_a_gaussian_layer():
    network = Network.from_weights([2 * np.eye(3)], [[-5, 0, 6]])
    np.testing.assert_allclose(sampled_saturation(network), [-2.5, 0, 3], atol=0.35)  # five standard errors


ERRORS = {
    "three degrees": lambda rng, shape: rng.chisquare(3, shape),
    "log-sd 1": lambda rng, shape: rng.lognormal(0, 1, shape),
    "log-sd 2": lambda rng, shape: rng.lognormal(0, 2, shape),
    "near the floor": lambda rng, shape: rng.chisquare(3, shape) - 1,
}


@pytest.mark.parametrize("networks", [4, 8, 32])
@pytest.mark.parametrize("errors", ERRORS)
def test_a_method_is_seldom_significantly_different_from_itself(networks, errors):
    """The better goes over the worse, as in `score`. The bound is 3.5 standard errors over 5%."""
    pairs = ERRORS[errors](np.random.default_rng(networks), (1500, 2, networks))
    assert np.mean([paired_ratio(*sorted(pair, key=np.mean)).significant for pair in pairs]) < 0.07


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_a_steady_gain_is_found_however_much_the_networks_differ(spread):
    rng = np.random.default_rng(0)
    for baseline in rng.lognormal(0, spread, (50, 8)):
        assert paired_ratio(baseline * 0.8 * rng.lognormal(0, 0.05, 8), baseline).significant


@pytest.mark.parametrize("networks", [3, 5, 9, 40])
def test_one_outlier_is_not_significant(networks):
    values = np.random.default_rng(0).lognormal(0, 0.1, networks)
    baseline = np.roll(values, 1)
    baseline[0] = 50 * networks
    assert not paired_ratio(values, baseline).significant


def test_a_few_very_different_networks_still_show_a_large_gain():
    baseline = np.array([1, 30, 4, 0.5])
    assert paired_ratio(baseline * [0.01, 0.02, 0.015, 0.03], baseline).significant
    assert paired_ratio([1e-4, -2e-4, 3e-4, -3e-4], baseline).significant


@pytest.mark.parametrize("networks", [1, 2, 8, 32])
def test_an_exponents_interval_holds_the_true_one(networks):
    """Of 1,000 sweeps, 95% should; 92% is four standard errors fewer."""
    rng, widths = np.random.default_rng(0), np.array([16, 32, 64, 128])
    errors = rng.chisquare(6, (1000, len(widths), networks)) / widths[:, None] ** 3
    assert 0.92 < np.mean([not fitted_exponent(widths, own).excludes(-3) for own in errors]) < 0.995
