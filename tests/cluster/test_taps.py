"""A user's own engine, through its taps: injected into, disturbed, corrected and packaged."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import analytic
import cluster
import truth
from sampling import Network, UserError
from tests.harness import ROOT, command, fill

pytest.importorskip("whestbench")

EXAMPLE = ROOT / "examples/covariance.py"
SOURCE = EXAMPLE.read_text()
WIDTH, DEPTH = 32, 4
NETWORKS = [Network.from_seed(seed, WIDTH, DEPTH) for seed in range(2)]
RECIPE = analytic.Recipe(hidden=8, epochs=6, learning_rate=1e-2)


def propagation(weights, tap, lib=np, cdf=scipy.special.ndtr):
    mean, cov, means = lib.zeros(len(weights[0])), lib.eye(len(weights[0])), []
    for layer, matrix in enumerate(weights):
        centre, cov = mean @ matrix, tap(layer, "cov", matrix.T @ cov @ matrix)
        variance = tap(layer, "variance", cov.diagonal())
        a = centre / variance**0.5
        gain = tap(layer, "gain", cdf(a))
        first = centre * gain + variance**0.5 * lib.exp(a * a / -2) * (2 * np.pi) ** -0.5
        cov = gain[:, None] * cov * gain
        cov[range(len(cov)), range(len(cov))] = centre * first + variance * gain - first**2
        means.append(mean := tap(layer, "mean", first))
    return means


def on_torch(weights, tap):
    import torch

    return propagation(
        [torch.as_tensor(it).requires_grad_() for it in weights], tap, torch, torch.special.ndtr
    )


def edited(path, *changes):
    text = SOURCE
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def ratios(result):
    return {str(row.plan): row.ratio.interval.value for row in result.rows}


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    store = tmp_path_factory.mktemp("oracles") / "store"
    for network in NETWORKS:
        for replicate in (0, 1):
            fill(store, network, 200_000, stats="pairs", pair_layers=(1, 2), replicate=replicate)
    return store


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    for seed in range(10, 30):
        fill(
            folder / ("train" if seed < 26 else "unseen"),
            Network.from_seed(seed, WIDTH, DEPTH),
            50_000,
            stats="means",
        )
    return folder


@pytest.fixture(scope="module")
def trained(labels):
    """For a folder with a module and a table beside its estimator, which overwrites what it has tapped."""
    pytest.importorskip("torch")
    (mine := labels / "mine").mkdir()
    (mine / "helper.py").write_text("FLOOR = 1e-12\n")
    (mine / "table.json").write_text("1.0")
    edited(
        mine / "estimator.py",
        *("import flopscope\n", "import pathlib\nimport flopscope\nfrom helper import FLOOR\n"),
        *("1e-12", "FLOOR"),
        *("cov = gain[:, None] * cov * gain", "fnp.multiply(gain[:, None] * cov, gain, out=cov)"),
        *(
            "weights.T @ (weights if cov is None else cov @ weights)",
            "(weights.T * self.one) @ (weights if cov is None else cov @ weights)",
        ),
        "    def predict",
        "    def setup(self, context):\n"
        "        self.one = float(pathlib.Path(context.submission_dir, 'table.json').read_text())\n\n"
        "    def predict",
    )
    return cluster.train(labels / "train", labels / "out", RECIPE, engine=mine, ensemble=1, workers=1)


@pytest.mark.parametrize("engine", [EXAMPLE, propagation, on_torch])
def test_covariance_propagation_with_taps_has_the_presets_ratios_and_errors(oracles, engine):
    if engine is on_torch:
        pytest.importorskip("torch")
    own = cluster.inject(oracles, engine=engine, compare=True, workers=1)
    rows = [analytic.Injection(row.plan.channels, row.plan.layers) for row in own.rows]
    preset = cluster.inject(oracles, "covariance", injections=rows, compare=True, workers=1)
    assert list(ratios(own)) == [
        *ratios(cluster.inject(oracles, "covariance", workers=1)),
        "cov (layers: 1-2)",
    ]
    assert ratios(own) == pytest.approx(ratios(preset), abs=1e-3)
    assert np.ptp(list(ratios(own).values())) > 0.2
    assert own.neuron_shares == preset.neuron_shares
    errors = [
        {(it.channel, it.layer): it.error.value for it in one.comparisons if it.layer}
        for one in (own, preset)
    ]
    assert errors[0] == pytest.approx(errors[1], abs=1e-4)
    assert ("cov", 2) in errors[0]


@pytest.mark.parametrize("kind", [analytic.NoiseBudget, analytic.WindowBudget])
def test_noise_through_taps_adds_what_it_adds_to_the_preset(kind):
    experiment = kind(["mean", "variance", "cov"], *[[1e-2] if kind is analytic.NoiseBudget else 1e-2])
    own, preset = (cluster.budget(experiment, NETWORKS, it, workers=1) for it in (EXAMPLE, "covariance"))
    added = [[row.by_network for row in one.rows] for one in (own, preset)]
    assert np.min(added) > 1e-7
    np.testing.assert_allclose(*added, rtol=1e-2)


def test_workers_get_the_estimator_and_a_served_store_gives_the_same(oracles, workers, lab):
    here = cluster.inject(oracles, EXAMPLE, channels="variance", workers=1)
    assert ratios(
        cluster.inject(lab.server(oracles).url, EXAMPLE, channels="variance", client=workers)
    ) == ratios(here)


def test_taps_that_change_nothing_leave_the_bill_and_the_result(tmp_path):
    from analytic.tapping import Taps
    from cluster.estimators.child import Request
    from cluster.estimators.methods import method_of
    from cluster.estimators.pool import borrowed, pooled_job

    bare = edited(tmp_path / "bare.py", "self.tap(", "(lambda layer, name, value: value)(")
    watching, runs = Taps(NETWORKS[0].sizes, slices={("cov", 1)}), []
    with pooled_job(False) as job:
        for kind, (path, taps) in enumerate([(bare, None), (EXAMPLE, None), (EXAMPLE, watching)]):
            with borrowed(job, kind) as child:
                run = child.run(Request(method_of(str(path)), NETWORKS[0], "", 10**9, 60, 0, 60, taps))
                runs.append((run.flops, run.means.tobytes()))
    assert child.taps.values["cov", 1].shape == (WIDTH, WIDTH)
    assert len(set(runs)) == 1


def test_a_child_is_handed_large_weights_once_and_no_run_spoils_them(tmp_path, monkeypatch):
    from cluster.estimators.child import Request
    from cluster.estimators.methods import method_of
    from cluster.estimators.pool import borrowed, pooled_job

    spoiling = "return fnp.stack([fnp.multiply(it, 2, out=it)[0] for it in mlp.weights])"
    method = method_of(str(edited(tmp_path / "mine.py", "return fnp.stack(means)", spoiling))).portable()
    seeded, other = (Network.from_seed(seed, 384, 2) for seed in (1, 2))
    own, sent, dump = Network.from_weights(other.weights), [], pickle.dump
    monkeypatch.setattr(pickle, "dump", lambda it, *rest: (sent.append(it), dump(it, *rest)))
    with pooled_job(False) as job, borrowed(job, None) as child:
        for network in (seeded, seeded, own, own, seeded):
            run = child.run(Request(method, network, "", 10**10, 60, 0, 60))
            np.testing.assert_array_equal(run.means, [2 * it[0] for it in network.weights])
    assert sum(bool(it.network.given) for it in sent) == 3
    assert sum(bool(it.method.files) for it in sent) == 1


@pytest.mark.parametrize(
    ("changes", "arguments", "words"),
    [
        (('"gain", active', '"gain", active[1:]'), (), "the tap 'gain' at layer 0 has the shape (31,)"),
        ((), ("--channels", "k3"), "mine.py never taps k3"),
        (("self.tap(", "(lambda *it: it[2])("), (), "mine.py taps no channel"),
    ],
)
def test_a_bad_tap_gets_one_line_that_names_it(oracles, tmp_path, capsys, changes, arguments, words):
    outcome = command(
        capsys, "inject", oracles, "--engine", edited(tmp_path / "mine.py", *changes), *arguments
    )
    assert (outcome.status, len(outcome.err.splitlines())) == (2, 1)
    assert words in outcome.err


def test_what_taps_cannot_do_is_refused(oracles):
    def early(weights, tap):
        return propagation(weights, lambda layer, *rest: tap(layer, *rest) if layer < 2 else rest[1])

    with pytest.raises(UserError, match="taps variance only at layers 0-1, not at 3"):
        cluster.inject(oracles, early, channels="variance", layers=3)
    assert "mean (layers: 2)" not in ratios(cluster.inject(oracles, early, workers=1))
    with pytest.raises(UserError, match="'cov' is at layer 4, and the layers are 0 to 3"):
        cluster.inject(oracles, lambda weights, tap: tap(4, "cov", weights[0]))
    with pytest.raises(UserError, match="a vector of means for each of 4 layers"):
        cluster.inject(oracles, lambda weights, tap: propagation(weights, tap)[-1])
    with pytest.raises(UserError, match="use noise or window"):
        cluster.budget(analytic.ClosureBudget(), NETWORKS, propagation)
    with pytest.raises(UserError, match=r"does not suit .* only ReLUs"):
        cluster.budget(analytic.NoiseBudget(), [Network.from_seed(0, 8, 2, "tanh")], EXAMPLE)


def test_imports_are_oracles_only_on_the_users_word_and_never_a_copy(oracles, tmp_path):
    store, options = tmp_path / "store", {"channels": "mean", "layers": 2, "workers": 1}
    for replicate in (0, 1):
        truth.export(truth.open(oracles, replicate=replicate), tmp_path / f"{replicate}.npz", "npz")
        cluster.import_truth(tmp_path / f"{replicate}.npz", store)
    with pytest.raises(UserError, match="--independent"):
        cluster.inject(store, propagation, **options)
    found = cluster.inject(store, propagation, independent=True, **options)
    assert found.ratio == pytest.approx(cluster.inject(oracles, propagation, **options).ratio, rel=1e-3)
    fill(tmp_path / "twice", NETWORKS[0], 200_000, stats="pairs", pair_layers=(1, 2), replicate=0)
    cluster.import_truth(tmp_path / "0.npz", tmp_path / "twice")
    with pytest.raises(UserError, match="one is a copy"):
        cluster.inject(tmp_path / "twice", propagation, independent=True, **options)


def test_score_runs_what_was_trained_and_it_gains_on_unseen_networks(trained, labels):
    held_out, out = trained.labels.split.held_out, str(labels / "out")
    scores = cluster.score(labels / "train", [out], workers=1)
    raw = dict(zip((it.name for it in scores.targets), scores.methods[out].networks, strict=True))
    assert [raw[name].layer_mse_raw[-1] for name in held_out] == pytest.approx(
        trained.held_out.corrected, rel=1e-3
    )
    assert "trained or selected on 14 of these" in " ".join(scores.cautions)
    corrected, alone = cluster.score(labels / "unseen", [out, labels / "mine"], workers=1).methods.values()
    assert corrected.final_mse.value < 0.8 * alone.final_mse.value


def test_the_package_is_valid_and_whest_finds_the_same_bill_and_error(trained, labels, tmp_path):
    entry, whest = tmp_path / "entry/estimator.py", Path(sys.executable).with_name("whest")
    files = cluster.package(labels / "out", entry.parent)
    assert {"helper.py", "table.json"} < set(files)
    assert not any(str(labels).encode() in (entry.parent / name).read_bytes() for name in files)
    subprocess.run([whest, "validate", "--estimator", entry], check=True, capture_output=True)
    truth.export(truth.open(labels / "unseen"), tmp_path / "set", "whest")
    words = [whest, "run", "--estimator", entry, "--dataset", tmp_path / "set", "--format", "json"]
    theirs = json.loads(
        subprocess.run([*words, "--no-residual-wall-time-limit"], check=True, capture_output=True).stdout
    )["results"]["per_mlp"]
    (ours,) = cluster.score(labels / "unseen", [labels / "out"], workers=1).methods.values()
    assert [it["flops_used"] for it in theirs] == [it.flops for it in ours.networks]
    assert [it["final_layer_mse"] for it in theirs] == pytest.approx(
        [it.layer_mse_raw[-1] for it in ours.networks], rel=1e-3
    )


def _on_a_clock(entry, cases):
    """Whether it corrects, and its bill, for each own time (outside flopscope and inside) and budget."""
    script = f"""
import json, pathlib
import flopscope, flopscope.numpy as fnp, numpy as np
from whestbench import MLP, SetupContext
from whestbench.loader import load_estimator_from_path
from sampling import Network

estimator, _ = load_estimator_from_path(pathlib.Path({str(entry)!r}))
estimator.setup(SetupContext({WIDTH}, {DEPTH}, 10**9, "1.0", None, {str(entry.parent)!r}))
mlp = MLP({WIDTH}, {DEPTH}, [fnp.asarray(it) for it in Network.from_seed(27, {WIDTH}, {DEPTH}).weights])
own, clock, now, found = estimator.own.predict, estimator.clock, [0.0], []
clock._read, clock._scale = lambda: now[0], 1.0

def predict(mlp, budget):
    found.append(own(mlp, budget))
    now[0] += outside
    clock._started -= inside
    return found[-1]

estimator.own.predict, results = predict, []
for outside, inside, budget in {cases}:
    clock.call_seconds = 25e-6
    with flopscope.BudgetContext(budget or results[0][1] - 1000, quiet=True) as meter:
        means = estimator.predict(mlp, 10**9)
    results.append((not np.array_equal(means, found[-1]), meter.flops_used))
print(json.dumps(results))
"""
    return json.loads(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)


def test_a_packaged_corrector_gives_way_before_any_limit(trained, labels, tmp_path):
    cluster.package(labels / "out", tmp_path / "entry")
    cases = [(0, 0, 10**9), (0.28, 80, 10**9), (0.36, 0, 10**9), (0, 110, 10**9), (0, 0, None)]
    corrected, bills = zip(*_on_a_clock(tmp_path / "entry/estimator.py", cases), strict=True)
    assert corrected == (True, True, False, False, False)
    assert bills[2] == bills[3] < bills[4] < bills[0] == bills[1]


def test_score_corrects_a_late_estimator_and_says_that_its_package_will_not(trained, labels, tmp_path):
    late = shutil.copytree(labels / "out/submission", tmp_path / "late")
    start = "    def predict(self, mlp, budget):\n"
    (own := late / "_mlptruth_own.py").write_text(
        own.read_text().replace(start, f"{start}        __import__('time').sleep(0.45)\n")
    )
    scores = cluster.score(labels / "unseen", [labels / "out", late], networks=1, workers=1)
    assert len({(it.final_mse.value, it.flops.value) for it in scores.methods.values()}) == 1
    assert f"{late} is near or past a time limit on 1 " in " ".join(scores.cautions)


def test_a_lone_file_brings_the_files_that_it_leads_to(trained, labels, tmp_path, capfd):
    mine, out = shutil.copytree(labels / "mine", tmp_path / "mine"), tmp_path / "out"
    (mine / "helper.py").write_text("import warnings\nwarnings.warn('look here')\nFLOOR = 1e-12\n")
    (mine / "notes.txt").write_text("private")
    short, options = analytic.Recipe(epochs=1), {"ensemble": 1, "networks": 6, "workers": 1}
    cluster.train(labels / "train", out, short, engine=mine / "estimator.py", **options)
    assert f"{mine}/helper.py:2: UserWarning" in capfd.readouterr().err
    (mine / "table.json").write_text("1.1")
    with pytest.warns(UserWarning, match="has changed"):
        files = cluster.package(out, tmp_path / "entry")
    assert {"helper.py", "table.json", "notes.txt"} & set(files) == {"helper.py", "table.json"}


def test_a_changed_estimator_is_noticed_and_its_corrector_keeps_the_old_one(trained, labels, tmp_path):
    for name in ("mine", "out"):
        shutil.copytree(labels / name, tmp_path / name)
    out, mine = tmp_path / "out", tmp_path / "mine"
    before = cluster.score(labels / "unseen", [out], networks=1, workers=1)
    (mine / "table.json").write_text("1.1")
    after = cluster.score(labels / "unseen", [out], networks=1, workers=1)
    assert ["has changed" in " ".join(it.cautions) for it in (before, after)] == [False, True]
    assert after.methods[str(out)].final_mse == before.methods[str(out)].final_mse
    with pytest.warns(UserWarning, match="has changed"):
        cluster.package(out, tmp_path / "entry")
    with pytest.raises(UserError, match="has changed since the run"):
        cluster.train(labels / "train", out, RECIPE, engine=mine, ensemble=1, workers=1)
    with pytest.raises(UserError, match="would become part of"):
        cluster.train(labels / "train", mine / "out", engine=mine)


def test_a_function_without_taps_is_corrected_swept_and_watched(labels, tmp_path):
    pytest.importorskip("torch")
    factor, out = 1.0, tmp_path / "out"

    def engine(weights, tap):
        return factor * np.array(propagation(weights, lambda layer, name, value: value))

    result = cluster.train(labels / "train", out, RECIPE, engine=engine, ensemble=1, workers=1)
    better, references = analytic.corrected(engine, out), truth.open(labels / "train")
    errors = [
        np.mean((better(references.network(name).weights)[-1] - references[name].means.values[-1]) ** 2)
        for name in result.labels.split.held_out
    ]
    assert errors == pytest.approx(result.held_out.corrected, rel=1e-3)
    assert sum(errors) < sum(result.held_out.engine)
    short, axes = (
        analytic.Recipe(hidden=8, epochs=1),
        {"hidden": [], "epochs": [], "learning_rate": [0.01], "networks": []},
    )
    swept = cluster.sweep(
        labels / "train", tmp_path / "sweep", short, engine=propagation, vary=axes, ablate=True, workers=1
    )
    assert swept.preset == "propagation"
    assert swept.held_out.engine == pytest.approx(result.held_out.engine, rel=1e-3)
    with pytest.raises(UserError, match=r"analytic\.corrected"):
        cluster.score(labels / "unseen", [out])
    with pytest.raises(UserError, match="reads other inputs"):
        cluster.train(
            labels / "train",
            tmp_path / "other",
            RECIPE,
            engine=propagation,
            start_from=out,
            test_on=labels / "unseen",
        )
    factor = 1.01
    with pytest.raises(UserError, match="has changed"):
        analytic.corrected(engine, out)
