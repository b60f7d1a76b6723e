import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampling import Network
from truth.intervals import mean_interval, paired_ratio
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
