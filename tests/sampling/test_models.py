"""Torch modules and their ONNX exports, held against the modules' own outputs."""

import copy
from itertools import product

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

from sampling import Network, UserError
from sampling.portable.activations import ACTIVATIONS, Activation
from truth import read_weights

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.last, self.first, self.function = nn.Linear(6, 3), nn.Linear(5, 6), function  # out of order

    def forward(self, x):
        return self.last(self.function(self.first(x.view(x.size(0), -1))))


def normalisation(size):
    layer = nn.BatchNorm1d(size)
    for values in (layer.weight.data, layer.bias.data, layer.running_mean):
        values.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def exported(module, folder, shape=(1, 5), dynamo=False, **options):
    example = torch.zeros(shape, dtype=next(module.parameters()).dtype)
    torch.onnx.export(module, (example,), folder / "model.onnx", dynamo=dynamo, verbose=False, **options)
    return folder / "model.onnx"


def assert_computes(network, module, tolerance=1e-5):
    points = 2 * np.random.default_rng(1).standard_normal((64, network.sizes[0]))
    *_, (_, found) = network.forward(points)
    expected = copy.deepcopy(module).double()(torch.tensor(points)).detach().numpy()
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=tolerance)


SPELLINGS = [
    ("relu", nn.ReLU(inplace=True)),
    ("relu", lambda z: z.clamp(min=0)),
    ("relu", lambda z: z * (z > 0)),
    ("relu", lambda z: torch.where(z > 0, z, torch.zeros_like(z))),
    ("leaky_relu", nn.LeakyReLU()),
    ("leaky_relu", nn.PReLU(init=0.01)),
    ("gelu", functional.gelu),
    ("gelu", lambda z: 0.5 * z * (1 + torch.erf(z / 2**0.5))),
    ("gelu_tanh", nn.GELU("tanh")),
    ("silu", nn.SiLU()),
    ("silu", lambda z: z * z.sigmoid()),
    ("tanh", lambda z: 1.7 * torch.tanh(z * 2 / 3)),
    ("sigmoid", nn.Sigmoid()),
    ("sigmoid", lambda z: 1 / (1 + torch.exp(-z))),
    ("abs", torch.abs),
    ("square", lambda z: z**2),
    ("heaviside", lambda z: (z > 0).to(z.dtype)),
    ("linear", nn.Identity()),
]


@pytest.mark.parametrize(("name", "function"), SPELLINGS)
def test_an_activation_is_known_however_it_is_spelt(name, function, tmp_path):
    module = Between(function).eval()
    network = Network.from_torch(module)
    assert network.activations == (name, "linear")
    assert_computes(network, module)
    for version in (13, 20):
        read = read_weights(exported(module, tmp_path, opset_version=version))
        assert read.activations == network.activations
        assert_computes(read, module)


def test_a_new_activation_is_recognised_from_its_definition(monkeypatch):
    def softsign(xp, z):
        return z / (1 + xp.maximum(z, -z))

    monkeypatch.setitem(ACTIVATIONS, "softsign", Activation(softsign))
    assert Network.from_torch(Between(nn.Softsign())).activations == ("softsign", "linear")


def everything():
    return nn.Sequential(
        *(nn.Flatten(), normalisation(6), nn.Linear(6, 7), normalisation(7), nn.GELU(), nn.Dropout()),
        *(normalisation(7), nn.Linear(7, 7, bias=False), nn.Linear(7, 4), nn.SiLU(), nn.Tanh()),
        *(nn.Identity(), normalisation(4)),
    ).eval()


KINDS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


@pytest.mark.parametrize(
    ("route", "kind"), [*product(["torch", "onnx"], KINDS), *product(["dynamo"], KINDS[:2])]
)
def test_normalisation_folds_wherever_it_stands_in_any_precision(route, kind, tmp_path):
    module = everything().to(kind)
    if route == "torch":
        network = Network.from_torch(module)
    else:
        network = read_weights(exported(module, tmp_path, (2, 2, 3), route == "dynamo"))
    assert network.activations == ("gelu", "linear", "silu", "tanh", "linear")
    assert_computes(network, module, max(1e-5, 8 * torch.finfo(kind).eps * (route != "torch")))


@pytest.mark.parametrize("shape", [(5,), (1, 5), (3, 1, 5)])
def test_gemm_and_matmul_with_add_give_the_module_s_own_bits(shape, tmp_path):
    module = nn.Sequential(nn.Linear(5, 5), nn.GELU(), nn.Linear(5, 5)).eval()
    assert read_weights(exported(module, tmp_path, shape)).name == Network.from_torch(module).name


def test_a_free_batch_axis_and_external_data_are_read_and_their_loss_is_named(tmp_path):
    module = Between(nn.Tanh()).eval()
    path = exported(module, tmp_path, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    assert read_weights(path).name == Network.from_torch(module).name
    (tmp_path / "model.onnx.data").unlink()
    with pytest.raises(UserError, match="external data is missing"):
        read_weights(path)
    for content in (b"", b"not a model", path.read_bytes()[:99]):
        path.write_bytes(content)
        with pytest.raises(UserError, match=r"cannot use .*model\.onnx"):
            read_weights(path)


def test_gemm_s_factors_count(tmp_path):
    weights, bias = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((1, 3), np.float32)
    x, y = (helper.make_tensor_value_info(it, onnx.TensorProto.FLOAT, ["n", "m"]) for it in "xy")
    node = helper.make_node("Gemm", ["x", "w", "b"], ["y"], alpha=2.0, beta=3.0)
    constants = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(bias, "b")]
    onnx.save(helper.make_model(helper.make_graph([node], "", [x], [y], constants)), tmp_path / "m.onnx")
    assert (
        read_weights(tmp_path / "m.onnx").name
        == Network.from_weights([2 * weights], 3 * bias, None, "linear").name
    )


class Residual(nn.Linear):
    def forward(self, z):
        return z + super().forward(z.relu())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (nn.LeakyReLU(0.2), "leaky_?relu with the slope 0.2"),
        (nn.LeakyReLU(0.011), "slope 0.011"),
        (nn.ELU(), "elu"),
        (nn.ReLU6(), "hardtanh|clip"),
        (nn.Softplus(), "softplus"),
        (nn.Softmax(-1), "softmax.*logits"),
        (nn.LayerNorm(6), "layer_?norm"),
        (lambda z: z.flip(1), "flip|slice"),
        (lambda z: z - z.mean(0), "mean"),
        (lambda z: z * torch.sigmoid(1.702 * z), "sigmoid"),
        (Residual(6, 6), "add.*residual"),
        (nn.Sequential(nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 1, 1), nn.Flatten()), "conv"),
    ],
)
def test_any_other_operation_is_refused_by_name(function, message, tmp_path):
    module = Between(function).eval()
    with pytest.raises(UserError, match=f"(?i)operation.*({message})"):
        Network.from_torch(module)
    with pytest.raises(UserError, match=f"(?i)operation.*({message})"):
        read_weights(exported(module, tmp_path, (2, 5)))


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(6)])
def test_training_mode_is_refused_and_the_module_is_left_as_it_was(layer, tmp_path):
    module = Between(layer)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(UserError, match="in training mode"):
        Network.from_torch(module)
    assert module.training and all(it.equal(before[name]) for name, it in module.state_dict().items())
    with pytest.raises(UserError, match="in training mode"):
        read_weights(exported(module, tmp_path, (2, 5), training=torch.onnx.TrainingMode.TRAINING))


def test_what_the_recording_cannot_follow_is_refused():
    def through_a_view(z):
        z.view(-1).relu_()
        return z

    with pytest.raises(UserError, match="do not give its output"):
        Network.from_torch(Between(through_a_view))
    with pytest.raises(UserError, match="__bool__"):
        Network.from_torch(Between(lambda z: z.relu() if z.sum() > 0 else z))
    with pytest.raises(UserError, match="conv2d"):
        Network.from_torch(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2)))
    with pytest.raises(UserError, match=r"torch\.nn\.Module"):
        Network.from_torch(Between(torch.relu).state_dict())


def test_a_layer_used_twice_and_a_reparametrised_one_are_read_as_they_run():
    shared = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    module = nn.Sequential(nn.ReLU(inplace=True), shared, nn.Tanh(), shared)
    network = Network.from_torch(module, "twice")
    assert (network.name, network.activations) == ("twice", ("relu", "tanh", "linear"))
    assert_computes(network, module)


def test_options_may_agree_with_a_model_but_not_contradict_it(tmp_path):
    path = exported(Between(nn.GELU()).eval(), tmp_path)
    assert read_weights(path, activations="gelu", output="linear").name == read_weights(path).name
    for options in ({"activations": "gelu"}, {"output": "relu"}, {"layout": "out-in"}):
        with pytest.raises(UserError, match="leave --"):
            read_weights(path, **options)
