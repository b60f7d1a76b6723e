"""Each disturbance against its definition, on the dense third cumulant where there is one."""

import numpy as np
import pytest

import analytic
from analytic.experiments.budgets.disturbances import Closure, Noise, Truncation
from sampling import Network

pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")


def weights_of(width, depth):
    return [matrix.astype(np.float64) for matrix in Network.from_seed(5, width, depth).weights]


class Watch(analytic.Hooks):
    """Keeps each layer's legs and what `inner` would change, and lets the run go on undisturbed."""

    def __init__(self, inner):
        self.inner, self.layers = inner, []

    def before(self, pre, legs):
        self.layers.append((pre, self.inner.before(pre, legs), legs()))
        return pre


def watched(hooks, width=24, depth=4, preset="k3-simple"):
    watch = Watch(hooks)
    analytic.propagate(weights_of(width, depth), preset, hooks=watch)
    return watch.layers


def dense(legs):
    source, t, q = legs.source, legs.t, legs.q
    tensor = np.einsum("aj,bj,cj->abc", source.d * t, q, q)
    tensor += np.einsum("aj,bj,cj->abc", source.y6 * q + source.f * t + legs.tx, t, t)
    return (tensor + tensor.transpose(1, 2, 0) + tensor.transpose(2, 0, 1)) / 3


def through(tensor, matrix):
    return np.einsum("ai,bj,ck,ijk->abc", matrix, matrix, matrix, tensor, optimize=True)


def slice_of(pre):
    return pre.k21 + np.diag(pre.k3)


def test_truncation_projects_each_old_sources_dense_tensor():
    _, truncated, legs = watched(Truncation(5, [3], age=2))[3]
    bases = [np.linalg.svd(it.t)[0][:, :5] for it in legs[1:]]
    tensor = dense(legs[0]) + sum(through(dense(it), u @ u.T) for it, u in zip(legs[1:], bases, strict=True))
    np.testing.assert_allclose(slice_of(truncated), np.einsum("aab->ab", tensor), atol=1e-11)


def test_the_closures_k3_is_that_of_the_old_tensor_without_its_all_distinct_entries():
    layers = watched(Closure(1))
    old, (_, closed, legs) = dense(layers[1][2][0]), layers[2]
    i, j, k = np.indices(old.shape)
    carrier = legs[0].t * legs[0].source.gain
    repeated = through(old * ((i == j) | (j == k) | (i == k)), carrier)
    np.testing.assert_allclose(closed.k3, np.einsum("aaa->a", dense(legs[0]) + repeated), atol=1e-12)
    collapsed = np.einsum("aab->ab", dense(legs[0]) + through(old * (i == j), carrier))
    np.testing.assert_allclose(closed.k21, collapsed - np.diag(collapsed.diagonal()), atol=1e-12)


def test_the_closure_leaves_young_sources_alone():
    changed = [np.abs(slice_of(a) - slice_of(b)).max() > 0 for a, b, _ in watched(Closure(2), depth=5)]
    assert changed == [False, False, False, True, True]


@pytest.mark.parametrize("preset", ["k3-simple", "default"])
def test_noise_has_one_variance_for_each_old_source_and_keeps_a_slices_symmetry(preset):
    layers = watched(Noise(["k21", "cov"], 0.5, range(1, 6), age=2, seed=1), 64, 7, preset)
    for (pre, noisy, _), sources, once in zip(
        layers, [0, 0, 1, 2, 3, 4, 0], [0, 1, 1, 1, 1, 1, 0], strict=True
    ):
        off = ~np.eye(len(pre.cov), dtype=bool)
        for name, copies, count in (("k21", sources, off.sum()), ("cov", once, off.sum() / 2)):
            noise = getattr(noisy, name) - getattr(pre, name)
            assert np.mean(noise[off] ** 2) == pytest.approx(0.25 * copies, rel=4.5 * (2 / count) ** 0.5)
            assert not noise.diagonal().any()
        np.testing.assert_allclose(noisy.cov, noisy.cov.T, atol=1e-12)
