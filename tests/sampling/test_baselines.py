from itertools import pairwise

import flopscope
import flopscope.numpy as fnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from sampling import Network
from sampling.portable import baselines, best, pruning
from sampling.portable.activations import ACTIVATIONS
from sampling.portable.baselines import BASELINES, BEST
from sampling.portable.library import Library
from sampling.portable.schedule import Schedule
from sampling.portable.sobol import BITS, Sobol
from sampling.sobol_table import sobol_directions

NUMPY = Library(np, ndtri)


def weights_for(sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.standard_normal(shape) * (2 / shape[0]) ** 0.5).astype("f") for shape in pairwise(sizes)]


def run(name, weights, flops, seed=0, budget=None):
    """The meter raises if the bill passes what is allowed."""
    arrays = weights.model(fnp.asarray) if isinstance(weights, Network) else list(map(fnp.asarray, weights))
    directions = sobol_directions(len(arrays[0]))
    with flopscope.BudgetContext(flops or budget, quiet=True) as meter:
        means = baselines.estimate(flopscope, arrays, name, seed, budget or flops, flops, directions)
    return np.asarray(means, np.float64), meter.flops_used


def plain_means(weights, points):
    activations, rows = np.random.default_rng(1).standard_normal((points, len(weights[0])), "f"), []
    for matrix in weights:
        activations = np.maximum(activations @ matrix, 0)
        rows.append((activations.mean(axis=0, dtype="f8"), activations.var(axis=0) / points))
    return np.moveaxis(np.array(rows), 1, 0)


@pytest.mark.parametrize("name", BASELINES)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(sizes=st.lists(st.integers(1, 80), min_size=2, max_size=6), exponent=st.floats(0, 8.3))
@example(sizes=[1, 1, 1, 1], exponent=6)
@example(sizes=[130, 129, 131, 140], exponent=8.5)
def test_no_baseline_passes_its_flops_on_any_shape(name, sizes, exponent):
    flops = int(min(10**exponent, 3e4 * sum(2 * a * b for a, b in pairwise(sizes))))
    means, bill = run(name, weights_for(sizes), flops)
    assert bill <= flops
    assert means.shape == (len(sizes) - 1, max(sizes[1:]))
    assert np.isfinite(means).all()


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_uses_nearly_all_of_its_flops(name):
    assert run(name, weights_for([100] * 7), 5 * 10**8)[1] > 0.95 * 5 * 10**8


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_are_unbiased(name):
    """Every layer's means over 60 seeds are within 5.5 standard errors of a long plain run."""
    weights = weights_for([12] * 5)
    reference, noise = plain_means(weights, 10**6)
    runs = np.array([run(name, weights, 15 * 10**5, seed)[0] for seed in range(60)])
    variance = runs.var(axis=0, ddof=1) / len(runs) + noise + 1e-10
    assert np.max(np.abs(runs.mean(axis=0) - reference) / np.sqrt(variance)) < 5.5


def test_better_designs_have_less_variance_for_the_same_flops():
    """With 24 seeds a variance is known to about 12%, and the true ratios are under 0.5."""
    weights = weights_for([64] * 5)
    variance = {
        name: np.var([run(name, weights, 16 * 10**7, seed)[0][-1] for seed in range(24)], axis=0).mean()
        for name in ("iid", "whitened", "frames", "kerdock", BEST)
    }
    assert max(variance["whitened"], variance["frames"]) < 0.75 * variance["iid"]
    assert max(variance["kerdock"], variance[BEST]) < 0.75 * variance["whitened"]


@pytest.mark.parametrize("name", ["lattice", "sobol", BEST])
def test_the_first_layer_is_exact(name):
    weights = weights_for([20, 30, 30, 30])
    exact = np.linalg.norm(weights[0], axis=0) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(run(name, weights, 10**7)[0][0], exact, rtol=1e-5)


def points_of(name, inputs, rows, widest=None):
    schedule = Schedule.of(name, inputs, widest or inputs, rows)
    return np.concatenate(list(schedule.first_layer(NUMPY, np.random, 3, np.eye(inputs, dtype="f"))))


def test_whitening_is_exact_at_full_rank_and_falls_back_below_it():
    points = points_of("whitened", 16, 16)
    np.testing.assert_allclose(points.T @ points / 16, np.eye(16), atol=1e-4)
    np.testing.assert_array_equal(points_of("whitened", 16, 15), points_of("antithetic", 16, 15))


def test_a_lattice_in_chunks_is_one_lattice_with_one_shift():
    np.testing.assert_array_equal(points_of("lattice", 4, 512, widest=2**16), points_of("lattice", 4, 512))


def test_the_direction_numbers_give_scipys_sequence():
    directions, gray = np.array(sobol_directions(9)), [k ^ (k >> 1) for k in range(64)]
    ours = [np.bitwise_xor.reduce(directions * (code >> np.arange(BITS)[:, None] & 1)) for code in gray]
    np.testing.assert_array_equal(np.array(ours) / 2**BITS, qmc.Sobol(9, scramble=False).random(64))


@pytest.mark.parametrize("seed", range(3))
def test_scrambled_sobol_points_are_still_a_net(seed):
    design = Sobol(5, 64, sobol_directions(5))
    uniform = ndtr(design.draw(NUMPY, np.random.default_rng(seed), np.eye(5)))
    assert all(len(set(column)) == 64 for column in (uniform * 64).astype(int).T)
    assert len({tuple(cell) for cell in (uniform[:, :2] * 8).astype(int)}) == 64


def test_pruning_cuts_the_bill_and_adds_little_error(monkeypatch):
    weights, budget = Network.from_seed(5, 64, 24).weights, 10**10
    pruned, bill = run(BEST, weights, None, budget=budget)
    monkeypatch.setattr(pruning, "BAR", -1.0)
    (whole, full_bill), (other, _) = (run(BEST, weights, None, seed, budget) for seed in (0, 1))
    assert bill < 0.8 * full_bill
    assert np.mean((pruned - whole) ** 2) < 0.1 * np.mean((other - whole) ** 2)


def test_best_sampler_stops_early_on_a_network_with_nothing_to_prune():
    weights = [np.abs(matrix) / 9 for matrix in weights_for([64] * 17)]
    weights[0] = weights_for([64, 64])[0]
    means, bill = run(BEST, weights, 3 * 10**8)
    assert 0.9 * 3 * 10**8 < bill <= 3 * 10**8
    np.testing.assert_allclose(means[-1], np.linalg.multi_dot([means[0], *weights[1:]]), rtol=1e-3)


@pytest.mark.parametrize("change", [1e-3, 1e3, 0.0])
def test_best_sampler_follows_the_scale_of_a_layer(change):
    weights = weights_for([32] * 7)
    scaled = [matrix * np.float32(change if layer == 2 else 1) for layer, matrix in enumerate(weights)]
    means = run(BEST, weights, 10**8)[0][-1]
    np.testing.assert_allclose(run(BEST, scaled, 10**8)[0][-1], change * means, atol=1e-3 * change)


def test_best_sampler_takes_a_whole_design_where_the_budget_allows_and_the_floor_elsewhere():
    budget = 272 * 10**9
    assert best.plan_for([256] * 33, budget // 10, budget).schedule.points == 256 * 258
    assert best.plan_for([1024] * 17, 2**41 // 10, 2**41).expected_price() < 0.11 * 2**41


def test_best_sampler_keeps_its_accuracy_through_hundreds_of_layers():
    weights = Network.from_seed(1, 64, 200).weights
    expected, variances = (rows[-1] for rows in plain_means(weights, 4000))
    means, _ = run(BEST, weights, 10**10)
    assert np.sum((means[-1] - expected) ** 2) < 5**2 * 2 * variances.sum()


def model_for(sizes, activations, bias):
    biases = [bias * np.cos(np.arange(size)) for size in sizes[1:]]
    return Network.from_weights(weights_for(sizes), biases, activations=activations)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("bias", [0, 1])
def test_the_bill_holds_for_every_activation(activation, bias):
    network = model_for([9, 14, 1, 7], activation, bias)
    for name in BASELINES:
        assert 0.7 * 10**6 < run(name, network, 10**6)[1] <= 10**6


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("activations", "bias"), [("square,tanh,linear", 0.5), ("abs,leaky_relu,linear", 0)])
def test_baselines_are_unbiased_with_and_without_homogeneity(name, activations, bias):
    """Within 5.5 standard errors over 40 seeds. In three dimensions a wrong radius is far outside that."""
    network = model_for([3, 6, 6, 6], activations, bias)
    layers = np.array(
        [h for _, h in network.forward(np.random.default_rng(1).standard_normal((4 * 10**5, 3)))]
    )
    runs = np.array([run(name, network, 5 * 10**5, seed)[0] for seed in range(40)])
    variance = runs.var(axis=0, ddof=1) / len(runs) + layers.var(axis=1) / layers.shape[1]
    assert np.max(np.abs(runs.mean(axis=0) - layers.mean(axis=1)) / np.sqrt(variance)) < 5.5
