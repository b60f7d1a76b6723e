import json
import pickle

import numpy as np
import pytest

from sampling import Network, Spec, UserError


def test_the_first_official_network_has_its_published_digest(shared):
    seed, known = next(iter(json.loads((shared / "official-1024x16.json").read_text())["networks"].items()))
    assert Network.from_seed(int(seed)).sha256 == known["weights_sha256"]


@pytest.mark.parametrize(("seed", "width", "depth"), [(0, 1, 1), (7, 33, 5), (2**63 - 1, 300, 2)])
def test_weights_equal_whestbenchs_bit_for_bit(seed, width, depth):
    generation = pytest.importorskip("whestbench.generation")
    rng = pytest.importorskip("flopscope.numpy").random.default_rng(np.random.SeedSequence(seed).spawn(3)[0])
    theirs = generation.sample_mlp(width, depth, rng).weights
    network = Network.from_seed(seed, width, depth)
    np.testing.assert_array_equal(network.weights, [np.asarray(matrix) for matrix in theirs])
    np.testing.assert_array_equal(network.first_weights, network.weights[0])


def test_a_seeded_network_travels_as_its_seed():
    network = Network.from_seed(3, 128, 4)
    digest, data = network.sha256, pickle.dumps(network)
    assert len(data) < 300
    assert pickle.loads(data).sha256 == digest


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Network.from_seed(-1), "seed -1"),
        (lambda: Network.from_seed(1, width=8193), "width 8193"),
        (lambda: Network.from_seed(1, depth=0), "depth 0"),
        (lambda: Network.from_weights([np.ones((2, 3)), np.ones((2, 3))]), "3 outputs"),
        (lambda: Network.from_weights([np.full((2, 2), np.nan)]), "NaN"),
        (lambda: Network.from_weights([np.ones((2, 3))], [np.ones(2)]), "biases"),
        (lambda: Spec(design="sobel"), "kerdock"),
        (lambda: Spec(stats="pairs", pair_layers=(4,)).for_depth(4), "layer 4"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(make, cause):
    with pytest.raises(UserError, match=cause):
        make()


def test_streams_differ_in_every_part_of_their_address():
    addresses = [
        (spec, digest, purpose, index)
        for spec in (Spec(), Spec(replicate=1), Spec(precision="float32"), Spec(stats="means"))
        for digest in "ab"
        for purpose in ("round", "radii")
        for index in (0, 1, 2**32, 2**32 + 1)
    ]
    assert len({spec.stream(*rest).integers(2**62) for spec, *rest in addresses}) == len(addresses)


def test_a_network_keeps_its_weights_when_the_callers_arrays_change():
    weights, bias = np.ones((2, 2), np.float32), np.ones(2, np.float32)
    network = Network.from_weights([weights], [bias])
    weights *= 2
    bias *= 2
    assert network.weights[0].max() == network.biases[0].max() == 1


def test_a_spec_takes_whole_numbers_of_any_type_and_one_layer_alone():
    given = Spec(stats="pairs", pair_layers=np.int64(2), replicate=np.int64(1))
    assert json.dumps([given.pair_layers, given.replicate]) == "[[2], 1]"


@pytest.mark.parametrize(
    "slip", [{"pair_layers": "12"}, {"pair_layers": [1.5]}, {"replicate": True}], ids=str
)
def test_a_spec_refuses_what_only_looks_like_whole_numbers(slip):
    with pytest.raises(UserError, match="whole number"):
        Spec(stats="pairs", **slip)
