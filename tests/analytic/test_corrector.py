import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
import torch

import analytic
import cluster
from analytic.portable import corrector, features, presets
from analytic.training.corrector import stack
from analytic.training.corrector.corpus import pick
from analytic.training.corrector.examples import make_example
from analytic.training.corrector.fitting import Trainer
from analytic.training.labels import Labels, split
from analytic.training.recipe import PARTS, Recipe
from analytic.training.results import Curve
from analytic.weights_file import read_corrector
from sampling import Network, UserError
from sampling.portable.namespace import NumpyNamespace, TorchNamespace
from tests.billing import billed
from tests.learning import DEPTH, PRESET, WIDTH, write_labels
from truth.scoring.targets import load_targets

RECIPE = Recipe(hidden=8, epochs=3, learning_rate=1e-2)
NETWORK = Network.from_seed(999, WIDTH, DEPTH)
NUMPY = NumpyNamespace(np, scipy.special, "float64")


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_labels(tmp_path_factory.mktemp("labels") / "labels.npz", range(24))


@pytest.fixture(scope="module")
def trained(labels):
    """For `default`, whose frames are sorted and cut."""
    return cluster.train(labels, labels.with_name("out"), RECIPE, ensemble=1, device="cpu", workers=1)


@pytest.fixture
def trainer(labels, tmp_path):
    targets = load_targets(labels, 12)
    chosen = Labels(targets, split([target.name for target in targets]))
    examples = [make_example(target.network(), presets.load(PRESET)) for target in chosen.targets]
    return Trainer(chosen, examples, tmp_path)


def correction(weights, trained, **options):
    means = [analytic.propagate(weights, preset, **options).means for preset in (trained.weights, "default")]
    return means[0] - means[1]


def test_a_step_is_pytorchs_gru_cell_with_messages_and_the_linear_carry():
    rng, hidden, count = np.random.default_rng(0), 5, len(features.INPUTS)
    cell = corrector.Cell(
        **{k: rng.normal(0, 0.2, shape) for k, shape in corrector.cell_shapes(hidden).items()}
    )
    cell = replace(cell, memory=0.5**0.5, carry=1.0)
    scaling = corrector.Scaling(rng.random((count, 1)), rng.random((count, 1)), 1.0, 1.0)
    inputs, slope, links = rng.random((count, 7)), rng.random(7), rng.normal(0, 0.3, (9, 7))
    state = rng.standard_normal((hidden + 1, 9))
    found = corrector.advance(NUMPY, scaling, cell, features.Features(inputs, slope, links), state)

    gru = torch.nn.GRUCell(count + 6, hidden).double()
    values = (cell.from_inputs, cell.from_state, cell.input_bias[:, 0], cell.state_bias[:, 0])
    gru.load_state_dict(dict(zip(gru.state_dict(), map(torch.tensor, values), strict=True)))
    error = state[-1]
    messages = [error @ links, abs(error) @ links**2, state[:4] @ links**2 / 2**0.5]
    x = np.vstack([(inputs - scaling.center) * scaling.inverse_spread, *messages])
    memory = gru(torch.tensor(x.T), torch.tensor(links.T @ state[:-1].T / 2**0.5)).detach().numpy().T
    outputs = cell.head @ memory + cell.head_bias
    own = sum(row * inputs[features.INPUTS.index(f"w{k}")] for k, row in enumerate(outputs, 2))
    np.testing.assert_allclose(found, np.vstack([memory, slope * (error @ links) + own]), atol=1e-12)


@pytest.mark.parametrize("a", [-1.3, 0.1, 0.9, 5.0])
def test_the_high_cumulants_are_those_of_a_rectified_gaussian(a):
    def expect(function):
        return scipy.integrate.quad(lambda z: function(max(z, 0)) * scipy.stats.norm.pdf(z - a), -9, 14)[0]

    mean = expect(lambda h: h)
    m2, m3, m4, m5, m6 = (expect(lambda h, p=p: (h - mean) ** p) for p in range(2, 7))
    exact = [m5 - 10 * m3 * m2, m6 - 15 * m4 * m2 - 10 * m3**2 + 30 * m2**3]
    nodes, masses = np.array(features._NODES)[:, None], np.array(features._MASSES)
    found = features._high_cumulants(NUMPY, np.array([a]), nodes, masses)
    np.testing.assert_allclose(np.ravel(found), exact, atol=0.02)


def test_the_weights_file_gives_the_errors_that_training_reported(trained):
    targets = trained.labels.targets[-len(trained.held_out.corrected) :]
    for preset, reported in (
        (trained.weights, trained.held_out.corrected),
        ("default", trained.held_out.engine),
    ):
        means = [analytic.propagate(target.network().weights, preset).means for target in targets]
        errors = [
            np.mean((own[-1] - target.means[-1]) ** 2) for own, target in zip(means, targets, strict=True)
        ]
        np.testing.assert_allclose(errors, reported, rtol=2e-3)
    assert not np.allclose(trained.held_out.corrected, trained.held_out.engine, rtol=2e-2, atol=0)


@pytest.mark.filterwarnings("ignore::analytic.DampedWarning")
def test_networks_on_which_the_engine_diverges_are_trained_and_reported_as_they_are_used(tmp_path):
    networks = [Network.from_seed(seed, 24, 12) for seed in range(16)]
    runs = [analytic.propagate(network.weights) for network in networks]
    means = 1.001 * np.array([run.means for run in runs])
    known = {"mlp_seed": range(16), "width": 24, "depth": 12, "n_samples": 10**9, "means_se": means * 1e-5}
    np.savez(tmp_path / "deep.npz", means=means, **known)
    result = cluster.train(tmp_path / "deep.npz", tmp_path / "out", RECIPE, ensemble=1, workers=1)
    diverged = [(network, run) for network, run in zip(networks, runs, strict=True) if run.trust[-1] == 0]
    assert diverged
    assert result.teachers[0].best_epoch > 0
    for network, run in diverged:
        assert np.array_equal(analytic.propagate(network.weights, result.weights).means[-1], run.means[-1])


def test_the_three_back_ends_agree_and_flopscope_bills_the_corrector(trained):
    expected, found, flops = correction(NETWORK.weights, trained), [], []
    for preset in (read_corrector(trained.weights), "default"):
        means, meter = billed(NETWORK.weights, preset)
        found.append(means)
        flops.append(meter.flops_used)
    tolerance = 0.02 * np.abs(expected).max()
    np.testing.assert_allclose(found[0] - found[1], expected, atol=tolerance)
    np.testing.assert_allclose(
        correction(NETWORK.weights, trained, xp=TorchNamespace(torch)), expected, atol=tolerance
    )
    assert flops[0] - flops[1] > 2 * (DEPTH - 1) * RECIPE.hidden * WIDTH**2


def test_corrections_follow_a_permutation_of_the_neurons_and_a_rescaling_of_the_layers(trained):
    weights, order = [w.astype(float) for w in NETWORK.weights], np.random.default_rng(0).permutation(WIDTH)
    expected = correction(weights, trained)[-1]
    weights[1], weights[2] = weights[1][:, order] * 1000, weights[2][order] / 4
    np.testing.assert_allclose(
        correction(weights, trained)[-1], 250 * expected, atol=25 * abs(expected).max()
    )


@pytest.mark.filterwarnings("ignore::analytic.DampedWarning")
def test_other_shapes_and_unfamiliar_networks_get_the_preset_alone(trained):
    spiky = [w * (np.abs(w) > 2 * w.std()) * 2 for w in NETWORK.weights]
    assert correction(NETWORK.weights, trained).any()
    for weights in (NETWORK.weights[:-1], Network.from_seed(1, 64, DEPTH).weights, spiky):
        assert not correction(weights, trained).any()


@pytest.mark.parametrize("change", [{"cell": {"head": [[1.0]]}}, {"scaling": None}])
def test_damaged_weights_are_refused(trained, tmp_path, change):
    document = json.loads(trained.weights.read_text())
    document["engine"]["corrector"] |= change
    (tmp_path / "w.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match="damaged"):
        analytic.propagate(NETWORK.weights, tmp_path / "w.json")


def test_weights_that_an_editor_saved_again_are_the_same(trained, tmp_path):
    text = json.dumps(json.loads(trained.weights.read_text()), indent=2).replace("\n", "\r\n")
    (tmp_path / "w.json").write_bytes(text.encode("utf-8-sig"))
    assert read_corrector(tmp_path / "w.json") == read_corrector(trained.weights.parent)


def test_the_total_loss_is_the_papers_less_the_engines_own(trainer):
    corpus, networks = trainer.corpus, torch.tensor([[3]])
    residuals = pick(corpus.truth - corpus.means, networks)
    errors = residuals * torch.tensor([1.0, 0.5, 0.1])[:, None, None, None]
    assert float(trainer.loss.total(errors, networks)) == pytest.approx(
        (1 + 0.25 + 5 * 0.01) / 7 - 1, abs=1e-6
    )


def test_the_added_loss_counts_a_shift_of_the_means_only_in_the_layer_where_it_starts(trainer):
    corpus, networks = trainer.corpus, torch.tensor([[0]])
    network = Network.from_seed(int(trainer.labels.split.names[0].split("-")[1]), WIDTH, DEPTH)
    shifts = [torch.full((WIDTH,), 1e-3)]
    for layer in (1, 2):
        shifts.append(corpus.slope[layer, 0] * (shifts[-1] @ torch.tensor(network.weights[layer + 1])))
    found = trainer.loss.added(torch.stack(shifts)[:, None, None], networks, corpus.layers(networks))
    engine = (corpus.truth - corpus.means)[0, 0].square().mean()
    assert float(found) + 1 == pytest.approx(1e-6 / float(engine) / 3, rel=1e-3)


def test_a_run_does_not_depend_on_the_others_in_its_stack(trainer):
    alone = trainer.fit([RECIPE])[0]
    others = [replace(RECIPE, seed=1), replace(RECIPE, learning_rate=1.0)]
    together = trainer.fit([*others, RECIPE])
    torch.testing.assert_close(together[-1].row, alone.row, atol=1e-4, rtol=0)
    assert (together[0].row - alone.row).abs().max() > 0.1


def test_an_ablated_part_stays_out_through_training(trainer):
    for run in trainer.fit([replace(RECIPE, without=(part,)) for part in PARTS]):
        cell, (part,) = stack.as_cell(run.row, RECIPE.hidden), run.recipe.without
        unread = {
            name
            for name, w in zip((*features.INPUTS, "e", "|e|"), cell.from_inputs.T, strict=False)
            if not w.any()
        }
        assert unread == set({**features.GROUPS, "messages": ("e", "|e|")}.get(part, ()))
        assert (float(cell.carry) == 0, float(cell.memory) == 0) == (part == "carry", part == "memory")
        assert cell.head.any()


def test_a_run_that_only_gets_worse_stops_early_and_changes_nothing(trainer):
    run = trainer.fit(
        [replace(RECIPE, epochs=30, patience=2)], means=2 * trainer.corpus.means - trainer.corpus.truth
    )[0]
    assert (run.curve.best_epoch, len(run.curve.training)) == (0, 2)
    assert not stack.as_cell(run.row, RECIPE.hidden).head.any()
    assert Curve((), (3.0, 1.0, 2.0)).goes_on(3, patience=2)


def test_training_takes_one_thread_and_gives_the_others_back(trainer, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before, during = torch.get_num_threads(), set()
    trainer.advance = lambda epochs: during.add(torch.get_num_threads())
    torch.set_num_threads(3)
    try:
        trainer.fit([RECIPE])
        assert (during, torch.get_num_threads()) == ({1}, 3)
    finally:
        torch.set_num_threads(before)
