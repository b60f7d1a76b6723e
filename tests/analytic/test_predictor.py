import gc
import itertools
import time
import weakref
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import flopscope
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import analytic
from analytic.portable.engine import run
from analytic.portable.predictor import Predictor
from sampling import Network
from sampling.portable import baselines, clock, rehearsal
from sampling.portable.clock import CALLS, Allowance, Clock, setting_up
from sampling.portable.namespace import BilledNamespace, FlopscopeNamespace, NumpyNamespace
from sampling.portable.shapes import Shape, ShapeNamespace
from tests.billing import billed

WIDTH, DEPTH = 128, 6
WEIGHTS = Network.from_seed(3, WIDTH, DEPTH).weights
SIZES = [WIDTH] * (DEPTH + 1)
UNCUT = replace(
    analytic.PRESETS["default"], settings=replace(analytic.PRESETS["default"].settings, cuts=None)
)


@pytest.fixture
def cheap_calls(monkeypatch):
    """Prices at which products of this width take levels."""
    monkeypatch.setattr(rehearsal, "PRICES", (2e3, 1e4, 3e4, np.inf))


class Counted(np.ndarray):
    """An array that counts what flopscope's client would send a request for."""

    calls = 0

    def __array_ufunc__(self, ufunc, method, *arguments, out=None, **options):
        Counted.calls += 1
        options |= {"out": tuple(map(plain, out))} if out else {}
        return counted(getattr(ufunc, method)(*map(plain, arguments), **options))

    def __getitem__(self, key):
        Counted.calls += 1
        return counted(plain(self)[key])

    def __float__(self):
        Counted.calls += 1
        return float(plain(self))

    def astype(self, dtype):
        Counted.calls += 1
        return counted(plain(self).astype(dtype))

    @property
    def T(self):
        Counted.calls += 1
        return counted(plain(self).T)


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return value.view(np.ndarray) if isinstance(value, Counted) else value


def counted(value):
    if isinstance(value, list | tuple):
        return list(map(counted, value))
    return value if value is None else np.asarray(value).view(Counted)


class CountedLibrary:
    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        def call(*arguments, **options):
            Counted.calls += 1
            options = {key: plain(value) for key, value in options.items()}
            return counted(getattr(self.module, name)(*map(plain, arguments), **options))

        return CountedLibrary(np.linalg) if name == "linalg" else call


class CountedNamespace(BilledNamespace):
    def __init__(self):
        super().__init__(CountedLibrary(np), "float32")

    def normal_cdf(self, array):
        return scipy.special.ndtr(array)


@pytest.mark.usefixtures("cheap_calls")
@pytest.mark.parametrize("calls", [3200, 4200, 9000])
def test_a_run_keeps_to_its_allowance_and_makes_the_calls_of_its_rehearsal(calls):
    xp = CountedNamespace()
    predictor, weights = Predictor(xp, UNCUT, SIZES, Allowance(calls)), list(map(xp.array, WEIGHTS))
    Counted.calls = 0
    means = predictor(weights)
    assert Counted.calls <= calls
    assert Counted.calls == pytest.approx(predictor.pace.made, rel=0.02)
    np.testing.assert_allclose(plain(means), analytic.propagate(WEIGHTS, UNCUT).means, atol=1e-5)


@pytest.mark.usefixtures("cheap_calls")
def test_more_calls_buy_a_lower_bill_and_the_same_means():
    (few, dear), (many, cheap) = (billed(WEIGHTS, "default", Allowance(calls)) for calls in (100, 20_000))
    assert cheap.flops_used < 0.9 * dear.flops_used
    np.testing.assert_allclose(many, few, atol=1e-5)


@pytest.mark.parametrize("name", ["default", "corrected"])
def test_the_official_shape_gets_the_lowest_price_within_the_allowance(name):
    pace = Predictor(NumpyNamespace(np, scipy.special), analytic.PRESETS[name], [1024] * 17).pace
    for layer in range(16):
        pace.before(layer)
        assert pace.multiply.call_price == rehearsal.PRICES[0]
    assert pace.made <= CALLS


@settings(max_examples=25)
@given(st.sampled_from(list(analytic.PRESETS)), st.lists(st.integers(1, 40), min_size=2, max_size=8))
def test_a_rehearsal_runs_on_any_shapes(name, sizes):
    xp = ShapeNamespace()
    layers = run(xp, [Shape(xp.lib, shape) for shape in pairwise(sizes)], analytic.PRESETS[name], taps=True)
    assert [len(layer.means(xp)) for layer in layers] == sizes[1:]


def test_a_network_of_another_shape_than_was_set_up_gets_its_own_engine():
    means, _ = billed(WEIGHTS[:4], "corrected", sizes=[8] * 3)
    np.testing.assert_allclose(means, analytic.propagate(WEIGHTS[:4]).means, atol=1e-5)


class Slow(Clock):
    """A machine on which each operation of the open budget takes so long, whatever was timed in setup."""

    def __init__(self, seconds, limit):
        super().__init__(flopscope, CALLS, limit)
        self.seconds, self.arrays, self.call_seconds = seconds, True, 1e-6

    def _read(self):
        operations = flopscope.budget_summary_dict()["operations"].values()
        return self.seconds * sum(operation["calls"] for operation in operations)

    def may_set_up(self):
        return True


@pytest.mark.usefixtures("cheap_calls")
def test_a_late_run_sheds_levels_and_then_all_but_covariances(monkeypatch):
    monkeypatch.setattr(clock, "_TIMED_CALLS", 100)
    exact, rough = (analytic.propagate(WEIGHTS, engine).means for engine in (UNCUT, "covariance"))
    runs = {seconds: billed(WEIGHTS, UNCUT, Slow(seconds, 0.1)) for seconds in (1e-6, 32e-6, 70e-6)}
    assert all(seconds * len(meter.op_log) < 0.1 for seconds, (_, meter) in runs.items())
    (_, quick), (late, slow), (latest, _) = runs.values()
    assert 32e-6 * len(quick.op_log) > 0.1
    assert slow.flops_used > quick.flops_used
    np.testing.assert_allclose(late, exact, atol=1e-5)
    np.testing.assert_allclose(latest[:2], exact[:2], atol=1e-5)
    assert 1e-4 < np.std(latest[-1] - exact[-1]) < np.std(rough[-1] - exact[-1])


@pytest.mark.usefixtures("cheap_calls")
@pytest.mark.parametrize(("seconds", "whole"), [(9.0, True), (30.0, False)])
def test_a_run_that_nears_the_time_limit_takes_plain_products_and_then_ends(monkeypatch, seconds, whole):
    _, quick = billed(WEIGHTS, UNCUT, Slow(1e-9, 0.4))
    monkeypatch.setattr(clock.Clock, "start", lambda self: None)
    slow, ticks = Slow(1e-9, np.inf), itertools.count(0, seconds)
    slow._started = 0.0
    monkeypatch.setattr(clock, "time", type("Time", (), {"perf_counter": lambda: next(ticks)}))
    means, meter = billed(WEIGHTS, UNCUT, slow)
    assert len(meter.op_log) < 0.8 * len(quick.op_log)
    assert np.allclose(means, analytic.propagate(WEIGHTS, UNCUT).means, atol=1e-5) == whole


def test_a_late_best_sampler_pays_more_flops_for_the_same_means():
    def sample(allowance):
        with flopscope.BudgetContext(10**12, quiet=True) as meter:
            means = baselines.estimate(flopscope, weights, "best-sampler", 1, 10**9, None, (), allowance)
        return np.array(means), meter

    weights = list(map(FlopscopeNamespace(flopscope).array, Network.from_seed(3, 64, 6).weights))
    (early, quick), (late, slow) = sample(None), sample(Allowance(900))
    assert len(slow.op_log) <= 900 < len(quick.op_log)
    assert slow.flops_used > quick.flops_used
    np.testing.assert_allclose(late, early, atol=1e-4)


def test_a_process_with_little_address_space_keeps_fewer_factors():
    def room(arrays):
        def empty(size, dtype):
            if next(made) >= arrays:
                raise MemoryError
            return size

        made = itertools.count()
        return rehearsal._room_on(SimpleNamespace(lib=SimpleNamespace(empty=empty)))

    assert room(100).kept > room(13).kept > 0 > room(5).kept
    assert room(5).largest < room(13).largest


def test_garbage_is_collected_after_a_run_and_not_in_it():
    class Cycle:
        def __init__(self):
            self.own = self

    gc.collect()
    thresholds = gc.get_threshold()
    with clock.uncollected():
        garbage = [weakref.ref(Cycle()) for _ in range(5000)]
    assert garbage[0]() is not None
    kept = [[] for _ in range(5000)]
    assert kept and garbage[0]() is None
    assert gc.get_threshold() == thresholds


def test_setting_up_times_calls_inside_a_budget_or_without_one():
    with setting_up(flopscope) as alone:
        pass
    with flopscope.BudgetContext(10**12, quiet=True), setting_up(flopscope) as inside:
        pass
    assert alone.arrays and inside.arrays
    assert min(alone.call_seconds, inside.call_seconds) > 1e-7


def test_the_clock_counts_time_outside_flopscope(monkeypatch):
    with setting_up(flopscope) as timed, flopscope.BudgetContext(10**12, quiet=True):
        timed.start()
        now = time.perf_counter
        monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: now() + 0.5))
        assert timed.must_stop(made=100, calls=1)


def test_a_run_that_has_stalled_leaves_room_for_another_stall():
    def calls_left(*readings):
        timed, left = Clock(flopscope, CALLS, 0.4), None
        timed._read = iter([0.0, *readings]).__next__
        timed.start()
        for step in range(1, len(readings) + 1):
            left = timed.calls_left(2000 * step)
        return left

    steady, stalled = calls_left(0.05, 0.10, 0.15, 0.20), calls_left(0.02, 0.16, 0.18, 0.20)
    assert 0 < stalled < 0.5 * steady
