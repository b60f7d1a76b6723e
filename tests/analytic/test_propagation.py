import contextlib
import functools
import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import analytic
from analytic.frames import to_frame, to_network
from analytic.portable.engine import mean_radius
from analytic.portable.taps import TAPS
from sampling import Network, UserError

GUARDED = [
    name for name, engine in analytic.PRESETS.items() if engine.settings.damped and name != "covariance"
]
pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")


def seeded(width, depth, seed=0):
    return [matrix.copy() for matrix in Network.from_seed(seed, width, depth).weights]


def sampled(weights, points=40_000):
    """The last layer's means and their mean squared standard error, from antithetic points on the sphere."""
    inputs = len(weights[0])
    h = np.random.default_rng(0).standard_normal((points // 2, inputs))
    h *= np.sqrt(inputs) * mean_radius(inputs) / np.linalg.norm(h, axis=1, keepdims=True)
    h = np.concatenate([h, -h])
    for matrix in weights:
        h = np.maximum(h @ matrix, 0)
    pairs = (h[: points // 2] + h[points // 2 :]) / 2
    return pairs.mean(0), pairs.var(0).mean() / len(pairs)


def edited(edit):
    weights = seeded(64, 5)
    edit(weights)
    return weights


DEGENERATE = {
    "a zero column": lambda: edited(lambda w: w[2][:, 3].fill(0)),
    "a zero first column": lambda: edited(lambda w: w[0][:, 3].fill(0)),
    "a zero layer": lambda: edited(lambda w: w[2].fill(0)),
    "a dead layer": lambda: edited(lambda w: np.copyto(w[2], -np.abs(w[2]))),
    "a linear layer": lambda: edited(lambda w: np.abs(w[2], out=w[2])),
    "equal columns": lambda: edited(lambda w: np.copyto(w[1], w[1][:, :1].copy())),
    "a tiny column": lambda: edited(lambda w: np.multiply(w[1][:, 5], 1e-8, out=w[1][:, 5])),
    "width 1": lambda: seeded(1, 3, seed=3),
    "width 4": lambda: seeded(4, 6),
    "depth 1": lambda: seeded(16, 1),
    "depth 64": lambda: seeded(32, 64),
    "small weights": lambda: [matrix * np.float32(1e-3) for matrix in seeded(64, 16)],
    "large weights": lambda: [matrix * np.float32(1e3) for matrix in seeded(64, 16)],
    "identities": lambda: [np.eye(8, dtype=np.float32)] * 4,
}


@functools.cache
def degenerate(name):
    weights = DEGENERATE[name]()
    return weights, *sampled(weights)


@pytest.mark.parametrize("preset", GUARDED)
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_networks_are_no_worse_than_by_covariance_propagation(name, preset):
    weights, truth, noise = degenerate(name)
    means = analytic.propagate(weights, preset).means
    assert np.isfinite(means).all()
    assert means.min() >= 0
    baseline = np.mean((analytic.propagate(weights, "covariance").means[-1] - truth) ** 2)
    assert np.mean((means[-1] - truth) ** 2) <= baseline * 1.001 + 9 * noise + 1e-12


def test_each_richer_preset_is_nearer_to_sampled_means():
    weights = seeded(64, 6, seed=1)
    truth, noise = sampled(weights, 400_000)
    errors = {
        name: np.mean((analytic.propagate(weights, name).means[-1] - truth) ** 2) for name in analytic.PRESETS
    }
    assert errors["covariance"] > 5 * errors["k3-simple"] > 50 * noise
    assert errors["k3-simple"] > 1.5 * max(errors["accurate"], errors["default"])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(GUARDED), st.lists(st.integers(1, 40), min_size=2, max_size=9), st.floats(-6, 6))
def test_any_shape_gives_finite_means_that_scale_with_the_weights(preset, sizes, exponent):
    rng, scale = np.random.default_rng(sizes), 10.0**exponent
    weights = [rng.standard_normal(shape) for shape in pairwise(sizes)]
    means = analytic.propagate(weights, preset).means
    scaled = analytic.propagate([weights[0] * scale, *weights[1:]], preset).means
    assert [np.isfinite(row).sum() for row in means] == sizes[1:]
    np.testing.assert_allclose(scaled / scale, means, atol=2e-3 * np.nanmax(means))


def test_rescaling_neurons_without_changing_the_function_keeps_the_accuracy():
    weights = seeded(96, 5, seed=2)
    means, rough = (analytic.propagate(weights, preset).means[-1] for preset in ("default", "covariance"))
    units = 10 ** np.random.default_rng(0).uniform(-4, 4, 96).astype(np.float32)
    weights[2], weights[3] = weights[2] * units, weights[3] / units[:, None]
    assert np.mean((analytic.propagate(weights).means[-1] - means) ** 2) < np.mean((rough - means) ** 2) / 30


def test_a_network_too_deep_for_its_width_warns_and_ends_as_covariance_propagation():
    with pytest.warns(analytic.DampedWarning, match="covariance propagation"):
        result = analytic.propagate(seeded(16, 32), states=True)
    assert result.trust[0] == 1
    assert result.trust[-1] == 0
    np.testing.assert_array_equal(
        result.means[-1], analytic.propagate(seeded(16, 32), "covariance").means[-1]
    )


def test_an_ordinary_network_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert analytic.propagate(seeded(128, 8)).trust.min() == 1


@pytest.mark.parametrize("weights", [seeded(16, 32), [matrix * 1000 for matrix in seeded(32, 8)]])
def test_k3_simple_refuses_where_it_diverges(weights):
    with pytest.raises(UserError, match="diverges at layer"):
        analytic.propagate(weights, "k3-simple")


def sparse(seed):
    rng = np.random.default_rng(seed)
    return list(np.float32(rng.standard_normal((5, 96, 96)) * (rng.random((5, 96, 96)) < 0.04) * 0.75))


@pytest.mark.parametrize("preset", ["k3-simple", "recipe"])
@pytest.mark.parametrize("name", [*DEGENERATE, 0, 1, 2])
def test_an_unguarded_preset_is_near_the_truth_or_says_that_it_is_not(name, preset):
    weights = degenerate(name)[0] if name in DEGENERATE else sparse(name)
    truth = degenerate(name)[1] if name in DEGENERATE else sampled(weights)[0]
    with warnings.catch_warnings(), contextlib.suppress(UserError, analytic.DampedWarning):
        warnings.simplefilter("error", analytic.DampedWarning)
        error = analytic.propagate(weights, preset).means[-1] - truth
        assert np.linalg.norm(error) <= 0.25 * np.linalg.norm(truth) + 1e-5


@pytest.mark.parametrize(
    ("weights", "preset", "cause"),
    [
        ([], "default", "depth 0"),
        (np.eye(3), "default", "shape"),
        ([np.eye(3), np.eye(4)], "default", "3 outputs"),
        ([np.full((2, 2), np.nan)], "default", "finite real"),
        ([np.eye(2) * 1j], "default", "finite real"),
        (Network.from_seed(0, 4, 2, "gelu"), "default", "not gelu: use covariance or k3-simple"),
        ([np.eye(2) * 1e150] * 3, "default", "overflow"),
        ([np.eye(2)], "best", "no preset 'best'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(weights, preset, cause):
    with pytest.raises(UserError, match=cause):
        analytic.propagate(weights, preset)


def test_states_are_in_the_networks_own_order_and_units():
    weights = [matrix * 1000 for matrix in seeded(64, 4, seed=4)]
    result = analytic.propagate(weights, states=True)
    before, last = result.states[-2:]
    np.testing.assert_allclose(last.pre["mean"], before.post["mean"] @ weights[-1], atol=1e-5 * 1e12)
    np.testing.assert_allclose(last.post["mean"] * mean_radius(64), result.means[-1], rtol=1e-6)
    np.testing.assert_allclose(last.taps["a"], last.pre["mean"] / np.sqrt(last.pre["variance"]), rtol=1e-4)
    np.testing.assert_allclose(result.means, analytic.propagate(weights).means, rtol=1e-6)
    assert tuple(last.taps) == TAPS


def test_hooks_that_return_the_engines_own_values_change_nothing():
    class RoundTrip(analytic.Hooks):
        def before(self, pre, legs):
            names = ("variance", "k3", "k4", "cov", "k21", "k31", "k22")
            found = {name: to_network(pre.frame, name, getattr(pre, name), 64) for name in names}
            return replace(pre, **{name: to_frame(pre.frame, name, values) for name, values in found.items()})

    weights = [matrix.astype(np.float64) * 50 for matrix in seeded(64, 8, seed=5)]
    means = analytic.propagate(weights).means
    np.testing.assert_allclose(analytic.propagate(weights, hooks=RoundTrip()).means, means, rtol=1e-9)


@pytest.mark.parametrize("library", ["numpy", "torch", "flopscope.numpy"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
def test_xp_is_an_array_librarys_own_module(library, dtype, tolerance):
    weights = [matrix.astype(dtype) for matrix in seeded(48, 3)]
    usual, found = (
        analytic.propagate(weights, states=True, xp=xp) for xp in (None, pytest.importorskip(library))
    )
    np.testing.assert_allclose(found.means, usual.means, atol=tolerance)
    np.testing.assert_allclose(found.states[-1].pre["k3"], usual.states[-1].pre["k3"], atol=10 * tolerance)


def test_another_xp_is_refused():
    with pytest.raises(UserError, match="give the module numpy, torch"):
        analytic.propagate([[[1.0]]], xp="numpy")
