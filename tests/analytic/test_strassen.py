import flopscope
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from sampling.portable.namespace import BilledNamespace, FlopscopeNamespace, NumpyNamespace
from sampling.portable.strassen import Products, Room

EXACT = NumpyNamespace(np, scipy.special, "float64")
SIZES = st.integers(1, 150)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(SIZES, SIZES, SIZES, st.integers(0, 4), st.sampled_from([50_000, 10**8]))
def test_any_shape_and_tiling_gives_the_plain_product(rows, inner, columns, levels, max_bytes):
    rng = np.random.default_rng(rows)
    left, right = rng.standard_normal((rows, inner)), rng.standard_normal((inner, columns))
    multiply = Products(EXACT, levels, call_price=[0, 300, 3000, 6000][rows % 4], room=Room(max_bytes))
    first = multiply(left, right)
    prepared = multiply.prepare(right, rows=64)
    square = multiply.symmetric(left, left.T)
    np.testing.assert_allclose(multiply(left, prepared), left @ right, atol=1e-10)
    np.testing.assert_allclose(square, left @ left.T, atol=1e-10)
    np.testing.assert_allclose(first, left @ right, atol=1e-10)


@pytest.mark.parametrize(("levels", "share"), [(0, 1.0), (3, 0.70), (5, 0.57)])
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
    multiply, kept = Products(EXACT, 2, call_price=0, room=Room(50_000)), []
    for right in rights:
        kept.append(multiply.prepare(right, rows=32))
        Products(EXACT, 2, call_price=0, room=Room(50_000)).prepare(-right, rows=32)
    assert all(factor.tiles for factor in kept)
    for factor, right in zip(kept, rights, strict=True):
        np.testing.assert_allclose(multiply(left, factor), left @ right, atol=1e-10)


def test_factors_past_the_memory_for_them_are_encoded_for_each_product():
    left, *rights = np.random.default_rng(0).standard_normal((3, 32, 32))
    multiply = Products(EXACT, 2, call_price=0, room=Room(kept=30_000))
    factors = [multiply.prepare(right, rows=32) for right in rights]
    assert [bool(factor.tiles) for factor in factors] == [True, False]
    factors[0].release()
    assert multiply.prepare(-left, rows=32).tiles
    for factor, right in zip(factors, rights, strict=True):
        np.testing.assert_allclose(multiply(left, factor), left @ right, atol=1e-10)


@given(st.integers(0, 2**32), st.integers(0, 3))
def test_a_traced_formula_equals_the_formula(seed, start):
    def formula(x, y, z, c):
        return [(x - 2 * y) * (1 - z * x) / 3 + c, -y, c, 0 * x + c * x * x * x - (y + 1) * (y - 1)]

    x, y, z = np.random.default_rng(seed).standard_normal((3, 5))
    traced, direct = (
        xp.pointwise_rows(formula, slice(start, 4), x=x, y=y, z=z, c=0.5)
        for xp in (BilledNamespace(np, "float64"), EXACT)
    )
    np.testing.assert_allclose(traced, direct, atol=1e-12)
