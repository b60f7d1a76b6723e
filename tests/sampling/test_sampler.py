from functools import cache

import numpy as np
import pytest

import cluster
import truth
from sampling import Network, Spec, UserError
from sampling.designs import DESIGNS
from sampling.gaussian import first_layer_cumulants
from sampling.kernels.cpu.device import CpuDevice
from sampling.sampler import Sampler
from tests.baking import estimates, int8_device, plain_monte_carlo, total_of
from truth.estimates.total import Total


@cache
def example(biased):
    """A network with layers of different widths, and its plain Monte Carlo."""
    rng = np.random.default_rng(1)
    weights = [rng.standard_normal(shape) * (2 / shape[0]) ** 0.5 for shape in [(7, 18), (18, 21), (21, 12)]]
    network = Network.from_weights(weights, [rng.normal(0, 0.5, n) for n in (18, 21, 12)] if biased else None)
    return network, *plain_monte_carlo(network, [1, 2])


@pytest.mark.parametrize("biased", [False, True], ids=["homogeneous", "biases"])
@pytest.mark.parametrize(
    ("design", "precision"), [*((name, "mixed") for name in DESIGNS), ("kerdock", "float32")]
)
def test_every_statistic_agrees_with_a_float64_monte_carlo(design, precision, biased):
    network, expected, expected_errors = example(biased)
    sampler = Sampler(network, Spec(design, precision, "pairs", (1, 2)), int8_device())
    assert sampler.levels[0].precision == ("int8" if precision == "mixed" else "float32")
    values, errors = estimates(total_of(network, sampler.spec, 1e6, sampler=sampler))
    for family in values:
        present = expected_errors[family] > 0
        z = (values[family] - expected[family])[present] / np.hypot(errors[family], expected_errors[family])[
            present
        ]
        assert np.abs(z).max() < 6
        assert np.sqrt(np.mean(z**2)) < 2


@pytest.mark.parametrize("biased", [False, True])
def test_layer_0s_closed_form_agrees_with_a_float64_monte_carlo(biased):
    network, expected, errors = example(biased)
    exact = first_layer_cumulants(network.weights[0], network.biases[0] if biased else None)
    assert np.all(np.abs(exact - expected["neuron"][:, 0, :18]) < 5.5 * errors["neuron"][:, 0, :18])


def test_a_block_has_the_same_bits_alone_in_a_run_and_merged_into_its_round():
    network, spec = (
        Network.from_weights([np.random.default_rng(0).standard_normal((300, 16)), np.eye(16)]),
        Spec(),
    )
    sampler = Sampler(network, spec, int8_device())
    size = sampler.layout.round_blocks
    assert size > 1
    (merged,) = sampler.sums(range(size, 2 * size))
    fresh = Sampler(network, spec, int8_device())
    first, *rest = reversed(
        [fresh.sums(range(block, block + 1))[0] for block in reversed(range(size, 2 * size))]
    )
    added = sum(rest, first)
    np.testing.assert_array_equal(added.moments["neuron"], merged.moments["neuron"])
    np.testing.assert_array_equal(added.scatter["neuron"], merged.scatter["neuron"])


def test_blocks_past_2_to_the_32_points_are_fresh_and_unbiased():
    network, expected, errors = example(False)
    sampler = Sampler(network, Spec("lattice", stats="means"), CpuDevice())
    assert sampler.layout.samples(2**15) >= 2**32
    total = Total(network.sizes, sampler.spec)
    blocks = [sampler.sums(range(block, block + 1))[0] for block in (0, 2**15, 2**16, 2**26)]
    assert len({sums.moments["neuron"].tobytes() for sums in blocks}) == 4
    for sums in blocks:
        total = total.add(sums)
    values, own = (table["neuron"][0] for table in estimates(total))
    assert np.all(np.abs(values - expected["neuron"][0]) <= 5.5 * np.hypot(own, errors["neuron"][0]))


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_cumulants_survive_scales_whose_fourth_powers_leave_float32(scale):
    network, expected, expected_errors = example(False)
    scaled = Network.from_weights([weights * scale for weights in network.weights])
    values, errors = estimates(total_of(scaled, Spec(), 1e6))
    found, error = (table["neuron"][3, 2, :12] / scale**12 for table in (values, errors))
    assert np.all(
        np.abs(found - expected["neuron"][3, 2, :12])
        < 6 * np.hypot(error, expected_errors["neuron"][3, 2, :12])
    )


def test_activations_outside_float32_are_refused():
    with pytest.raises(UserError, match="rescale"):
        Sampler(Network.from_weights([np.eye(2) * 1e20] * 2), Spec(), CpuDevice())


def test_a_zero_column_and_a_dead_layer_give_zeros():
    first = np.random.default_rng(3).standard_normal((4, 4))
    first[:, 1] = 0
    values, errors = estimates(total_of(Network.from_weights([first, -np.ones((4, 4)), first]), Spec(), 1))
    assert not values["neuron"][:, 0, 1].any()
    assert np.abs(values["neuron"][:8, 2]).max() < 1e-12
    assert np.all(np.abs(values["neuron"][0, 1]) <= 5 * errors["neuron"][0, 1])
    assert np.isfinite(errors["neuron"]).all()


def test_heavy_tails_leave_the_int8_copys_k4_about_as_precise_as_float32s():
    network = Network.from_seed(1, 32, 8)

    def variance(precision):
        totals = (total_of(network, Spec(precision=precision, replicate=k), 1, CpuDevice()) for k in range(9))
        return np.median([estimates(total)[1]["neuron"][7, -1] ** 2 for total in totals], axis=0)

    assert np.mean(variance("mixed") / variance("float32")) < 1.8


@pytest.mark.parametrize("design", DESIGNS)
def test_a_bake_that_is_extended_has_the_bits_of_one_made_at_once(design, tmp_path):
    network = example(True)[0]
    for store, samples in (("twice", 1), ("twice", 4e5), ("once", 4e5)):
        cluster.bake(tmp_path / store, [network], samples=samples, design=design, workers=1)
    twice, once = (truth.open(tmp_path / store)[network.name] for store in ("twice", "once"))
    assert (once.design, once.calibrated) == (design, True)
    for name in ("post_cumulants", "post_cumulants_se"):
        np.testing.assert_array_equal(twice[name], once[name])
