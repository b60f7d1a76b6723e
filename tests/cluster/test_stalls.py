"""Workers that are stopped, paused or stuck, and clusters that have none yet."""

import os
import time
from contextlib import contextmanager
from functools import partial

import psutil
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

import cluster
from cluster.runtime import clusters, dask_pool, dask_queue
from cluster.runtime.clusters import local_cluster
from cluster.runtime.executor import Executor
from tests.harness import assert_same_bits, uneven_network, wait_for


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(dask_pool, "SURVEY_SECONDS", 0.2)
    monkeypatch.setattr(dask_pool, "ANSWER_SECONDS", 0.5)


@contextmanager
def stopped(pid):
    (process := psutil.Process(pid)).suspend()
    try:
        yield
    finally:
        process.resume()


@contextmanager
def paused(client, worker):
    def set_status(status, dask_worker):
        dask_worker.status = status

    client.run(set_status, Status.paused, workers=[worker])
    try:
        yield
    finally:
        client.run(set_status, Status.running, workers=[worker])


def drain(queue):
    results = []
    wait_for(lambda: results.extend(result for _, result in queue.pop()) or not queue)
    return results


def test_a_bake_outlives_a_stopped_worker_and_names_it(tmp_path, lab, undisturbed):
    options = [*undisturbed.options, "--workers", 2]
    client = lab.gated_bake(tmp_path / "store", *options, environment={"SILENT_SURVEYS": "20"}).held()
    client.children()[0].suspend()
    outcome = client.finish()
    assert outcome.status == 0
    assert "warning: worker tcp://127.0.0.1:" in outcome.err
    assert "has stopped answering" in outcome.err
    assert_same_bits(tmp_path / "store", undisturbed.store)


def test_a_worker_that_was_silent_before_the_start_holds_up_no_job(tmp_path, workers):
    (worker, pid), _ = workers.run(os.getpid).items()
    options = {"networks": [uneven_network()], "samples": 1e6, "client": workers}
    cluster.bake(tmp_path / "healthy", **options)
    with stopped(pid), pytest.warns(UserWarning) as caught:
        cluster.bake(tmp_path / "stopped", **options)
        assert list(Executor(workers).map(abs, range(-9, 0))) == list(range(9, 0, -1))
    assert any(f"worker {worker} has stopped answering" in str(it.message) for it in caught)
    assert_same_bits(tmp_path / "healthy", tmp_path / "stopped")


@pytest.mark.filterwarnings("ignore:worker")
def test_results_and_data_that_only_a_stopped_worker_has_are_made_again(workers):
    with dask_pool.dask_pool(workers, local=True) as pool:
        queue = dask_queue.DaskQueue(pool)
        data = queue.share("weights")
        queue.push(None, lambda value: (value, os.getpid()), data)
        _, pid = drain(queue)[0]
        holder = next(worker for worker, its in workers.run(os.getpid).items() if its == pid)
        queue.push(None, os.getpid, near=holder)
        wait_for(queue._tasks[0].future.done)
        with stopped(pid):
            for _ in range(4):
                queue.push(None, str.upper, data)
            other, *results = drain(queue)
        assert (results, other != pid) == (["WEIGHTS"] * 4, True)
        wait_for(lambda: holder in pool.threads)


def test_a_paused_workers_tasks_go_to_the_others(workers, tmp_path):
    def work():
        while not (tmp_path / "go").exists():
            time.sleep(0.02)
        return get_worker().address

    with pytest.warns(UserWarning, match="is paused"), dask_pool.dask_pool(workers, local=True) as pool:
        queue, (first, second) = dask_queue.DaskQueue(pool), pool.threads
        pool.threads, pool.aside = {first: 1}, {second: "so that it cannot steal them"}
        for _ in range(3):
            queue.push(None, work)
        pool.aside = {}
        wait_for(lambda: len(workers.processing()[first]) >= 3)
        with paused(workers, first):
            (tmp_path / "go").touch()
            assert drain(queue)[1:] == [second] * 2
            wait_for(lambda: first in pool.aside)
            time.sleep(dask_pool.SURVEY_SECONDS)


def stuck_once(folder, item):
    """The first attempt at item 2 lasts until the test ends it."""
    if item == 2 and not (folder / "tried").exists():
        (folder / "tried").touch()
        while not (folder / "go").exists():
            time.sleep(0.02)
    return item


def test_a_task_that_is_stuck_on_a_worker_that_answers_is_done_by_another(workers, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_queue, "OVERDUE_SECONDS", 0.2)
    try:
        with pytest.warns(UserWarning, match="is overdue with a task"):
            assert list(Executor(workers).map(partial(stuck_once, tmp_path), range(20))) == list(range(20))
    finally:
        (tmp_path / "go").touch()


@pytest.mark.filterwarnings("ignore:worker")
def test_a_slow_task_is_not_given_up_for_its_repetition(workers, tmp_path, monkeypatch):
    def slow_then_stuck():
        first = not (tmp_path / "first").exists()
        (tmp_path / ("first" if first else "second")).touch()
        while not (tmp_path / ("second" if first else "go")).exists():
            time.sleep(0.02)
        return first

    monkeypatch.setattr(dask_queue, "OVERDUE_SECONDS", 0.2)
    monkeypatch.setattr(dask_queue, "UNTIMED_SECONDS", 0)
    with dask_pool.dask_pool(workers, local=True) as pool:
        (queue := dask_queue.DaskQueue(pool)).push(None, slow_then_stuck)
        try:
            assert drain(queue) == [True]
        finally:
            (tmp_path / "go").touch()


def test_no_task_is_repeated_while_every_worker_is_busy(workers, tmp_path, monkeypatch):
    def work():
        (tmp_path / os.urandom(8).hex()).touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.02)

    monkeypatch.setattr(dask_queue, "OVERDUE_SECONDS", 0)
    monkeypatch.setattr(dask_queue, "UNTIMED_SECONDS", 0)
    with dask_pool.dask_pool(workers, local=True) as pool:
        queue = dask_queue.DaskQueue(pool)
        for worker in pool.threads:
            queue.push(None, work, near=worker)
        try:
            wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
            assert [queue.pop() for _ in range(3)] == [[]] * 3
            assert not pool.overdue
        finally:
            (tmp_path / "go").touch()


def test_a_local_worker_that_never_starts_is_named_and_not_waited_for(monkeypatch):
    start = clusters._WorkerProcess._start

    def first_is_stopped(self):
        process = start(self)
        if self.arguments[0] == "0":
            psutil.Process(process.pid).suspend()
        return process

    monkeypatch.setattr(clusters._WorkerProcess, "_start", first_is_stopped)
    monkeypatch.setattr(clusters, "STRAGGLER_SECONDS", 0)
    with pytest.warns(UserWarning, match="local worker 0 .* has not started"), local_cluster(2) as client:
        assert len(client.nthreads()) == 1


def test_an_adaptive_cluster_without_a_minimum_starts_a_worker():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    options["protocol"] = "tcp://"
    with LocalCluster(n_workers=0, **options) as adaptive, Client(adaptive, set_as_default=False) as client:
        adaptive.adapt(maximum=1, interval="50ms")
        assert list(Executor(client).map(abs, [-1, -2])) == [1, 2]


def test_a_scheduler_that_stops_answering_is_named_and_waited_for(lab, monkeypatch, recwarn):
    scheduler = lab.scheduler()
    lab.worker(scheduler.address)
    with Client(scheduler.address, set_as_default=False) as client, dask_pool.dask_pool(client) as pool:
        queue = dask_queue.DaskQueue(pool)
        with monkeypatch.context() as patch, stopped(scheduler.popen.pid):
            patch.setattr(dask_pool, "CALL_SECONDS", 0.2)
            queue.push(None, partial(abs, -1))
            wait_for(lambda: any(f"{scheduler.address} has stopped" in str(it.message) for it in recwarn))
        assert drain(queue) == [1]
