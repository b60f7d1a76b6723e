"""Every design inherits the first tests; the rest are what makes each one better than independent draws."""

import math

import numpy as np
import pytest
from scipy.special import ndtri

from sampling.designs import DESIGNS
from sampling.portable.designs import Frames, Kerdock, Lattice, Whitened
from sampling.portable.kerdock import KerdockBases
from sampling.portable.library import Library
from sampling.portable.rotation import rotate

NUMPY = Library(np, ndtri)
every_design = pytest.mark.parametrize("kind", DESIGNS.values(), ids=DESIGNS)


def points_of(design, seed, index=0, batches=None, weights=None):
    weights = np.eye(design.inputs, dtype=np.float32) if weights is None else weights
    drawn = design.draw(NUMPY, np.random.default_rng(seed), weights, index)
    return design.project(NUMPY, drawn, batches or range(design.batches))


def whole_round(design, seed):
    rows = points_of(design, seed).reshape(-1, design.inputs).astype(np.float64)
    return np.concatenate([rows, -rows]) if design.mirrored else rows


@every_design
@pytest.mark.parametrize("inputs", [1, 3, 6])
def test_rectified_powers_average_to_their_gaussian_values(kind, inputs):
    design, rounds = kind(inputs, 8), 1500
    h = np.array([np.maximum(whole_round(design, seed)[:, -1], 0) for seed in range(rounds)])
    for order, exact in enumerate([1 / math.sqrt(2 * math.pi), 0.5, math.sqrt(2 / math.pi), 1.5], 1):
        values = (h**order).mean(axis=1) * design.radial(order)
        assert abs(values.mean() - exact) < 4.5 * values.std() / rounds**0.5 + 1e-5


@every_design
@pytest.mark.parametrize("inputs", [5, 70])
def test_the_first_layer_is_the_points_times_the_weights(kind, inputs):
    design = kind(inputs, 100)
    weights = np.random.default_rng(0).standard_normal((inputs, 9), dtype=np.float32)
    first_layer = points_of(design, 1, weights=weights)
    assert first_layer.shape == (design.batches, design.rows, 9)
    assert first_layer.dtype == np.float32
    np.testing.assert_allclose(first_layer, points_of(design, 1) @ weights, atol=2e-4)


@every_design
def test_a_batch_alone_is_the_same_as_in_its_round(kind):
    design = kind(70, 100)
    for batch in {0, design.batches // 2, design.batches - 1}:
        alone = points_of(design, 2, batches=range(batch, batch + 1))
        np.testing.assert_allclose(alone[0], points_of(design, 2)[batch], atol=1e-5)


def test_whitening_without_its_repair_is_visibly_biased():
    design = Whitened(3, 8)
    values = np.array([np.abs(whole_round(design, seed)).mean() for seed in range(1500)])
    assert values.mean() - math.sqrt(2 / math.pi) > 10 * values.std() / 1500**0.5


@pytest.mark.parametrize("kind", [Whitened, Frames, Kerdock])
def test_the_sample_covariance_is_the_identity(kind):
    points = whole_round(kind(11, 40), 3)
    np.testing.assert_allclose(points.T @ points / len(points), np.eye(11), atol=1e-5)


def test_rotations_have_haar_moments():
    q = rotate(NUMPY, np.random.default_rng(4), np.eye(4, dtype=np.float32), 4, 20_000).astype(np.float64)
    np.testing.assert_allclose(q @ q.mT, np.broadcast_to(np.eye(4), q.shape), atol=1e-5)
    trace = np.trace(q, axis1=1, axis2=2)
    for values, exact in [(q, 0), (q**4, 3 / 24), (trace**2, 1), (np.linalg.det(q), 0)]:
        assert np.all(np.abs(values.mean(axis=0) - exact) < 5 * values.std(axis=0) / len(q) ** 0.5)


@pytest.mark.parametrize("n", [4, 16, 64, 256, 1024, 4096, 16384])
def test_kerdock_bases_are_mutually_unbiased(n):
    bases, rng = KerdockBases(NUMPY, n), np.random.default_rng(n)
    side = math.isqrt(n)
    for _ in range(40):
        pair = bases.logarithms[rng.choice(n // 2, 2, replace=False)]
        product = bases.signs[pair[:, None] + bases.logarithms].prod(axis=0).reshape(side, side)
        assert np.all(np.abs(bases.hadamard @ product @ bases.hadamard) == side)


@pytest.mark.parametrize("inputs", [4, 10, 64, 200])
def test_a_kerdock_round_integrates_fourth_powers_exactly(inputs):
    design = Kerdock(inputs, 1)
    direction = np.random.default_rng(6).standard_normal(inputs)
    fourth = np.mean((whole_round(design, 7) @ direction) ** 4) * design.radial(4)
    assert fourth == pytest.approx(3 * (direction @ direction) ** 2, rel=1e-5)


@pytest.mark.parametrize("index", [0, 2**32 // 4, 10**13 // 4])
def test_lattice_points_are_exact_at_indices_past_2_to_the_32(index):
    shift = np.random.default_rng(8).integers(0, 2**64, size=2, dtype="uint64").tolist()
    roots = [math.isqrt(prime << 256) for prime in (2, 3)]
    exact = [
        [((k * root >> 64) + offset) % 2**64 / 2**64 for root, offset in zip(roots, shift, strict=True)]
        for k in range(4 * index, 4 * index + 4)
    ]
    np.testing.assert_allclose(points_of(Lattice(2, 4), 8, index)[0], ndtri(exact), atol=1e-4)
