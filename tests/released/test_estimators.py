"""What each preset and baseline gives and is billed. A change here changes users' figures."""

from pathlib import Path

import flopscope
import numpy as np
import pytest

import analytic
from sampling import Network
from sampling.portable import baselines
from sampling.portable.namespace import FlopscopeNamespace
from sampling.sobol_table import sobol_directions
from tests.billing import billed

RELEASED = np.load(Path(__file__).with_name("learned") / "means.npz")
"""Last layers' means from commit 6480880."""
WEIGHTS = [matrix.astype(float) for matrix in Network.from_seed(100, 96, 12).weights]
PINS = {
    "covariance": (41.755185168, 43_311_912),
    "k3-simple": (40.679585756, 689_806_752),
    "recipe": (40.730851422, 795_001_963),
    "yoo": (40.671921669, 424_488_868),
    "accurate": (40.789433176, 502_246_256),
    "default": (40.797539506, 377_775_712),
    "corrected": (40.797539506, 377_775_712),
}
"""The sum of the last layer's means, and the bill."""
BASELINE_BILLS = {
    "iid": 19_932_896,
    "antithetic": 19_960_640,
    "whitened": 19_936_949,
    "lattice": 19_797_468,
    "sobol": 19_865_600,
    "frames": 19_515_875,
    "kerdock": 19_624_969,
    "best-sampler": 19_627_049,
}


@pytest.mark.parametrize("name", ["covariance", "k3-simple", "recipe", "yoo"])
def test_a_preset_that_is_not_fitted_gives_its_released_means(name):
    means = analytic.propagate(WEIGHTS, name).means[-1]
    np.testing.assert_allclose(means, RELEASED[f"{name}/96x12"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", analytic.PRESETS)
def test_a_preset_keeps_its_output_and_its_bill(name):
    total, flops = PINS[name]
    assert analytic.propagate(WEIGHTS, name).means[-1].sum() == pytest.approx(total, abs=1e-7)
    assert billed(WEIGHTS, name)[1].flops_used == pytest.approx(flops, rel=0.01)  # rounding can move a cut


@pytest.mark.parametrize("name", baselines.BASELINES)
def test_a_baseline_draws_its_released_points(name):
    weights = list(map(FlopscopeNamespace(flopscope).array, Network.from_seed(100, 32, 5).weights))
    with flopscope.BudgetContext(10**9, quiet=True) as meter:
        means = np.array(
            baselines.estimate(flopscope, weights, name, 7, 10**9, 2 * 10**7, sobol_directions(32))
        )
    # Other points would move these means by 1e-3 or more.
    np.testing.assert_allclose(means[-1], RELEASED[f"{name}/32x5"], rtol=0, atol=3e-5)
    assert meter.flops_used == pytest.approx(BASELINE_BILLS[name], rel=0.01)
