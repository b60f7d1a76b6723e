"""Users' own networks, as their frameworks save them."""

import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from sampling import Network, UserError
from truth import read_weights

RNG = np.random.default_rng(0)
W = [RNG.standard_normal(shape, np.float32) for shape in ((3, 5), (5, 4), (4, 2))]
B = [RNG.standard_normal(size, np.float32) for size in (5, 4, 2)]
SQUARE = RNG.standard_normal((12, 4, 4), np.float32)


def read(tmp_path, arrays, suffix=".npz", **options):
    path = tmp_path / f"network{suffix}"
    if suffix == ".safetensors":
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    else:
        np.save(path, arrays) if suffix == ".npy" else np.savez(path, **arrays)
    return read_weights(path, **{"activations": "relu", "output": "relu"} | options).sha256


def named(pattern, arrays, first=0, step=1):
    return {pattern.format(first + step * index): array for index, array in enumerate(arrays)}


def digest(weights, biases=None):
    return Network.from_weights(list(weights), biases).sha256


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize(
    "arrays",
    [
        named("{}.weight", [w.T for w in W], step=2) | named("{}.bias", B, step=2),
        named("model.fc{}.bias", B, 1) | named("model.fc{}.weight", [w.T for w in W], 1),
        named("Dense_{}/kernel", W) | named("Dense_{}/bias", B),
        {"dense/kernel:0": W[0], "dense/bias:0": B[0]}
        | named("dense_{}/kernel:0", W[1:], 1)
        | named("dense_{}/bias:0", B[1:], 1),
        named("w{}", W) | named("b{}", B),
        named("W{}", [w.T.astype(float) for w in W], 1) | named("b{}", [b[:, None] for b in B], 1),
        named("arr_{}", W, step=2) | named("arr_{}", B, 1, 2),
    ],
    ids=["sequential", "module", "flax", "keras by name", "x @ W", "W @ x", "keras"],
)
def test_names_or_shapes_settle_the_layout(tmp_path, arrays, suffix):
    assert read(tmp_path, arrays, suffix) == digest(W, B)


@pytest.mark.parametrize(
    "arrays", [named("w{}", W), named("w{}", SQUARE[:3]) | named("b{}", [B[1]] * 3)], ids=["uneven", "biased"]
)
def test_a_model_whose_activations_are_not_named_is_read_as_relus_and_told_so(tmp_path, arrays):
    np.savez(path := tmp_path / "model.npz", **arrays)
    with pytest.warns(UserWarning, match="--activation gelu --output linear"):
        assert read_weights(path, "in-out").activations == ("relu",) * 3
    assert read_weights(path, "in-out", None, "tanh,abs,linear").activations == ("tanh", "abs", "linear")


def test_pytorch_squares_are_out_in_and_2_sorts_before_10(tmp_path):
    assert read(tmp_path, named("{}.weight", SQUARE), ".safetensors") == digest(SQUARE.swapaxes(1, 2))


@pytest.mark.parametrize("weights", [SQUARE, [W[0], W[0].T], W[:1]], ids=["square", "mirrored", "single"])
def test_an_ambiguous_layout_asks_for_the_option(tmp_path, weights):
    with pytest.raises(UserError, match=r"ambiguous.*--layout"):
        read(tmp_path, named("w{}", weights))
    assert read(tmp_path, named("w{}", weights), layout="in-out") == digest(weights)
    assert read(tmp_path, named("w{}", weights), layout="out-in") == digest(w.T for w in weights)


def test_a_square_stack_needs_its_layout(tmp_path):
    with pytest.raises(UserError, match=r"ambiguous.*--layout"):
        read(tmp_path, SQUARE, ".npy")
    assert read(tmp_path, SQUARE, ".npy", layout="in-out") == digest(SQUARE)
    stacks = {"weights": SQUARE, "biases": SQUARE[:, 0]}
    assert read(tmp_path, stacks, layout="out-in") == digest(SQUARE.swapaxes(1, 2), list(SQUARE[:, 0]))


def test_a_missing_bias_is_zero_and_bfloat16_is_widened(tmp_path):
    short = [w.astype(ml_dtypes.bfloat16) for w in W]
    arrays = named("{}.weight", [w.T for w in short]) | {"1.bias": B[1]}
    assert read(tmp_path, arrays, ".safetensors") == digest(short, [np.zeros(5), B[1], np.zeros(2)])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"0.weight": W[0].T, "1.weight": B[0], "1.bias": B[0]}, "normalisation"),
        ({"input.weight": SQUARE[0], "output.weight": SQUARE[1]}, "order"),
        (named("{}.weight", W), "--layout in-out"),
        ({"0.weight": W[0].astype(np.int8), "0.scale": np.array(0.1)}, "0.scale"),
        ({"w0": W[0], "w1": W[1], "w2": B[1]}, "w2 may be a bias or a layer"),
        ({"w0": W[0], "w1": W[2]}, "do not fit"),
        ({"0.weight": np.ones((2, 2, 3, 3))}, "only linear layers"),
        ({"0.weight": W[0] * np.inf}, "finite"),
        ({"0.weight": W[0] * 1j}, "dtype"),
        ({"state": np.array({"w": W})}, "never unpickled"),
        ({}, "no matrix"),
    ],
)
def test_what_is_not_a_plain_relu_network_is_refused(tmp_path, arrays, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, arrays)


def test_a_single_number_is_a_bias_if_it_is_named_so_and_otherwise_a_note(tmp_path):
    arrays = {"w0": W[0], "b0": B[0], "w1": W[1][:, :1], "b1": np.array(2.0), "seed": np.array(7)}
    with pytest.warns(UserWarning, match="ignoring seed,"):
        assert read(tmp_path, arrays) == digest([W[0], W[1][:, :1]], [B[0], [2.0]])


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_what_torch_save_wrote_is_named_under_any_suffix(tmp_path, suffix):
    with zipfile.ZipFile(path := tmp_path / f"model{suffix}", "w") as archive:
        archive.writestr("model/data.pkl", b"never read")
    with pytest.raises(UserError, match=r"torch\.save"):
        read_weights(path)


def test_bfloat16_in_an_npz_is_named(tmp_path):
    with pytest.raises(UserError, match="seems to hold bfloat16"):
        read(tmp_path, named("w{}", [w.astype(ml_dtypes.bfloat16) for w in W]))


def test_layers_saved_one_after_another_in_an_npy_are_not_cut_to_the_first(tmp_path):
    with (tmp_path / "model.npy").open("wb") as file:
        for matrix in W:
            np.save(file, matrix)
    with pytest.raises(UserError, match="more than one array"):
        read_weights(tmp_path / "model.npy", "in-out")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_flipped_bit_never_gives_a_traceback(tmp_path, suffix):
    read(tmp_path, W[0] if suffix == ".npy" else {"w0": W[0]}, suffix, layout="in-out")
    data, refused = (path := tmp_path / f"network{suffix}").read_bytes(), 0
    for place, byte in enumerate(data):
        path.write_bytes(data[:place] + bytes([byte ^ 1 << place % 8]) + data[place + 1 :])
        try:
            read_weights(path, "in-out")
        except UserError:
            refused += 1
    assert refused > len(data) / 2


@pytest.mark.parametrize("name", ["model.pt", "model.npy", "model.npz", "model.safetensors"])
def test_a_pickle_is_never_run_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(UserError):
        read_weights(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def checkpoint(layers, matrix, bias, weights=W, biases=B):
    arrays = {matrix.format(layer): it for layer, it in zip(layers, weights, strict=True)}
    return arrays | {bias.format(layer): it for layer, it in zip(layers, biases or (), strict=False)}


TORCH = ("{}.weight", "{}.bias", [w.T for w in W])
KERAS = ["dense", "dense_1", "dense_2"]
CHECKPOINTS = [
    (["fc1", "fc2", "out"], *TORCH),
    (["fc1", "fc2", "fc"], *TORCH),
    (["layers.0", "layers.1", "head"], *TORCH),
    (["input", "hidden", "output"], *TORCH),
    (["fc_c", "fc_b", "fc_a"], *TORCH),
    (["encoder.0", "encoder.2", "decoder.0"], *TORCH),
    (["dec3", "dec2", "dec1"], *TORCH),
    (["fc5", "fc4", "fc2"], *TORCH),
    (KERAS, "{}.kernel", "{}.bias", W),
    (KERAS, "layers/{}/vars/0", "layers/{}/vars/1", W),
    (["hidden", "middle", "logits"], "params/{}/kernel", "params/{}/bias", W),
    (["linear", "linear_1", "linear_2"], "mlp/~/{}/w", "mlp/~/{}/b", W),
    (range(3), "coefs_{}", "intercepts_{}", W),
    (["in", "h", "out"], "W_{}", "b_{}", W),
]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("biases", [B, None], ids=["biases", "none"])
@pytest.mark.parametrize("names", CHECKPOINTS, ids=lambda names: names[1].format(names[0][-1]))
def test_a_checkpoint_with_one_reading_is_read(tmp_path, names, biases, suffix):
    assert read(tmp_path, checkpoint(*names, biases), suffix) == digest(W, biases)


def test_all_matrices_may_come_before_all_biases(tmp_path):
    assert read(tmp_path, named("arr_{}", [*W, *B])) == digest(W, B)


def test_a_head_follows_square_layers(tmp_path):
    arrays = named("layers.{}.weight", SQUARE[:11]) | {"head.weight": SQUARE[11]}
    assert read(tmp_path, arrays, ".safetensors") == digest(SQUARE.swapaxes(1, 2))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("layers", [["3_5", "5_4", "4_2"], ["dec3", "dec2", "dec1"], ["g9", "g8", "g7"]])
def test_numbers_that_may_not_count_upward_are_not_taken_to(tmp_path, layers, suffix):
    arrays = checkpoint(layers, "W_{}", "", biases=None)
    with pytest.raises(UserError, match="ambiguous"):
        read(tmp_path, arrays, suffix)
    assert read(tmp_path, arrays, suffix, layout="in-out") == digest(W)
    assert read(tmp_path, checkpoint(layers, "W_{}", "b_{}"), suffix) == digest(W, B)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (named("dec{}.weight", SQUARE[:3]), "order"),
        (named("fc{}.weight", SQUARE[:2]) | {"extra.weight": SQUARE[2]}, "order"),
        (named("block{}.in.weight", SQUARE[:2]) | named("block{}.out.weight", SQUARE[2:4]), "order"),
        ({"fc.weight": W[0].T, "mean.weight": W[1].T, "spread.weight": W[1].T}, "do not fit"),
        ({"points": np.ones((7, 3))} | named("w{}", W) | named("b{}", B), "points may not be a linear"),
        (named("arr_{}", [SQUARE[0], B[1], B[1], SQUARE[1]]), "may be a bias"),
    ],
)
def test_a_checkpoint_without_one_reading_is_refused(tmp_path, arrays, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, arrays)


def test_a_tied_layer_that_safetensors_dropped_is_put_back(tmp_path):
    arrays, path = {"0.weight": SQUARE[0], "4.weight": SQUARE[1]}, tmp_path / "tied.safetensors"
    save_file(arrays, path, {"format": "pt", "2.weight": "0.weight"})
    assert read_weights(path).sha256 == digest(SQUARE[[0, 0, 1]].swapaxes(1, 2))
    save_file(arrays, path, {"first.weight": "0.weight"})
    with pytest.raises(UserError, match="is tied to"):
        read_weights(path)


@pytest.mark.parametrize(
    "shape", [(10**30,), (2**62, 2**62), (2**63, 2), (10**15, 4), (10**12, 0, 0), (-5, 2)]
)
def test_a_header_with_an_absurd_shape_is_refused(tmp_path, shape):
    with (tmp_path / "model.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(UserError):
        read_weights(tmp_path / "model.npy", "in-out")
