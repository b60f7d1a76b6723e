"""The forms of .npz that import."""

import numpy as np
import pytest

import cluster
import truth
from sampling import Network, UserError
from tests.harness import fill
from truth.estimates.imported import Source, contents_of_source
from truth.formats.npz import read_npz

MEANS = np.random.default_rng(0).random((2, 3, 4))
FILE = {"mlp_seed": [7, 8], "width": 4, "depth": 3, "n_samples": 1000, "means": MEANS}


def read(tmp_path, **changes):
    np.savez(tmp_path / "in.npz", **{name: it for name, it in (FILE | changes).items() if it is not None})
    return read_npz(tmp_path / "in.npz")


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({"n_samples": 1e3, "mlp_seed": [7.0, 8.0], "width": [4, 4]}, [0, 1, 2]),
        ({"mlp_seed": 8, "means": MEANS[1]}, [0, 1, 2]),
        ({"mlp_seed": ["7.0", "8.0"]}, [0, 1, 2]),
        ({"mlp_seed": ["7", "8"], "layer": -1, "means": MEANS[:, 2]}, [2]),
        ({"mlp_seed": 8, "layer": 1, "means": MEANS[1, 1]}, [1]),
        ({"layer": [2, 0], "means": MEANS[:, [2, 0]]}, [0, 2]),
    ],
)
def test_one_or_many_networks_and_layers_give_the_same_truth(tmp_path, changes, layers):
    source = read(tmp_path, **changes)[-1]
    expected = np.full((3, 4), np.nan)
    expected[layers] = MEANS[1, layers]
    assert (source.network.name, source.n_samples) == ("4x3-8", 1000)
    np.testing.assert_array_equal(source.arrays["means"], expected)


def test_errors_may_be_float16_and_one_for_each_layer(tmp_path):
    errors = np.array([[0, 0.25, 0.5], [0, 1, 2]], np.float16)
    second = read(tmp_path, means_se=errors, n_samples=[10, 20])[1]
    assert second.n_samples == 20
    np.testing.assert_array_equal(second.arrays["means_se"], np.repeat(errors[1], 4).reshape(3, 4))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"n_samples": None}, "no n_samples"),
        ({"n_samples": 0}, "positive"),
        ({"n_samples": [1, 2, 3]}, "3 values for 2"),
        ({"mlp_seed": [6.31998e18, 8]}, "rounded"),
        ({"mlp_seed": np.array([7, None])}, "never unpickled"),
        ({"means": MEANS[:, -1]}, "add `layer`"),
        ({"means": MEANS.swapaxes(1, 2)}, "shape"),
        ({"means": np.where(MEANS > 0.9, np.nan, MEANS)}, "NaN"),
        ({"means": MEANS.astype(np.float16)}, "float16"),
        ({"pre_cumulants": np.full((2, 4, 3, 4), np.inf)}, "infinity"),
        ({"means_se": -MEANS}, "negative"),
        ({"layer": 3, "means": MEANS[:, 0]}, "0 to 2"),
        ({"width": 10**6}, "out of range"),
        ({"avg_variance": [np.nan, 1]}, "avg_variance"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, **changes)


def test_a_seed_that_is_there_twice_gives_a_warning(tmp_path):
    read(tmp_path, mlp_seed=[7, 7], means_se=0.1, avg_variance=1.0, weights_sha256="0" * 64)
    with pytest.warns(UserWarning, match="4x3-7 2 times"):
        cluster.import_truth(tmp_path / "in.npz", tmp_path / "store")


def test_means_of_another_network_give_a_warning(tmp_path):
    read(tmp_path)
    with pytest.warns(UserWarning, match="check the seed"):
        cluster.import_truth(tmp_path / "in.npz", tmp_path / "store")


@pytest.mark.parametrize(
    "errors", [{}, {"means_se": 1e-9, "avg_variance": 0.1}], ids=["plain", "stated errors"]
)
def test_such_means_never_take_the_place_of_a_bake(tmp_path, errors):
    read(tmp_path, n_samples=10**12, **errors)
    with pytest.warns(UserWarning, match="check the seed"):
        cluster.import_truth(tmp_path / "in.npz", tmp_path / "store")
    fill(tmp_path / "store", Network.from_seed(7, 4, 3))
    assert truth.open(tmp_path / "store")["4x3-7"].key.startswith("kerdock")
    with pytest.warns(UserWarning, match="far from its own"):
        truth.open(tmp_path / "store")["4x3-8"]
    with pytest.raises(UserError, match="4x3-8 are far from its own"):
        cluster.score(tmp_path / "store", ["covariance"], workers=1)


@pytest.mark.parametrize("scale", [1e-5, 1e5])
def test_cumulants_outside_the_range_of_float32_are_exported_whole(tmp_path, scale):
    network = Network.from_weights([scale * matrix for matrix in Network.from_seed(1, 8, 3).weights])
    fill(tmp_path / "store", network)
    truth.export(references := truth.open(tmp_path / "store"), tmp_path / "all.npz", "npz", variables="all")
    stored, file = references[network.name], np.load(tmp_path / "all.npz")
    assert not 1e-45 < np.abs(stored.pre_cumulants[3, -1]).max() < 1e39
    for name, values in stored.items():
        np.testing.assert_array_equal(file[name][0], values)


def test_an_error_bar_is_never_smaller_than_the_rounding_of_float32_means(tmp_path):
    arrays = read(tmp_path, means=MEANS.astype(np.float32), means_se=1e-12)[0].arrays
    assert (np.abs(arrays["means"] - MEANS[0]) < 2 * arrays["means_se"]).all()


def test_every_variable_survives_an_npz(tmp_path):
    fill(tmp_path / "store", network := Network.from_seed(1, 8, 3), stats="pairs", pair_layers=(1, 2))
    truth.export(truth.open(tmp_path / "store"), tmp_path / "all.npz", "npz", variables=["all"])
    cluster.import_truth(tmp_path / "all.npz", tmp_path / "back")
    before, after = (truth.open(tmp_path / name)[network.name] for name in ("store", "back"))
    assert after.equals(before)


def imported_errors(weights, biases=None, samples=10**6):
    """The error bars that an import gives to plain means, and the true standard errors."""
    network = Network.from_weights(weights, biases)
    values, layers = np.random.default_rng(1).standard_normal((50_000, network.sizes[0])), []
    for layer, matrix in enumerate(network.weights):
        layers.append(values := np.maximum(values @ matrix + (biases[layer] if biases else 0), 0))
    contents = contents_of_source(Source(network, samples, {"means": np.mean(layers, axis=1)}))
    assert contents.attributes["plausible"]
    return contents.arrays["means_se"], np.std(layers, axis=1) / samples**0.5


@pytest.mark.parametrize(("scale", "bias"), [(1e25, 0), (1e-25, 0), (1, 2)])
def test_imported_error_bars_hold_at_any_scale_and_with_biases(scale, bias):
    """The pilot's 2,048 points give a deviation to about 3%, so this is five standard errors."""
    errors, true = imported_errors([scale * np.eye(4), np.eye(4)], [np.full(4, bias), np.zeros(4)])
    np.testing.assert_allclose(errors, true, rtol=0.15)


@pytest.mark.parametrize("own", [1e-6, 1e6])
def test_an_imported_neuron_that_never_fired_is_allowed_an_event_of_its_own_scale(own):
    errors, _ = imported_errors([np.diag([own, 1]), np.diag([3, 1])], [np.array([-9 * own, 0]), np.zeros(2)])
    assert errors[0, 0] == pytest.approx(own / 10**6, rel=0.1)
    assert 0 < errors[1, 0] < 3 * errors[0, 0]


def test_an_archive_is_not_called_a_damaged_npz(tmp_path):
    (tmp_path / "mini.tar.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(UserError, match="unpack it"):
        cluster.import_truth(tmp_path / "mini.tar.gz", tmp_path / "store")
