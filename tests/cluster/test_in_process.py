"""Short bakes, which run on threads of the calling process."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cluster
import truth
from cluster.baking import loop, task
from cluster.runtime import executor
from sampling import Network, UserError
from sampling.devices import resolve
from tests.harness import assert_same_bits, committed, uneven_network

pytestmark = pytest.mark.skipif(resolve("auto") != "cpu", reason="a GPU takes bakes of any size")


@pytest.fixture
def no_cluster(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionRefusedError

    monkeypatch.setattr(executor, "local_cluster", refuse)


def test_threads_give_the_bits_that_workers_give(tmp_path, workers, request):
    options = {"networks": [Network.from_seed(1, 80, 3), uneven_network()], "samples": 4e5, "stats": "pairs"}
    cluster.bake(tmp_path / "workers", client=workers, **options)
    request.getfixturevalue("no_cluster")
    cluster.bake(tmp_path / "threads", **options)
    assert_same_bits(tmp_path / "workers", tmp_path / "threads")


@pytest.mark.parametrize(
    "options", [{"samples": 1e9}, {"mse": 1e-3}, {"samples": 1e6, "workers": 2}], ids=str
)
def test_a_long_or_open_ended_bake_or_one_with_workers_gets_a_cluster(
    tmp_path, no_cluster, options, monkeypatch
):
    monkeypatch.setattr(executor, "usable_cores", lambda: 2)
    with pytest.raises(ConnectionRefusedError):
        cluster.bake(tmp_path, [Network.from_seed(1, 16, 2)], **options)


def test_one_worker_is_this_process_whose_prepared_networks_go_with_the_bake(tmp_path, no_cluster):
    cluster.bake(tmp_path, [Network.from_seed(seed, 16, 2) for seed in range(3)], mse=1e-3, workers=1)
    assert committed(tmp_path) > 0
    assert not [key for key in task._slots if key[0] == Network.from_seed(2, 16, 2).identity]


def test_the_caller_keeps_its_blas_threads_and_is_left_no_others(tmp_path, no_cluster):
    with threadpool_limits(2, "blas"):
        before = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
        cluster.bake(tmp_path, [Network.from_seed(1, 16, 2)], samples=1)
        after = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    assert before.items() <= after.items()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("bake")]


def test_ctrl_c_commits_what_is_finished(tmp_path, no_cluster, monkeypatch):
    absorb = loop.Job.absorb

    def absorb_and_signal(job, result):
        absorb(job, result)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(loop.Job, "absorb", absorb_and_signal)
    monkeypatch.setattr(executor, "START_SECONDS", 1e99)
    with pytest.raises(KeyboardInterrupt):
        cluster.bake(tmp_path, [Network.from_seed(1, 16, 2)], samples=1e12)
    assert 0 < committed(tmp_path) < 1e12


def test_a_tasks_error_is_raised_and_earlier_networks_are_kept(tmp_path, no_cluster):
    networks = [Network.from_seed(1, 16, 2), Network.from_weights([[[1e20]], [[1e20]]])]
    with pytest.raises(UserError, match="rescale"):
        cluster.bake(tmp_path, networks, samples=1)
    assert committed(tmp_path) > 0


def test_a_short_bake_does_not_import_the_scheduler(tmp_path):
    program = (
        "import sys, cluster, sampling; cluster.bake('s', [sampling.Network.from_seed(1, 8, 2)], samples=1);"
        "sys.exit('distributed' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert committed(tmp_path / "s") > 0


def test_bakes_from_two_threads_take_turns(tmp_path, no_cluster, monkeypatch):
    run, second_is_in, threads = loop.BakeLoop.run, threading.Event(), []

    def bake(name):
        cluster.bake(tmp_path / name, [Network.from_seed(1, 16, 2)], samples=1)

    def run_and_start_another(self, *arguments):
        if threads:
            second_is_in.set()
        else:
            threads.append(threading.Thread(target=bake, args=["second"]))
            threads[0].start()
            assert not second_is_in.wait(0.5)
        run(self, *arguments)

    monkeypatch.setattr(loop.BakeLoop, "run", run_and_start_another)
    bake("first")
    threads[0].join()
    assert_same_bits(tmp_path / "first", tmp_path / "second")


def test_the_same_numbers_in_other_shapes_are_another_network(tmp_path, no_cluster):
    shapes = {"wide": [(2, 4), (4, 2)], "narrow": [(4, 2), (2, 4)]}
    networks = [Network.from_weights(list(map(np.ones, own)), name=name) for name, own in shapes.items()]
    cluster.bake(tmp_path / "store", networks, samples=1, workers=1)
    for name, ((inputs, hidden), (_, outputs)) in shapes.items():
        means = truth.open(tmp_path / "store")[name].means[1, :outputs]
        np.testing.assert_allclose(means, hidden * (inputs / 2 / np.pi) ** 0.5, rtol=0.02)
    with pytest.raises(UserError, match="two different networks"):
        cluster.bake(tmp_path / "other", [Network.from_weights(it.weights) for it in networks], samples=1)
