"""Saved runs: resumed, used as a method, and never served for another method, network or truth."""

import json
import shutil

import numpy as np
import pytest

import analytic
import cluster
from cluster.estimators.methods import method_of
from cluster.studies import budget as budget_study
from cluster.studies import inject as inject_study
from sampling import Network, UserError
from tests.harness import ROOT, command, fill

SOURCE = """import os, pathlib, time
import flopscope.numpy as fnp
from whestbench import BaseEstimator
{top}
class Estimator(BaseEstimator):
    def predict(self, mlp, budget):
        with open({log!r}, "a") as log:
            log.write(mlp.name + " ")
        {predict}
        return fnp.ones((mlp.depth, mlp.width)) * {value}
"""


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth_of(2)


def truth_of(value, seeds=(1, 2, 3)):
    means = np.full((len(seeds), 2, 8), value)
    np.savez("truth.npz", mlp_seed=seeds, means=means, width=8, depth=2, n_samples=1, means_se=0)


def write(path, value="1", top="", predict="pass"):
    path.write_text(SOURCE.format(top=top, predict=predict, value=value, log=str(path.with_name("log"))))


def ran(folder):
    """The networks that were run since it was last asked."""
    names = (folder / "log").read_text().split() if (folder / "log").exists() else []
    (folder / "log").write_text("")
    return names


def score(*methods, **options):
    return cluster.score("truth.npz", methods, **({"workers": 1} | options))


def errors(scores):
    return {name: own.final_mse.value for name, own in scores.methods.items()}


def test_after_a_kill_only_the_run_under_way_is_repeated(tmp_path, lab):
    hang = "if len(open(log.name).read().split()) == 4: print('hanging', flush=True); time.sleep(1e3)"
    write(tmp_path / "mine.py", predict=hang)
    words = ["score", tmp_path / "truth.npz", tmp_path / "mine.py", "--repeats", 2, "--workers", 1]
    scorer = lab.mlptruth(*words, "--time-limit", 1000, "--save", tmp_path / "kept")
    scorer.says("hanging")
    scorer.kill()
    assert ran(tmp_path) == ["8x2-1", "8x2-1", "8x2-2", "8x2-2"]
    scores = score("mine.py", repeats=2, save="kept")
    assert ran(tmp_path) == ["8x2-2", "8x2-3", "8x2-3"]
    assert errors(scores) == {"mine.py": 1}
    assert "3 result(s) were read from kept" in scores.notes()[-1]


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_folder_is_its_methods_under_the_truth_of_the_day(on_dask, request, capsys):
    where = {"client": request.getfixturevalue("workers"), "workers": None} if on_dask else {}
    first = score("iid@1e4", "covariance", repeats=2, save="kept", states=True, **where).as_json()
    again = command(capsys, "score", "truth.npz", "kept", "--json").json["methods"]
    for name, own in json.loads(json.dumps(first["methods"])).items():
        assert again[f"kept:{name}"] | {"error_shares": 0} == own | {"error_shares": 0}
        assert sum(own["operations"].values()) == own["flops"]
    assert "12 result(s)" in score("iid@1e4", "covariance", repeats=2, save="kept", states=True).notes()[-1]

    truth_of(3, seeds=(2, 3, 4))
    later = score("kept:iid@1e4", "iid@1e4", repeats=2)
    assert later.comparisons[0].verdict == "identical predictions"
    assert later.left_out == {"kept:iid@1e4": {"8x2-4": "holds no run on these weights"}}
    old, new = (own.among({"8x2-2", "8x2-3"}).final_mse.value for own in later.methods.values())
    assert old == new > first["methods"]["iid@1e4"]["final_mse"]


def test_a_change_to_a_module_or_a_table_beside_it_is_run_anew_and_the_old_runs_stay(tmp_path):
    table = "float(pathlib.Path(__file__).with_name(f'table-{mlp.width}.txt').read_text())"
    write(tmp_path / "mine.py", f"helper.X * {table}", "import helper")
    found, notes = [], []
    for factor, entry in [(1, 1), (0, 1), (1, 5)]:
        (tmp_path / "helper.py").write_text(f"X = {factor}")
        (tmp_path / "table-8.txt").write_text(str(entry))
        scores = score("mine.py", networks=1, save="kept")
        found.append(errors(scores)["mine.py"])
        notes += scores.notes()
    assert found == [1, 4, 9]
    earlier = [note.split()[-1].rstrip(".") for note in notes if "has changed" in note]
    assert list(errors(score(*earlier, "kept")).values()) == [1, 4, 9]


def test_an_edit_while_it_runs_is_not_saved_as_the_estimator_that_was_started(tmp_path):
    helper = str(tmp_path / "helper.py")
    (tmp_path / "helper.py").write_text("X = 1")
    write(tmp_path / "mine.py", "helper.X", predict=f"open({helper!r}, 'w').write('X = 100'); import helper")
    assert errors(score("mine.py", networks=1, save="kept")) == {"mine.py": 1}


def test_other_weights_under_one_name_and_another_budget_are_run_anew():
    for seed in (1, 2):
        fill(f"store{seed}", Network.from_weights(Network.from_seed(seed, 8, 2).weights, name="own"))
    cluster.score("store1", ["iid"], budget=10**5, save="kept", workers=1)
    with pytest.raises(UserError, match="holds no run on these weights"):
        cluster.score("store2", ["kept"])
    assert "was given a budget of 1e+05" in " ".join(cluster.score("store1", ["kept"]).notes())
    assert cluster.score("store1", ["kept"], budget=10**3).methods["kept"].failures == 1
    assert "read from" not in " ".join(cluster.score("store1", ["iid"], save="kept", workers=1).notes())


def test_a_crash_a_shorter_time_limit_and_a_damaged_file_are_repeated_and_an_exception_is_not(tmp_path):
    faults = "{'1': lambda: 1 / 0, '2': lambda: os._exit(9), '3': lambda: time.sleep(0.6)}[mlp.name[-1]]()"
    write(tmp_path / "mine.py", predict=faults)
    assert score("mine.py", save="kept", time_limit=0.3).methods["mine.py"].failures == 3
    assert score("kept").methods["kept"].failures == 3
    ran(tmp_path)
    assert score("mine.py", save="kept").methods["mine.py"].failures == 2
    assert ran(tmp_path) == ["8x2-2", "8x2-3"]
    for path in (tmp_path / "kept").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(UserError, match="is damaged: repeat the command"):
        score("kept")
    score("mine.py", save="kept", networks=1)
    assert ran(tmp_path) == ["8x2-1"]


def test_format_1_opens():
    scores = score(ROOT / "tests/cluster/saved-1")
    (method,) = scores.methods.values()
    assert (method.final_mse.value, method.operations) == (1, {"multiply": 32, "ones": 32, "asarray": 32})


def test_refusals(tmp_path, capsys):
    shutil.copytree(ROOT / "tests/cluster/saved-1", "kept")
    shutil.copytree("kept", "newer")
    (tmp_path / "newer/saved.json").write_text('{"format": "mlptruth-saved", "version": 2}')
    (tmp_path / "folder").mkdir()
    write(tmp_path / "folder/estimator.py")
    for words, cause in [
        (["iid", "--save", "folder"], "holds other files"),
        (["iid", "--save", "truth.npz"], "not a folder"),
        (["iid", "--save", "s3://bucket/kept"], "a local path"),
        (["folder", "--save", "folder/kept"], "would become part of"),
        (["kept", "--save", "other"], "there are none"),
        (["kept:theirs.py"], "use one of mine.py"),
        (["newer"], "upgrade mlptruth"),
    ]:
        assert cause in command(capsys, "score", "truth.npz", *words).refusal
    assert not (tmp_path / "other").exists()


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def test_inject_resumes_until_its_oracle_or_its_rows_change(monkeypatch, capsys):
    for seed in range(3):
        for replicate in (0, 1):
            fill("store", Network.from_seed(seed, 8, 2), replicate=replicate)
    calls = counted(monkeypatch, inject_study, "run_trial")

    def inject(*more, channels="variance"):
        calls.clear()
        words = ["--engine", "covariance", "--channels", channels, "--compare", "--workers", 1, "--json"]
        return command(capsys, "inject", "store", *words, *more).json | {"notes": None}, len(calls)

    whole, _ = inject()
    assert inject("--save", "kept", "--networks", 2)[1] == 2
    assert inject("--save", "kept") == (whole, 1)
    assert inject("--save", "kept", channels="mean")[1] == 3
    fill("store", Network.from_seed(1, 8, 2), 200_000, replicate=1)
    assert inject("--save", "kept") == (inject()[0], 1)


@pytest.mark.parametrize("kind", ["preset", "function", "file"])
def test_budget_resumes_until_its_engine_or_its_seed_changes(kind, monkeypatch, tmp_path):
    def function(scale):
        return lambda weights, tap: [tap(at, "mean", scale * np.ones(8)) for at in range(len(weights))]

    (tmp_path / "other.py").write_text((ROOT / "examples/covariance.py").read_text().replace("1e-12", "1e-3"))
    engine, other = {
        "preset": ("covariance", "k3-simple"),
        "function": (function(1), function(2)),
        "file": (ROOT / "examples/covariance.py", "other.py"),
    }[kind]
    calls, networks = (
        counted(monkeypatch, budget_study, "_run"),
        [Network.from_seed(it, 8, 2) for it in (1, 2)],
    )

    def budget(engine, **options):
        calls.clear()
        experiment = analytic.NoiseBudget(channels=["mean"], sigmas=[0.1])
        result = cluster.budget(experiment, networks, engine, save="kept", workers=1, **options)
        return result.as_json() | {"notes": None}, len(calls)

    first, count = budget(engine)
    assert (count, budget(engine)) == (2, (first, 0))
    assert budget(other)[1] == 2
    assert kind == "file" or budget(engine, seed=1)[1] == 2


def test_what_macos_leaves_beside_files_changes_nothing(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    write(folder / "estimator.py")
    before = errors(score("mine", save="kept"))
    shipped = method_of("mine").portable().files
    for path in [*folder.iterdir(), *(tmp_path / "kept").rglob("*")]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7Mac OS X\xff")
    assert method_of("mine").portable().files == shipped
    assert list(errors(score("kept")).values()) == list(before.values())
