import flopscope
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from sampling.portable.namespace import FlopscopeNamespace, NumpyNamespace
from sampling.portable.strassen import Products

EXACT = NumpyNamespace(np, scipy.special, "float64")
SIZES = st.integers(1, 150)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(SIZES, SIZES, SIZES, st.integers(0, 4), st.sampled_from([50_000, 10**8]))
def test_any_shape_and_tiling_gives_the_plain_product(rows, inner, columns, levels, max_bytes):
    rng = np.random.default_rng(rows)
    left, right = rng.standard_normal((rows, inner)), rng.standard_normal((inner, columns))
    multiply = Products(EXACT, levels, call_price=rows % 3 * 3000, max_bytes=max_bytes)
    first = multiply(left, right)
    prepared = multiply.prepare(right, rows=64)
    square = multiply.symmetric(left, left.T)
    np.testing.assert_allclose(multiply(left, prepared), left @ right, atol=1e-10)
    np.testing.assert_allclose(square, left @ left.T, atol=1e-10)
    np.testing.assert_allclose(first, left @ right, atol=1e-10)


@pytest.mark.parametrize(("levels", "share"), [(0, 1.0), (3, 0.70), (5, 0.59)])
def test_each_level_lowers_the_bill(levels, share):
    left, right = np.random.default_rng(0).standard_normal((2, 512, 512), dtype=np.float32)
    xp = FlopscopeNamespace(flopscope)
    multiply = Products(xp, levels, call_price=0)
    with flopscope.BudgetContext(flop_budget=10**10, quiet=True):
        multiply(xp.array(left), xp.array(right))
    with flopscope.BudgetContext(flop_budget=10**10, quiet=True) as budget:
        product = multiply(xp.array(left), xp.array(right))
    assert budget.flops_used / (2 * 512**3) == pytest.approx(share, abs=0.012)
    assert np.std(np.asarray(product) - left @ right) < 3e-5 * 512**0.5


def test_prepared_factors_keep_their_values_while_others_come_and_go():
    left, *rights = np.random.default_rng(0).standard_normal((7, 32, 32))
    multiply, kept = Products(EXACT, 2, call_price=0, max_bytes=50_000), []
    for right in rights:
        kept.append(multiply.prepare(right, rows=32))
        Products(EXACT, 2, call_price=0, max_bytes=50_000).prepare(-right, rows=32)
    assert all(factor.tiles for factor in kept)
    for factor, right in zip(kept, rights, strict=True):
        np.testing.assert_allclose(multiply(left, factor), left @ right, atol=1e-10)
