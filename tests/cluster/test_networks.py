"""Networks that are not WhestBench's, from the command line to an export and back."""

import numpy as np
import pytest
import torch
import xarray

import cluster
import truth
from sampling import Network
from sampling.portable.activations import ACTIVATIONS
from tests.harness import assert_same_bits, command, fill, problems_of, uneven_network
from truth.estimates.imported import Source, contents_of_source
from truth.formats.weights import named_files

QUICK = ("--samples", "1e4", "--stats", "means", "--workers", "1")
SEEDED = Network.from_seed(7, 8, 2, ["gelu", "linear"])
OWN = Network.from_weights(uneven_network().weights, uneven_network().biases, "mine", ["gelu", "linear"])


def names_of(outcome):
    return [row["name"] for row in outcome.json["networks"]]


def planned(capsys, monkeypatch, *options):
    """The networks that these options would bake."""
    chosen = []
    monkeypatch.setattr("cluster.baking.run.bake", lambda _, networks, **__: chosen.extend(networks) or [])
    assert command(capsys, "bake", *options, "--dry-run").status == 0
    return chosen


def test_a_width_sweep_is_baked_shown_and_verified(tmp_path, capsys):
    options = ("--seeds", 7, "--width", "8,16", "--depth", 2, "--activation", "GELU", "--output", "linear")
    baked = command(capsys, "bake", tmp_path, *options, *QUICK, "--json")
    assert names_of(baked) == ["8x2-7-gelu-linear", "16x2-7-gelu-linear"]
    assert [row["mlp_seed"] for row in baked.json["networks"]] == [None, None]
    assert "gelu, linear" in command(capsys, "info", tmp_path).out
    assert problems_of(tmp_path) == []


@pytest.mark.parametrize(
    ("text", "widths"), [("1,024", [1024]), ("64,128", [64, 128]), ("8, 2^4,8", [8, 16])]
)
def test_a_comma_of_thousands_is_no_sweep(text, widths, capsys, monkeypatch):
    assert [it.width for it in planned(capsys, monkeypatch, "s", "--seeds", 1, "--width", text)] == widths


def test_a_folder_or_many_files_name_their_networks(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("step 10.npz", "step-20.npz", ".hidden.npz"):
        np.savez(name, w0=OWN.weights[0], w1=OWN.weights[1])
    (tmp_path / "notes.txt").touch()
    for options in (["."], ["step 10.npz", "step-20.npz"], ["step 10.npz", "--weights", "step-20.npz"]):
        networks = planned(capsys, monkeypatch, "--activation", "relu,abs", "--weights", *options, "store")
        assert [(it.name, it.activations) for it in networks] == [
            (name, ("relu", "abs")) for name in ("step-10", "step-20")
        ]
    given = ("--activation", "relu,relu", "--input-mean", "-1", "--input-cov", 4)
    (lone,) = planned(capsys, monkeypatch, "store", "--weights", "step-20.npz", *given)
    assert lone.name == Network.from_weights(OWN.weights).with_input(-1, 4).name


def test_files_of_one_name_stay_apart():
    files = ["a/m.npz", "b/m.npz", "b/m.onnx", "b/m.onnx.data", "8x2-7.npz"]
    assert list(named_files(files).values()) == ["a-m", "b-m.npz", "b-m.onnx", "8x2-7.npz"]
    with pytest.warns(UserWarning, match=r"naming 模型\.npz by digest"):
        assert list(named_files(["模型.npz", "a.ONNX", "a.ONNX.DATA"]).values()) == [None, "a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--activation", "gelu"], "keep their activations"),
        (["--dataset", ".", "--output", "linear"], "keep their activations"),
        (["--input-cov", "2"], "make new networks"),
        (["--seeds", "1", "--activation", "elu"], "unknown activation 'elu'"),
        (["--seeds", "1", "--activation", "gelu,tanh"], "2 activations do not fit 16 layers"),
        (["--seeds", "1", "--depth", "2", "--activation", "gelu,tanh", "--output", "linear"], "only one"),
        (["--seeds", "1", "--width", "8", "--input-mean", "1,2"], "give one number, or 8"),
        (["--weights", "."], "holds no file"),
    ],
)
def test_an_option_that_would_be_dropped_is_refused(options, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in command(capsys, "bake", "store", *options, *QUICK).refusal
    assert list(tmp_path.iterdir()) == []


def test_a_bake_under_a_singular_input_agrees_with_sampling_that_input(tmp_path):
    rng = np.random.default_rng(0)
    factor, mean, count = rng.standard_normal((2, 5)), rng.standard_normal(5), 200_000
    cluster.bake(tmp_path, [OWN.with_input(mean, factor.T @ factor)], samples=1e5, stats="means", workers=1)
    *_, (_, outputs) = OWN.forward(mean + rng.standard_normal((count, 2)) @ factor)
    baked = truth.open(tmp_path)["mine"].isel(layer=-1, neuron=slice(6))
    errors = np.hypot(baked.means_se, outputs.std(axis=0) / count**0.5)
    assert np.abs((baked.means - outputs.mean(axis=0)) / errors).max() < 5
    assert problems_of(tmp_path) == []


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    for network in (SEEDED, OWN, Network.from_seed(7, 8, 2)):
        fill(path, network, stats="means")
    return path


def test_an_npz_brings_every_network_back_whole(store, tmp_path, capsys):
    out, copy = tmp_path / "all.npz", tmp_path / "copy"
    assert command(capsys, "export", store, out, "--format", "npz", "--with-weights").status == 0
    assert np.load(out)["mlp_seed"].tolist() == [-1, 7, -1]
    assert names_of(command(capsys, "import", out, copy, "--workers", 1, "--json"))
    assert_same_bits(store, copy)
    for network in (SEEDED, OWN):
        assert truth.open(copy).network(network.name).sha256 == network.sha256
        assert truth.open(copy)[network.name].noise_floor == pytest.approx(
            truth.open(store)[network.name].noise_floor
        )
    assert problems_of(copy) == []


def test_your_own_weights_leave_the_store_only_when_asked_for(store, tmp_path, capsys):
    assert "--with-weights" in command(capsys, "export", store, tmp_path / "a.npz", "--format", "npz").out
    assert not any("/" in name for name in np.load(tmp_path / "a.npz"))
    assert "--with-weights" in command(capsys, "import", tmp_path / "a.npz", tmp_path / "copy").refusal


def test_zarr_holds_activations_and_weights_and_whest_refuses_them(store, tmp_path, capsys):
    truth.export(truth.open(store), tmp_path / "plain", "zarr", with_weights=True)
    plain = xarray.open_zarr(tmp_path / "plain")
    assert plain.activations.values.tolist() == ["gelu,linear", "relu,relu", "gelu,linear"]
    assert plain.mlp_seed.values.tolist() == [-1, 7, -1]
    own = xarray.open_zarr(tmp_path / "plain", group="weights/mine")
    assert (own.weights1 == OWN.weights[1]).all() and (own.bias0 == OWN.biases[0]).all()
    refused = command(capsys, "export", store, tmp_path / "set", "--format", "whest", "--only", SEEDED.name)
    assert "a ReLU after every layer" in refused.refusal and not (tmp_path / "set").exists()


def test_predictions_by_mlp_seed_are_not_those_of_another_activation(store, tmp_path, capsys):
    truth.export(truth.open(store), tmp_path / "truth.npz", "npz", only=SEEDED.name)
    np.savez(tmp_path / "guess.npz", mlp_seed=[7], means=np.zeros((1, 2, 8)))
    assert "use `name`" in command(capsys, "score", tmp_path / "truth.npz", tmp_path / "guess.npz").refusal


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_import_without_errors_gets_plain_sampling_s_and_tells_another_network(activation):
    rng, count = np.random.default_rng(1), 50_000
    weights = Network.from_seed(1, 16, 2, activation).weights
    network, other = (
        Network.from_weights(weights, 2 * rng.standard_normal((2, 16)), None, activation) for _ in range(2)
    )
    values = np.array([h for _, h in network.forward(rng.standard_normal((count, 16)))])
    given = {"means": values.mean(axis=1)}
    found = contents_of_source(Source(network, count, given)).attributes
    assert found["plausible"] and not contents_of_source(Source(other, count, given)).attributes["plausible"]
    assert found["noise_floor"] == pytest.approx(values[-1].var(axis=0).mean() / count, rel=0.4)


@pytest.fixture(scope="module")
def classifier():
    """It tells three directions apart."""
    torch.manual_seed(0)
    nn, points = torch.nn, torch.randn(512, 12)
    model = nn.Sequential(nn.Linear(12, 32), nn.GELU(), nn.Linear(32, 24), nn.GELU(), nn.Linear(24, 3))
    labels, optimiser = points[:, :3].argmax(1), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimiser.step()
    assert (model(points).argmax(1) == labels).float().mean() > 0.9
    return model.eval()


@pytest.mark.filterwarnings("ignore")
def test_a_trained_classifier_has_one_reference_from_torch_and_from_either_exporter(
    classifier, lab, tmp_path, capsys
):
    network = Network.from_torch(classifier)
    assert network.activations == ("gelu", "gelu", "linear") and network.biases
    for name, options in {"old": {"dynamo": False, "opset_version": 17}, "new": {"dynamo": True}}.items():
        torch.onnx.export(classifier, (torch.zeros(1, 12),), tmp_path / f"{name}.onnx", **options)
        assert truth.read_weights(tmp_path / f"{name}.onnx").name == network.name
    cluster.bake(tmp_path / "torch", [network], samples=1e4, stats="means", workers=1)
    script = (
        "import sys, cluster.cli; assert not cluster.cli.run(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    outcome = lab.python(
        "-c", script, "bake", tmp_path / "onnx", "--weights", tmp_path / "new.onnx", *QUICK
    ).outcome()
    assert outcome.status == 0, outcome.err
    assert_same_bits(tmp_path / "torch", tmp_path / "onnx")

    with torch.no_grad():
        logits = classifier(torch.randn(200_000, 12)).double().numpy()
    baked = truth.open(tmp_path / "onnx")[network.name].isel(layer=-1, neuron=slice(3))
    errors = np.hypot(baked.means_se, logits.std(axis=0) / len(logits) ** 0.5)
    assert np.abs((baked.means - logits.mean(axis=0)) / errors).max() < 5

    methods = ("iid", "kerdock", "k3-simple")
    scores = command(capsys, "score", tmp_path / "onnx", *methods, "--workers", 1, "--json").json["methods"]
    plain = logits.var(axis=0).mean() / 6000  # the squared standard error of the points that iid can afford
    assert scores["iid"]["final_mse"] < 5**2 * plain < np.mean(logits.mean(axis=0) ** 2)
    assert max(scores[name]["final_mse"] for name in methods[1:]) < plain
