"""The engine on networks with biases, uneven widths and other activations than ReLU."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import analytic
from sampling import Network, UserError
from sampling.gaussian import first_layer_cumulants
from sampling.portable.activations import ACTIVATIONS, Activation
from sampling.portable.namespace import TorchNamespace
from tests.billing import billed
from tests.harness import ROOT

ARC = ROOT.parent / "shared/data/arc-networks.npz"
ARC_NAMES = ("relu", "relu-biased", "gelu", "gelu-critical", "tanh-critical", "sigmoid", "threshold")


def network_of(activations, sizes=(40, 48, 56, 44, 10), bias=0.3, seed=0):
    rng = np.random.default_rng(seed)
    weights = [rng.standard_normal(shape) * (1.5 / shape[0]) ** 0.5 for shape in pairwise(sizes)]
    return Network.from_weights(
        weights, [bias * rng.standard_normal(n) for n in sizes[1:]], None, activations
    )


def final_errors(network, presets, points=400_000):
    """Each preset's final MSE against plain sampling, and that sampling's own."""
    inputs = np.random.default_rng(1).standard_normal((points, network.sizes[0]), dtype="f")
    *_, (_, output) = network.forward(inputs)
    means = [analytic.propagate(network, preset).means[-1, : network.sizes[-1]] for preset in presets]
    return np.mean((means - output.mean(0, dtype="f8")) ** 2, axis=1), output.var(0).mean() / points


@pytest.mark.skipif(not ARC.exists(), reason="ARC's networks are not beside this repository")
@pytest.mark.parametrize("name", ARC_NAMES)
def test_the_simple_presets_equal_arcs_on_its_networks(name):
    with np.load(ARC) as file:
        own = {key.split("/")[1]: file[key] for key in file if key.startswith(f"{name}/")}
    network = Network.from_weights(own["weights"], own["biases"], name, list(own["activations"]))
    for preset, theirs in (("covariance", own["k2"]), ("k3-simple", own["k3"])):
        ours = analytic.propagate(network, preset).means[-1]
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
        assert np.mean((ours - own["means"]) ** 2) <= 1.2 * np.mean((theirs - own["means"]) ** 2)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_first_layer_is_exact_for_small_large_and_silent_neurons(name):
    weights, bias = np.array([[0, 1e-4, 0.3, 1, 1, 1, 3.0]]), np.array([0.0, 2, -1, 0, 0.7, -9, 2])
    result = analytic.propagate([weights], "k3-simple", biases=[bias], activations=name, states=True)
    for found, exact in zip(
        result.states[0].post.values(), first_layer_cumulants(weights, bias, name), strict=False
    ):
        np.testing.assert_allclose(found, exact, rtol=1e-4, atol=1e-5)


def test_a_new_activation_needs_only_its_formula(monkeypatch):
    """A second ReLU goes by quadrature, and must agree with the closed forms of the first."""
    monkeypatch.setitem(ACTIVATIONS, "ramp", Activation(ACTIVATIONS["relu"].function))
    for preset in ("covariance", "k3-simple"):
        ramp, relu = (analytic.propagate(network_of(name), preset).means for name in ("ramp", "relu"))
        np.testing.assert_allclose(ramp, relu, atol=3e-6)


@pytest.mark.parametrize("name", ["leaky_relu", "silu", "abs"])
def test_the_third_cumulant_lowers_the_error(name):
    (second, third), noise = final_errors(network_of([name] * 3 + ["linear"]), ["covariance", "k3-simple"])
    assert third < second / 2 and second > 10 * noise


@pytest.mark.parametrize(("bias", "output"), [(0.5, "linear"), (0.5, "relu"), (0, "linear")])
def test_the_fitted_presets_take_biases_and_a_linear_output(bias, output):
    network = network_of(["relu"] * 3 + [output], bias=bias)
    (second, *fitted), noise = final_errors(network, ["covariance", "default", "accurate", "corrected"])
    assert max(fitted) < second / 5 + 4 * noise


@pytest.mark.parametrize("preset", ["covariance", "default"])
def test_biases_follow_the_rescaling_of_neurons(preset):
    network = network_of(["relu"] * 3 + ["linear"])
    rng = np.random.default_rng(2)
    units = [np.ones(40), *(10 ** rng.uniform(2, 5, size) for size in network.sizes[1:])]
    weights = [w / a[:, None] * b for w, (a, b) in zip(network.weights, pairwise(units), strict=True)]
    biases = [bias * unit for bias, unit in zip(network.biases, units[1:], strict=True)]
    scaled = analytic.propagate(weights, preset, biases=biases, activations=network.activations).means
    expected = analytic.propagate(network, preset).means[-1, :10]
    np.testing.assert_allclose(
        scaled[-1, :10] / units[-1], expected, atol=1e-5 if preset == "covariance" else 5e-3
    )


@pytest.mark.filterwarnings("error::flopscope.errors.SymmetryLossWarning")
@pytest.mark.parametrize(("preset", "hidden"), [("k3-simple", "gelu"), ("default", "relu")])
def test_numpy_flopscope_and_torch_agree(preset, hidden):
    network = network_of([hidden] * 3 + ["linear"])
    expected = analytic.propagate(network, preset).means
    on_torch = analytic.propagate(network, preset, xp=TorchNamespace(torch)).means
    np.testing.assert_allclose(on_torch, expected, atol=1e-4)
    np.testing.assert_allclose(billed(network.model(), preset)[0], np.nan_to_num(expected), atol=1e-4)


def test_biases_and_activations_that_do_not_fit_are_refused():
    for weights, options, cause in (
        ([np.eye(2)], {"biases": [[1.0]]}, "do not fit"),
        ([np.eye(2)], {"activations": "swish"}, "unknown activation"),
        (network_of("relu"), {"activations": "gelu"}, "its own"),
    ):
        with pytest.raises(UserError, match=cause):
            analytic.propagate(weights, **options)
