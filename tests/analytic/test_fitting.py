import functools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import analytic
import cluster
from analytic.portable import presets
from analytic.training.constants import fitting
from analytic.training.constants.fitting import final_errors, fit
from analytic.training.constants.model import QuickProducts
from cluster.cli import run
from sampling import Network, UserError
from sampling.portable.namespace import TorchNamespace
from truth.scoring.targets import load_targets

WIDTH, DEPTH = 64, 4
START = presets.UNFITTED["default"]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Labels from the engine with other constants, which a fit should find."""
    teacher = replace(START, constants=[replace(START.constants[0], k4_isotropic=0.5, k3_sources=0.85)])
    networks = [Network.from_seed(seed, WIDTH, DEPTH) for seed in range(9)]
    means = np.array([analytic.propagate(network.weights, teacher).means for network in networks])
    path, shape = tmp_path_factory.mktemp("labels") / "labels.npz", {"width": WIDTH, "depth": DEPTH}
    np.savez(path, mlp_seed=range(9), **shape, n_samples=10**12, means=means, means_se=0 * means)
    return path


@pytest.fixture(scope="module")
def examples(labels):
    return load_targets(labels)


@pytest.fixture(scope="module")
def with_head(examples):
    return fit(examples[3:], "default", steps=40, head=True)


def test_a_fit_lowers_the_error_on_other_networks(examples, with_head):
    assert final_errors(with_head, examples[:3]).mean() < final_errors(START, examples[:3]).mean() / 2


def test_a_head_is_used_only_on_the_shapes_that_it_was_fitted_on(with_head):
    for shape, used in (((WIDTH, DEPTH), True), ((WIDTH, DEPTH + 1), False), ((2 * WIDTH, DEPTH), False)):
        weights = Network.from_seed(99, *shape).weights
        same = np.array_equal(analytic.propagate(weights, with_head).means, analytic.propagate(weights).means)
        assert same != used


@pytest.mark.parametrize("scale", [1e-3, 0.7, 3, 1e3])
def test_a_head_follows_the_weights_scale_and_leaves_a_zero_column_at_zero(with_head, scale):
    weights = [matrix.astype(np.float64) for matrix in Network.from_seed(99, WIDTH, DEPTH).weights]
    weights[1][:, 3] = 0
    plain, scaled = (analytic.propagate([it * by for it in weights], with_head).means for by in (1, scale))
    np.testing.assert_allclose(scaled / scale ** np.arange(1, DEPTH + 1)[:, None], plain, atol=3e-6)
    assert plain[1, 3] == pytest.approx(0, abs=1e-7)


def test_a_fit_goes_on_from_where_an_earlier_one_ended(examples, with_head):
    again = fit(examples[3:], "default", steps=1, head=True, seed=1, start=with_head)
    np.testing.assert_allclose(again.engine.head.biases, with_head.engine.head.biases, atol=0.02)
    chains = [one.engine.constants.changes["64"]["chain"] for one in (again, with_head)]
    np.testing.assert_allclose(*chains, atol=0.02)


def test_an_interrupted_fit_pays_only_for_the_rest_and_ends_in_the_same_values(
    examples, tmp_path, monkeypatch
):
    def interrupt(done):
        if done == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "SAVE_SECONDS", -1)
    plan, checkpoint, steps = (examples, "default", 9, True), tmp_path / "partial", []
    with pytest.raises(KeyboardInterrupt):
        fit(*plan, on_step=interrupt, checkpoint=checkpoint)
    assert fit(*plan, on_step=steps.append, checkpoint=checkpoint) == fit(*plan)
    assert steps == [6, 7, 8, 9]


def test_the_command_writes_a_file_that_score_and_propagate_take(labels, examples, tmp_path, capsys):
    out = tmp_path / "fit.json"
    assert run(["fit", str(labels), str(out), "--steps", "40", "--json"]) == 0
    report, fitted = json.loads(capsys.readouterr().out), analytic.read_fit(out)
    assert report["ratio"]["value"] < 0.5
    assert not set(report["held_out"]) & set(fitted.provenance["networks"])
    assert str(tmp_path.parent) not in out.read_text()
    scores = cluster.score(labels, [str(out), "default"], workers=1).as_json()
    assert scores["methods"][str(out)]["final_mse"] < scores["methods"]["default"]["final_mse"] / 2
    assert any("trained or selected on 7 of" in note for note in scores["notes"])
    assert final_errors(str(out), examples[:1]) < final_errors("default", examples[:1])
    assert run(["fit", str(labels), str(out)]) == 2
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("version", 3, "format version is 3"),
        ("format", "other", "not a file from"),
        ("engine", "0", "damaged"),
        ("engine/settings/sphere_radius", 2, "damaged"),
        ("engine/settings/cuts/live", [], "damaged"),
        ("engine/constants/changes/64/d", [0.0], "damaged"),
        ("engine/constants/changes/1024", {"d": [float("nan")] * 16}, "damaged"),
        ("engine/head", {"out": [[0.0]]}, "damaged"),
        ("engine/elsewhere/constants", [], "damaged"),
        ("engine/sizes", 3, "damaged"),
    ],
)
def test_a_damaged_file_or_a_later_format_is_refused(with_head, tmp_path, place, value, cause):
    path, document = tmp_path / "fit.json", json.loads(with_head.text())
    *parents, name = place.split("/")
    functools.reduce(dict.get, parents, document)[name] = value
    path.write_text(json.dumps(document))
    with pytest.raises(UserError, match=cause):
        analytic.read_fit(path)


def test_a_file_holds_its_engine_and_needs_no_preset(with_head, tmp_path, monkeypatch):
    (tmp_path / "fit.json").write_text(with_head.text())
    networks = [Network.from_seed(99, WIDTH, depth).weights for depth in (DEPTH, DEPTH + 1)]
    expected = [analytic.propagate(weights, with_head).means for weights in networks]
    monkeypatch.setattr(presets, "_SHIPPED", {})
    for weights, means in zip(networks, expected, strict=True):
        np.testing.assert_array_equal(analytic.propagate(weights, tmp_path / "fit.json").means, means)


@pytest.mark.parametrize("name", analytic.PRESETS)
def test_a_presets_engine_is_what_its_name_stands_for(name):
    weights = Network.from_seed(99, WIDTH, DEPTH).weights
    by_name, by_engine = (analytic.propagate(weights, it).means for it in (name, analytic.PRESETS[name]))
    np.testing.assert_array_equal(by_name, by_engine)
    official = analytic.PRESETS[name].for_sizes([1024] * 17)
    assert list(analytic.PRESETS[name].constants) == list(official.constants)


def test_a_file_that_is_not_json_is_refused_with_the_place(tmp_path):
    (tmp_path / "fit.json").write_text('{\n"format": oops}')
    with pytest.raises(UserError, match="line 2 column 11"):
        analytic.read_fit(tmp_path / "fit.json")


@pytest.mark.parametrize("preset", ["default", "accurate", "corrected"])
def test_the_shipped_fits_are_for_todays_settings_and_have_seen_no_official_network(preset):
    fitted = presets.load(preset)
    assert fitted.engine.settings == presets.UNFITTED[preset].settings
    assert len(fitted.seen) > 100
    assert {f"1024x16-{seed}" for seed in range(1_100_000, 1_100_004)} <= set(fitted.seen)
    assert not {target.name for target in load_targets("official")} & set(fitted.seen)


def test_corrected_has_a_head_at_the_official_shape_and_is_default_at_any_other():
    xp, weights = TorchNamespace(torch), Network.from_seed(99, WIDTH, DEPTH).weights
    assert presets.engine_for(xp, "corrected", [1024] * 17).head is not None
    assert presets.engine_for(xp, "corrected", [1024] * 18) == presets.engine_for(xp, "default", [1024] * 18)
    np.testing.assert_array_equal(*(analytic.propagate(weights, it).means for it in ("corrected", "default")))


def test_quick_products_give_torchs_values_and_nearly_its_gradients():
    generator = torch.Generator().manual_seed(0)
    left, right, weight = (torch.randn(48, 48, generator=generator, requires_grad=True) for _ in range(3))
    multiply = QuickProducts(TorchNamespace(torch), levels=0)
    quick, plain = multiply(left[:40].T, multiply.prepare(right[:40], 48)), left[:40].T @ right[:40]
    torch.testing.assert_close(quick, plain, atol=1e-4, rtol=0)
    ours, theirs = (torch.cat(torch.autograd.grad(it, (left, right), weight)) for it in (quick, plain))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()
