"""Error bars against the spread between replicates. A layer's errors move together, so many are pooled."""

import numpy as np
import pytest

from sampling import Network, Spec
from sampling.designs import DESIGNS
from tests.baking import estimates, total_of
from truth.estimates.standard_errors import final_mse, is_calibrated


def variance_ratios(network, specs, samples):
    """For each statistic, the variance between replicates over the reported one, averaged over neurons."""
    totals = [total_of(network, spec, samples) for spec in specs]
    values, errors = zip(*map(estimates, totals), strict=True)
    ratios = []
    for family in values[0]:
        sampled = np.s_[:, 1:] if family == "neuron" else ...  # a reference has layer 0's closed form
        actual = np.var([table[family][sampled] for table in values], axis=0, ddof=1)
        reported = np.mean([table[family][sampled] ** 2 for table in errors], axis=0)
        seen = actual > 0
        ratios += [np.mean(a[s] / r[s]) for a, r, s in zip(actual, reported, seen, strict=True)]
    return np.array(ratios), totals[0]


@pytest.mark.parametrize("design", DESIGNS)
def test_error_bars_of_every_statistic_are_calibrated(design):
    # 40 replicates and at least 3 degrees of freedom in each give a ratio a standard error of 0.13.
    specs = [Spec(design, stats="pairs", pair_layers=(2,), replicate=k) for k in range(40)]
    ratios, _ = variance_ratios(Network.from_seed(4, 12, 3), specs, 1)
    assert len(ratios) == 13
    assert np.all(np.abs(ratios - 1) < 4 * 0.13)


def test_kerdock_error_bars_are_an_upper_bound_when_short_and_calibrated_when_long():
    rng = np.random.default_rng(0)
    network = Network.from_weights([rng.standard_normal((80, 32)) / 6, rng.standard_normal((32, 32)) / 4])
    specs = [Spec(stats="means", precision="float32", replicate=k) for k in range(10)]
    (short, _), total = variance_ratios(network, specs, 1)
    assert not is_calibrated(total)
    assert short < 0.6
    # 10 replicates of 64 neurons that are weakly correlated: a standard error of 0.1.
    (long, _), total = variance_ratios(network, specs, 32 * 66_048)
    assert is_calibrated(total)
    assert abs(long - 1) < 4 * 0.1


def test_a_neuron_that_never_fired_has_a_small_error_that_is_not_zero():
    weights = np.random.default_rng(1).standard_normal((8, 8))
    total = total_of(
        Network.from_weights([weights, weights], [np.zeros(8), np.eye(8)[0] * -200]), Spec(), 1e6
    )
    values, errors = estimates(total)
    assert values["neuron"][0, 1, 0] == 0
    assert 0 < errors["neuron"][0, 1, 0] < np.median(errors["neuron"][0, 1])
    assert final_mse(total) == pytest.approx(np.mean(errors["neuron"][0, 1] ** 2))
