"""Submissions under the official rules, and on their own time."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cluster
from cluster.runtime.executor import Executor
from tests.harness import wait_for
from truth.scoring import rules

SOURCE = """import os, sys, time
import flopscope.numpy as fnp
from whestbench import BaseEstimator
{top}
class Estimator(BaseEstimator):
    def setup(self, context):
        {setup}
    def predict(self, mlp, budget):
        {predict}
        return fnp.ones((mlp.depth, mlp.width))
"""


def scored(tmp_path, files=None, shape=(8, 2), top="", setup="pass", predict="pass", **options):
    """On two networks whose true means are all 2: the first one's score, and the notes."""
    folder, (width, depth) = tmp_path / "submission", shape
    for name, text in {
        "estimator.py": SOURCE.format(top=top, setup=setup, predict=predict),
        **(files or {}),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    facts = {"width": width, "depth": depth, "n_samples": 1, "means_se": 0}
    np.savez(tmp_path / "truth.npz", mlp_seed=[1, 2], means=np.full((2, depth, width), 2), **facts)
    scores = cluster.score(tmp_path / "truth.npz", [folder], workers=1, **options)
    first, last = scores.methods[str(folder)].networks[0], scores.methods[str(folder)].networks[-1]
    assert first.failures == last.failures
    return first, " ".join(scores.notes())


def test_its_modules_may_be_named_like_ours(tmp_path):
    files = dict.fromkeys(["sampling.py", "psutil.py", "truth/scoring.py", "cluster/__init__.py"], "X = 1")
    predict = (
        "import cluster, psutil, truth.scoring; assert sampling.X == cluster.X == psutil.X == truth.scoring.X"
    )
    found, notes = scored(tmp_path, files, top="import sampling", predict=predict)
    assert (found.failures, found.final_mse, notes) == ((), 1, "")


@pytest.mark.parametrize(
    ("line", "module"),
    [
        ("import numpy", "numpy"),
        ("from concurrent.futures import Future", "concurrent"),
        ("import importlib; importlib.import_module('ctypes')", "ctypes"),
        ("__import__('analytic')", "analytic"),
    ],
)
def test_a_forbidden_import_fails_it_wherever_it_stands(tmp_path, line, module):
    files = {"lib/work.py": f"def work():\n    {line}"}
    (failure,) = scored(tmp_path, files, top="from lib import work", predict="work.work()")[0].failures
    assert f"{module} cannot be imported" in failure
    assert failure.endswith("(work.py, line 2)")


def test_a_forbidden_import_that_never_ran_is_named_unless_it_is_guarded_or_out_of_reach(tmp_path):
    files = {"lib/work.py": "def later():\n    import yaml", "train.py": "import torch"}
    top = "import lib.work\ntry: import numpy\nexcept ImportError: numpy = None"
    found, notes = scored(tmp_path, files, top=top, predict="assert numpy is None; str(fnp.ones(2).mean())")
    assert not found.failures
    assert "imports yaml, whose" in notes


def test_there_is_no_scratch_folder_and_a_failure_names_its_own_line(tmp_path):
    setup = "assert context.scratch_dir is None; fnp.load(context.submission_dir + '/absent.npz')"
    (failure,) = scored(tmp_path, setup=setup)[0].failures
    assert "FileNotFoundError" in failure
    assert failure.endswith("(estimator.py, line 7)")


def test_a_slow_setup_fails_it(tmp_path, monkeypatch):
    monkeypatch.setattr(rules, "SETUP_SECONDS", 0.05)
    (failure,) = scored(tmp_path, setup="time.sleep(0.5)")[0].failures
    assert failure == "in set-up, ran past the time limit of 0.05 s"


def test_phase_1_prices_the_time_outside_flopscope(tmp_path):
    options = {"shape": (256, 8), "predict": "time.sleep(0.5)", "networks": 1}
    found, notes = scored(tmp_path, budget=2 * 10**11, **options)
    assert found.charge == 1e11 * round(found.residual_seconds, 1) >= 2e10
    assert found.failures or found.adjusted == (found.flops + found.charge) / 2e11
    assert "Phase 1 prices" in notes
    assert "overspent" in scored(tmp_path, budget=10**10, **options)[0].failures[0]


def test_time_that_the_machine_withholds_is_not_the_estimators(tmp_path):
    def withhold():
        wait_for(lambda: (tmp_path / "pid").exists())
        time.sleep(3.5)  # past the limit, and the grace after it
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGCONT)

    (thread := threading.Thread(target=withhold)).start()
    predict = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    predict += f"; os.kill(os.getpid(), {signal.SIGSTOP:d})"
    found, _ = scored(tmp_path, predict=predict, time_limit=1, networks=1)
    thread.join()
    assert (found.failures, found.final_mse) == ((), 1)


def test_work_outside_a_cluster_gets_one_blas_thread_too(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert not scored(tmp_path, predict="assert os.environ['OPENBLAS_NUM_THREADS'] == '1'")[0].failures
    with threadpool_limits(2, "blas"):
        (libraries,) = Executor().map(lambda _: threadpool_info(), [0])
    assert {it["num_threads"] for it in libraries if it["user_api"] == "blas"} == {1}
