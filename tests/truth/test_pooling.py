"""A network's independent bakes, read together."""

import shutil

import numpy as np
import pytest
import xarray

import cluster
import truth
from sampling import Network, Spec
from sampling.devices import open_device
from sampling.moments import PRE, cumulants, shift_table
from tests.baking import total_of
from tests.harness import ROOT, contents, fill, uneven_network
from truth.estimates.baked import contents_of
from truth.variables import SLICES

NETWORK = Network.from_seed(1, 16, 3)


def steady_network(ratio):
    """Its last layer's |mean| / sd is about `ratio`."""
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal((6, 8)) / 2, rng.standard_normal((8, 4)) / 2 / ratio]
    return Network.from_weights(weights, [np.zeros(8), np.ones(4)], "mine")


@pytest.mark.parametrize("network", [NETWORK, uneven_network(), steady_network(1e7)], ids=lambda it: it.name)
def test_the_values_are_the_cumulants_of_the_pooled_moments(tmp_path, network):
    specs = [Spec(design, stats="pairs", pair_layers=(1,)) for design in ("kerdock", "frames", "iid")]
    totals = []
    for spec, samples in zip(specs, (4e5, 2e5, 1e5), strict=True):
        fill(tmp_path, network, samples, **vars(spec))
        totals.append(total_of(network, spec, samples, open_device("cpu")))
    weights, origin = np.multiply([it.samples for it in totals], [2.3, 1.6, 1]), totals[0].scales
    moments = [
        shift_table(
            it.pooled().mean(),
            it.scales.origin - origin.origin,
            it.scales.post_origin - origin.post_origin,
            [1],
        )
        for it in totals
    ]
    mean = {family: np.average([it[family] for it in moments], 0, weights) for family in moments[0]}
    expected, pool = cumulants(np, mean, [1]), truth.open(tmp_path)[network.name]
    expected["neuron"][0] += origin.post_origin
    expected["neuron"][PRE][0] += origin.origin

    def gap(name, values, layers=slice(1, None)):
        ours, errors = (pool[it].values[..., layers, :] for it in (name, f"{name}_se"))
        return np.nanmax(np.abs(ours - values[..., layers, :]) / errors)

    for name, rows in {"means": 0, "post_cumulants": slice(4), "pre_cumulants": PRE, "p_active": 8}.items():
        assert gap(name, expected["neuron"][rows]) < 1e-4
    for name, values in zip(SLICES, expected["pair"], strict=True):
        assert gap(name, values, slice(None)) < 0.05
    alone = truth.open(tmp_path, key=specs[0].key)[network.name]
    xarray.testing.assert_equal(*(it.drop_dims("pair_layer").sel(layer=0) for it in (pool, alone)))
    assert (pool.n_samples, pool.pooled) == (sum(it.samples for it in totals), [it.key for it in specs])
    assert pool.noise_floor == pytest.approx(float((pool.means_se[-1] ** 2).mean()), rel=0.01, abs=0)


def test_two_replicates_have_half_the_noise_and_calibrated_errors(tmp_path):
    ratios, squares = [], {name: [] for name in ("means", "pre_cumulants", "post_cumulants", *SLICES)}
    for seed in range(10):
        network = Network.from_seed(seed, 12, 3)
        for replicate in range(3):
            fill(tmp_path / str(replicate // 2), network, stats="pairs", replicate=replicate)
        pool, other = (truth.open(tmp_path / it)[network.name] for it in "01")
        ratios.append(pool.noise_floor / other.noise_floor)
        for name, found in squares.items():
            variance = (pool[f"{name}_se"] ** 2 + other[f"{name}_se"] ** 2).values
            found.append(
                np.mean(((pool[name] - other[name]).values ** 2)[variance > 0] / variance[variance > 0])
            )
    for values, expected in ((ratios, 0.5), *((found, 1) for found in squares.values())):
        assert abs(np.mean(values) - expected) < 4 * np.std(values) / len(values) ** 0.5 + 0.08 * expected


def test_each_layer_pools_the_bakes_that_have_it_and_a_replicate_stands_alone(tmp_path):
    fill(tmp_path, NETWORK, stats="pairs", pair_layers=(1, 2))
    fill(tmp_path, NETWORK, stats="pairs", pair_layers=(2,), replicate=1)
    fill(tmp_path, NETWORK, 1e6, stats="means", replicate=1)
    references = truth.open(tmp_path)
    pool, first, second = (references.pick(replicate=it)[NETWORK.name] for it in (None, 0, 1))
    np.testing.assert_array_equal(pool.k21[0], first.k21[0])
    np.testing.assert_allclose(pool.k21[1], (first.k21[1] + second.k21[0]) / 2, atol=1e-14)
    np.testing.assert_array_equal(pool.k21[::-1], pool.k21.values[::-1])
    assert (len(pool.pooled), second.pooled) == (3, ["kerdock-mixed-means-r1"])
    assert pool.p_active.n_samples == references.pick(stats="pairs")[NETWORK.name].n_samples < pool.n_samples


def test_an_import_is_never_pooled(tmp_path):
    for replicate in (0, 1):
        fill(tmp_path / "store", NETWORK, stats="means", replicate=replicate)
    before = truth.open(tmp_path / "store")[NETWORK.name]
    truth.export(truth.open(tmp_path / "store"), tmp_path / "out.npz", "npz")
    assert np.load(tmp_path / "out.npz")["n_samples"] == before.n_samples
    cluster.import_truth(tmp_path / "out.npz", tmp_path / "store", workers=1)
    xarray.testing.assert_identical(truth.open(tmp_path / "store")[NETWORK.name], before)


def test_rounding_does_not_average_out_and_unseen_events_do(tmp_path):
    rng = np.random.default_rng(0)
    linear = Network.from_weights(
        [rng.standard_normal((4, 4)) for _ in "ab"], name="line", activations="linear"
    )
    silent = Network.from_weights([np.eye(2), np.eye(2)[:, :1]], [np.zeros(2), [-5.5]], "silent")
    for network in (linear, silent):
        for replicate in range(4):
            fill(tmp_path, network, 1e6, stats="means", replicate=replicate)
    for name, least_rounding, most_rounding in (("line", 0.5, 1), ("silent", 0, 0.1)):
        bakes = [it.attributes for it in truth.open(tmp_path).snapshots(name)]
        floor, rounding = (np.mean([it[part] for it in bakes]) for part in ("noise_floor", "rounding_floor"))
        assert least_rounding <= rounding / floor <= most_rounding
        pool = truth.open(tmp_path)[name]
        for found in (pool.noise_floor, float((pool.means_se[-1] ** 2).mean())):
            assert found / ((floor - rounding) / 4 + rounding) == pytest.approx(1, 0.02)


def test_a_mean_that_was_moved_into_its_range_is_pooled_as_sampled(tmp_path):
    for replicate, mean in enumerate((-1e-3, 3e-3)):
        spec = Spec(stats="means", replicate=replicate)
        store, total = fill(tmp_path, NETWORK, **vars(spec)), total_of(NETWORK, spec, 5e5)
        total.closed.moments["neuron"][0, 2, 0] = mean * total.closed.batches
        provenance = {it: contents(NETWORK, spec, 1).attributes[it] for it in ("weights_sha256", "hardware")}
        store.commit(NETWORK.name, spec.key, contents_of(total, NETWORK, provenance))
    assert truth.open(tmp_path, replicate=0)[NETWORK.name].means[2, 0] == 0
    assert float(truth.open(tmp_path)[NETWORK.name].means[2, 0]) == pytest.approx(1e-3)


@pytest.mark.parametrize("extended", [False, True])
def test_a_released_bake_is_pooled_unless_it_lost_a_steady_neuron(tmp_path, extended):
    store = shutil.copytree(ROOT / "tests/released/stores/format-1", tmp_path / "store")
    if extended:
        cluster.bake(store, [truth.open(store).network("steady")], samples=5e5, workers=1)
    for name in ("own", "steady"):
        fill(store, truth.open(store).network(name), replicate=1)
    assert len(truth.open(store)["own"].pooled) == 2
    xarray.testing.assert_identical(truth.open(store)["steady"], truth.open(store, replicate=1)["steady"])
