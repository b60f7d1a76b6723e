import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampling import Spec
from sampling.designs import DESIGNS
from sampling.kernels.cpu.pairs import CpuPairs
from sampling.kernels.tally import Pairs
from sampling.layout import MIN_DEGREES, layout_of
from sampling.moments import PAIR_ORDERS, cumulants, shift_neurons
from tests.baking import plain_cumulants, plain_slices

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("pairs", [Pairs(np), CpuPairs("float32")], ids=["arrays", "compiled"])
@quick
@given(st.integers(0, 2**32), st.floats(-3, 3))
def test_cumulants_do_not_depend_on_the_centre_of_the_sums(pairs, seed, offset):
    rng = np.random.default_rng(seed)
    z, centre = rng.exponential(size=(50, 3)) @ rng.standard_normal((3, 11)), offset + rng.standard_normal(11)
    d, e = z - centre, np.maximum(z, 0) - np.maximum(centre, 0)
    neuron = [(x**p).mean(axis=0) for x in (e, d) for p in range(1, 5)] + [(z > 0).mean(axis=0)]
    pair = [(d**a).T @ d**b / len(d) for a, b in PAIR_ORDERS]
    raw = shift_neurons(np, np.array(neuron)[:, None], centre[None], np.maximum(centre, 0)[None])
    margins = np.array([centre, *neuron[4:8], *raw[4:7, 0]])[None, :, None]
    tally = pairs.tally(None, np.array([[2.0]]), np.array(pair)[None, :, None], margins, (1.0, 1.0, 1.0))
    found = cumulants(np, {"neuron": raw, "pair": tally.moments[0] / 2}, [0])
    np.testing.assert_allclose(tally.cumulants[0] / 2, found["pair"], atol=1e-8)
    np.testing.assert_allclose(tally.squares[0] / 2, found["pair"] ** 2, atol=1e-8)
    np.testing.assert_allclose(
        found["neuron"][:8, 0], [*plain_cumulants(np.maximum(z, 0)), *plain_cumulants(z)], atol=1e-8
    )
    np.testing.assert_allclose(found["pair"][:, 0], plain_slices(z), atol=1e-8)


@quick
@given(st.integers(1, 8192), st.integers(1, 64), st.sampled_from(sorted(DESIGNS)), st.integers(1, 10**13))
def test_any_request_is_met_by_blocks_that_tile_the_batches(width, depth, design, samples):
    layout = layout_of((width,) * (depth + 1), Spec(design))
    blocks = layout.blocks_for(samples)
    assert layout.samples(blocks) >= samples
    assert blocks < layout.round_blocks or blocks % layout.round_blocks == 0
    assert sum(len(layout.groups(block)) - 1 for block in range(layout.min_blocks)) >= MIN_DEGREES
    batches = [batch for block in (blocks - 1, blocks) for group in layout.groups(block) for batch in group]
    assert batches == list(range(layout.first_batch(blocks - 1), layout.first_batch(blocks + 1)))


@pytest.mark.parametrize(("width", "layers"), [(1024, 1), (1024, 2), (1024, 16), (256, 8), (4096, 1)])
def test_a_gpu_sums_few_enough_blocks_of_slices_at_once(width, layers):
    layout = layout_of((width,) * 17, Spec(stats="pairs", pair_layers=range(layers)))
    assert layout.span("cuda") == 1 or 96 * layout.span("cuda") * layers * width**2 <= 2**31
