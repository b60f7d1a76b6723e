import functools
import itertools
from dataclasses import replace

import flopscope
import numpy as np
import pytest
import scipy.special
import torch

import analytic
from analytic.portable import presets
from analytic.portable.constants import Constants
from analytic.portable.engine import run
from analytic.portable.rectifier import project_fourth
from analytic.portable.settings import UNBOUNDED, Compression, Cuts, Settings
from analytic.portable.state import Step
from sampling import Network
from sampling.portable.namespace import FlopscopeNamespace, NumpyNamespace, TorchNamespace
from sampling.portable.strassen import Products

EXACT = NumpyNamespace(np, scipy.special, "float64")
pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")
SHAPES = ["32x4/11", "64x8/12", "128x16/13"]


def weights_of(key):
    shape, seed = key.split("/")
    network = Network.from_seed(int(seed), *map(int, shape.split("x")))
    return [matrix.astype(np.float64) for matrix in network.weights]


def with_settings(preset, **changes):
    engine = analytic.PRESETS[preset]
    return replace(engine, settings=replace(engine.settings, **changes))


@pytest.mark.parametrize("key", SHAPES)
@pytest.mark.parametrize(("preset", "method"), [("covariance", "k2_simple"), ("k3-simple", "k3_simple")])
def test_the_simple_presets_equal_arcs(shared, preset, method, key):
    expected = np.load(shared / "kprop-means.npz")[f"{method}/{key}"]
    np.testing.assert_allclose(
        analytic.propagate(weights_of(key), preset).means, expected, rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("key", SHAPES[1:])
def test_the_recipe_equals_a_separate_implementation(shared, key):
    expected = np.load(shared / "recipe-means.npz")[key]
    np.testing.assert_allclose(
        analytic.propagate(weights_of(key), "recipe").means, expected, rtol=0, atol=1e-10
    )


@pytest.mark.parametrize(
    ("preset", "key", "total"),
    [
        ("covariance", "32x4/11", 13.26789079431),
        ("k3-simple", "32x4/11", 12.64963900314),
        ("recipe", "64x8/12", 24.62994131024),
    ],
)
def test_the_exact_presets_keep_their_known_outputs(preset, key, total):
    assert analytic.propagate(weights_of(key), preset).means[-1].sum() == pytest.approx(total, abs=1e-9)


@pytest.mark.parametrize("preset", analytic.PRESETS)
def test_the_back_ends_agree(preset):
    weights = weights_of("96x10/1")
    if preset == "corrected":  # so that its head acts
        preset = replace(analytic.PRESETS[preset], sizes=[96] * 11)
    expected = analytic.propagate(weights, preset).means
    on_torch = analytic.propagate(weights, preset, xp=TorchNamespace(torch, "float64")).means
    xp = FlopscopeNamespace(flopscope, "float64")
    with flopscope.BudgetContext(flop_budget=10**12, quiet=True):
        engine = presets.engine_for(xp, preset, [96] * 11)
        layers = run(xp, [xp.array(w) for w in weights], engine, multiply=Products(xp, 2, call_price=5000))
        billed = np.array([np.asarray(layer.means(xp)) * layer.pre.frame.scale for layer in layers])
    np.testing.assert_allclose(on_torch, expected, rtol=0, atol=1e-9)
    np.testing.assert_allclose(billed, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("preset", analytic.PRESETS)
def test_float32_weights_give_float64_means_that_are_good_to_rounding(preset):
    weights = weights_of("64x6/2")
    single = analytic.propagate([matrix.astype(np.float32) for matrix in weights], preset).means
    assert single.dtype == np.float64
    assert 1e-9 < np.abs(single - analytic.propagate(weights, preset).means).max() < 2e-5


def symmetrised(tensor):
    orders = list(itertools.permutations(range(tensor.ndim)))
    return sum(tensor.transpose(order) for order in orders) / len(orders)


def dense_third_cumulant(legs):
    source, t, q = legs.source, legs.t, legs.q
    residual = legs.tx if source.z is None else legs.tx @ source.z.T
    product = functools.partial(np.einsum, "ar,br,cr->abc")
    return symmetrised(
        product(t * source.d, q, q) + product(t * source.y6, t, q) + product(t * source.f + residual, t, t)
    )


class Watch(analytic.Hooks):
    def __init__(self):
        self.seen = []

    def before(self, pre, legs):
        self.seen.append((pre, legs()))
        return pre


def hollow(matrix):
    return matrix - np.diag(np.diag(matrix))


@pytest.mark.parametrize("engine", [analytic.PRESETS["k3-simple"], with_settings("recipe", star_ages=0)])
def test_the_chained_read_and_the_direct_sum_equal_the_dense_tensor(engine):
    watch = Watch()
    analytic.propagate(weights_of("20x5/3"), engine, hooks=watch)
    for pre, legs in watch.seen[1:]:
        k21 = np.einsum("iij->ij", sum(map(dense_third_cumulant, legs)))
        np.testing.assert_allclose(sum(one.readout().k21 for one in legs), k21, atol=1e-12)
        np.testing.assert_allclose(pre.k21, hollow(k21), atol=1e-12)
        np.testing.assert_allclose(pre.k3, np.diag(k21), atol=1e-12)


def test_older_sources_are_the_dense_tensor_through_the_gain_and_the_weights():
    watch, weights = Watch(), weights_of("12x4/4")
    analytic.propagate(weights, "k3-simple", hooks=watch)
    before, after = watch.seen[2][1], watch.seen[3][1]
    step = weights[3].T * after[0].source.gain
    pushed = np.einsum(
        "abc,ia,jb,kc->ijk", sum(map(dense_third_cumulant, before)), step, step, step, optimize=True
    )
    np.testing.assert_allclose(sum(map(dense_third_cumulant, after[1:])), pushed, atol=1e-12)


def test_the_star_fold_and_the_hub_term_are_slices_of_one_dense_tensor():
    watch = Watch()
    analytic.propagate(weights_of("10x2/5"), "recipe", hooks=watch)
    pre, (legs,) = watch.seen[1]
    (w3, s2, s3, s4), t, q = legs.source.star, legs.t, legs.q
    product = functools.partial(np.einsum, "ar,br,cr,dr->abcd")
    mixed = symmetrised(
        product(4 * w3 * t, q, q, q) + product(2 * s2 * t, t, q, q) + product(4 * s3 * t, t, t, q)
    )
    k31 = np.einsum("iiij->ij", mixed + product(s4 * t, t, t, t))
    folded = legs.readout().k21 - (pre.mean / pre.variance)[:, None] * k31 / 3
    hub = np.einsum("iiii->i", mixed)
    np.testing.assert_allclose(pre.k21, hollow(folded), atol=1e-12)
    np.testing.assert_allclose(pre.parts["hub"], hub - hub.mean(), atol=1e-12)


def test_the_tilt_adds_the_31_slice_of_the_dense_chain_tensor():
    def last_layer(size):
        engine, watch = (
            with_settings("recipe", star_ages=0, tilted=True, tilt_limit=3, chain_ages=((0, 9),)),
            Watch(),
        )
        constants = replace(engine.constants[0], forward_tilt=size, backward_tilt=size)
        analytic.propagate(weights, replace(engine, constants=[constants]), hooks=watch)
        return watch.seen

    weights, size = weights_of("10x3/6"), 1e-6
    plain = last_layer(0.0)
    pre, (newer, _) = plain[2]
    step = weights[2].T * newer.source.gain
    older = np.einsum("abj,ia,kb->ikj", dense_third_cumulant(plain[1][1][0]), step, step)
    source, t, q = newer.source, newer.t, newer.q
    response = np.einsum("aj,bj->abj", t, 2 * source.d * q + source.y6 * t)
    k31 = np.einsum("iiij->ij", symmetrised(2 * np.einsum("abj,cdj->abcd", response, older)))
    r = -np.clip(pre.mean / np.sqrt(pre.variance), -3, 3) / np.sqrt(pre.variance)
    np.testing.assert_allclose(
        (last_layer(size)[2][0].k21 - pre.k21) / size, hollow(r[:, None] * k31 / 3), atol=1e-6
    )


def test_the_memoryless_core_is_the_projection_of_the_dense_fourth_cumulant():
    width, rng = 6, np.random.default_rng(7)
    eye, gamma = np.eye(width), rng.standard_normal(width)
    sums = np.einsum("iikk->i", symmetrised(np.einsum("ab,cd->abcd", np.diag(gamma), eye)))
    layer = next(run(EXACT, [eye], analytic.PRESETS["yoo"]))
    step = Step(EXACT, Products(EXACT, 0), analytic.PRESETS["yoo"].settings, Constants(), 0, 1)
    np.testing.assert_allclose(project_fourth(step, layer.post, sums, 1.0, 0.0).diagonal, gamma, atol=1e-12)


def test_sorting_without_cutting_changes_nothing():
    weights, cuts = weights_of("48x7/8"), Cuts(*[UNBOUNDED] * 5)
    whole = analytic.propagate(weights, "recipe", states=True)
    ordered = analytic.propagate(weights, with_settings("recipe", cuts=cuts), states=True)
    np.testing.assert_allclose(ordered.means, whole.means, atol=1e-12)
    for name, values in whole.states[-1].pre.items():
        np.testing.assert_allclose(ordered.states[-1].pre[name], values, atol=1e-12)


def test_compression_loses_less_as_its_rank_grows():
    # Compressed sources give no hub term, chain term or tilt at any rank, so both sides go without.
    weights, third_order = weights_of("96x8/9"), {"star_ages": 0, "chain_ages": (), "tilted": False}
    third_order["bent_links"] = False
    whole = analytic.propagate(weights, with_settings("default", compression=None, **third_order)).means[-1]
    errors = [
        np.mean((analytic.propagate(weights, engine).means[-1] - whole) ** 2)
        for rank in (0.1, 0.3, 0.55)
        for engine in [with_settings("default", compression=Compression((3,), rank, 1), **third_order)]
    ]
    assert errors[0] > 5 * errors[1] > 25 * errors[2] > 0


def test_a_run_from_a_checkpoint_equals_the_whole_run():
    weights, engine = weights_of("64x12/10"), analytic.PRESETS["default"]
    whole = list(run(EXACT, weights, engine))
    resumed = list(run(EXACT, weights, engine, start=whole[8].start))
    np.testing.assert_array_equal(resumed[-1].post.mean, whole[-1].post.mean)


@pytest.mark.parametrize("large", [1, 512], ids=["recomputed", "kept"])
def test_gradients_in_the_weights_match_finite_differences(monkeypatch, large):
    monkeypatch.setattr("analytic.portable.engine._LARGE", large)
    xp, engine = TorchNamespace(torch, "float64"), with_settings("accurate", residual_rank=0, cuts=None)
    weights = [xp.array(matrix).requires_grad_() for matrix in weights_of("48x4/11")]
    direction = torch.randn(48, 48, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def total(shift):
        return (
            list(run(xp, [weights[0], weights[1] + shift * direction, *weights[2:]], engine))[-1]
            .means(xp)
            .sum()
        )

    total(0.0).backward()
    slope = (total(1e-6) - total(-1e-6)).item() / 2e-6
    assert (weights[1].grad * direction).sum().item() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("change", [{"constants": [Constants()]}, {"settings": Settings()}])
def test_a_changed_preset_is_changed_on_shapes_that_its_head_does_not_take(change):
    weights = weights_of("32x4/1")
    own, base = (replace(analytic.PRESETS[name], **change) for name in ("corrected", "default"))
    means = analytic.propagate(weights, own).means
    np.testing.assert_array_equal(means, analytic.propagate(weights, base).means)
    assert not np.allclose(means, analytic.propagate(weights, "corrected").means, rtol=1e-6, atol=0)
