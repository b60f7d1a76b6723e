import numpy as np
import pytest

from sampling import Network, Spec
from sampling.kernels.cpu.pairs import CHUNK, CpuPairs
from sampling.kernels.cpu.processors import usable_processors
from sampling.moments import PAIR_ORDERS
from sampling.sampler import Sampler
from tests.baking import estimates, int8_device, total_of


def rounded_sums(centred, rng, levels=None):
    joint = np.zeros((4, centred.shape[1], centred.shape[1]))
    CpuPairs("int8", levels or usable_processors()[0].int8_levels).add(centred, 0.5, joint, rng)
    return joint


def exact_sums(centred):
    wide = centred.astype(np.float64)
    return np.array([0.5 * (wide**a).T @ wide**b for a, b in PAIR_ORDERS])


@pytest.mark.parametrize("levels", sorted({it.int8_levels for it in usable_processors()}))
def test_rounded_products_are_unbiased_even_where_an_outlier_leaves_the_rest_below_one_code(levels):
    rng, repeats = np.random.default_rng(0), 400
    centred = (rng.exponential(size=(200, 16)) * 10.0 ** rng.integers(-8, 8, 16)).astype(np.float32)
    centred[0] *= 30
    found = np.array([rounded_sums(centred, rng, levels) for _ in range(repeats)])
    errors = (found.mean(axis=0) - exact_sums(centred)) / found.std(axis=0, ddof=1) * repeats**0.5
    assert np.abs(errors).max() < 6


def test_rounding_adds_a_few_percent_to_the_variance_of_gaussian_points():
    rng, allowed = np.random.default_rng(1), 0.02 if usable_processors()[0].dot else 0.04
    centred = rng.standard_normal((2 * CHUNK + 5, 48), np.float32)
    gaps = (rounded_sums(centred, rng) - exact_sums(centred)) / 0.5
    assert np.all(np.mean(gaps**2, axis=(1, 2)) / len(centred) < allowed * np.array([1, 2, 6, 4]))


def test_a_constant_neuron_has_no_products():
    centred = np.random.default_rng(2).standard_normal((50, 16), np.float32)
    centred[:, 3] = 0
    joint = rounded_sums(centred, np.random.default_rng(3))
    assert np.abs(joint[:, 3]).max() < 1e-30 > np.abs(joint[:, :, 3]).max()


@pytest.mark.parametrize("precision", ["mixed", "float32"])
def test_slices_are_symmetric_and_their_diagonals_are_the_neurons_cumulants(precision):
    values, _ = estimates(
        total_of(Network.from_seed(3, 21, 3), Spec("kerdock", precision, "pairs", (1, 2)), 1)
    )
    cov, _, _, k22 = values["pair"]
    np.testing.assert_allclose([cov, k22], [cov.mT, k22.mT], atol=1e-12)
    diagonals = np.diagonal(values["pair"], axis1=2, axis2=3)
    np.testing.assert_allclose(diagonals, values["neuron"][[5, 6, 7, 7], 1:], atol=1e-12)


def test_a_blocks_slices_have_the_same_bits_alone_and_after_others():
    network, spec = Network.from_seed(4, 20, 2), Spec(stats="pairs", pair_layers=(1,))
    after = Sampler(network, spec, int8_device()).sums(range(3))[-1]
    (alone,) = Sampler(network, spec, int8_device()).sums(range(2, 3))
    np.testing.assert_array_equal(alone.moments["pair"], after.moments["pair"])
