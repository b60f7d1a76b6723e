"""Tasks on workers that are refused, leave or give no answer."""

import asyncio
import os
import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client, get_worker

import cluster
from cluster import admission
from cluster.baking import forecast
from cluster.runtime.dask_pool import DaskPool, dask_pool
from cluster.runtime.dask_queue import DaskQueue
from sampling import Network, UserError
from tests.harness import PATIENCE, wait_for


@pytest.fixture
def pool(workers):
    """Its members are the test's to choose."""
    pool = DaskPool(workers, "cpu", local=True)
    pool.survey()
    pool.survey = lambda: None
    return pool


def admit_only(pool, worker):
    pool.aside = pool.refused = {other: "unfit" for other in pool.client.nthreads() if other != worker}
    pool.threads = {worker: 1}


def drain(queue):
    results = []
    wait_for(lambda: results.extend(result for _, result in queue.pop()) or not queue)
    return results


def address():
    return get_worker().address


def test_a_refused_worker_cannot_steal_a_task(pool):
    admit_only(pool, fit := min(pool.threads))
    queue = DaskQueue(pool)
    for _ in range(6):
        queue.push(None, address)
    tasks = pool.client.cluster.scheduler.tasks
    keys = [task.future.key for task in queue._tasks]
    wait_for(lambda: all(task.future.done() for task in queue._tasks))
    assert not any(tasks[key].loose_restrictions for key in keys)
    assert drain(queue) == [fit] * 6


@pytest.mark.parametrize("error", [ValueError("unsupported pickle protocol"), ImportError("no cluster")])
def test_whatever_a_worker_raised_before_it_was_refused_does_not_end_the_job(pool, error):
    fit, unfit = pool.threads
    wait_for(lambda: not any(pool.client.processing().values()))  # or the other might steal it

    def work():
        if address() == unfit:
            raise error
        return "done"

    queue, pool.survey = DaskQueue(pool), partial(admit_only, pool, fit)
    queue.push(None, work, near=unfit)
    assert drain(queue) == ["done"]
    assert unfit in pool.refused


@pytest.mark.parametrize("faulty", [1, 2])
def test_a_worker_that_finds_a_fault_in_itself_is_refused_from_then_on(workers, faulty):
    pool, found = DaskPool(workers, "cpu", local=True), admission.UnfitWorkerError("it fails its self-check")
    pool.survey()
    wait_for(lambda: not any(pool.client.processing().values()))
    unfit = list(pool.threads)[:faulty]

    async def ask(worker):
        return found if worker in unfit else "cpu"

    def work():
        if address() in unfit:
            raise found
        return "done"

    queue, pool._ask = DaskQueue(pool), ask
    queue.push(None, work, near=unfit[0])
    with pytest.raises(UserError, match="self-check") if faulty == 2 else nullcontext():
        assert drain(queue) == ["done"]
    assert set(pool.refused) == set(unfit)


def test_an_admitted_workers_error_is_raised_even_if_it_reads_like_a_refusal(pool, tmp_path):
    def fail():
        (tmp_path / os.urandom(8).hex()).touch()
        raise ModuleNotFoundError("No module named 'cluster'")

    admit_only(pool, min(pool.threads))
    pool.refused = {"other": "worker other is refused: No module named 'cluster'"}
    (queue := DaskQueue(pool)).push(None, fail)
    with pytest.raises(ModuleNotFoundError):
        drain(queue)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_task_whose_workers_have_left_goes_to_those_that_came(pool):
    came = min(pool.threads)
    admit_only(pool, "tcp://127.0.0.1:1")  # only a name: the scheduler has no such worker
    (queue := DaskQueue(pool)).push(None, address)
    assert queue.pop() == []
    admit_only(pool, came)
    assert drain(queue) == [came]


def test_a_result_that_is_lost_with_the_last_worker_does_not_block_the_client(lab, monkeypatch):
    scheduler = lab.scheduler()
    worker = lab.worker(scheduler.address)
    with Client(scheduler.address, set_as_default=False) as client, dask_pool(client) as pool:
        (queue := DaskQueue(pool)).push(None, os.getpid)
        gather = client.gather

        def lose_then_gather(futures, **options):
            worker.kill()
            wait_for(lambda: futures[0].status == "lost")
            # A blocking gather would never return: it fails here in the end.
            return gather(futures, **options) if options else futures[0].result(PATIENCE)

        monkeypatch.setattr(client, "gather", lose_then_gather)
        wait_for(lambda: queue.pop() or worker.popen.poll() is not None)
        monkeypatch.undo()
        replacement = lab.worker(scheduler.address)
        assert drain(queue) == [replacement.popen.pid]


def test_a_dry_run_outlives_a_failure_on_an_unfit_worker(workers, tmp_path, monkeypatch):
    sample = forecast.task.sample

    def unfit_at_first(*arguments, **options):
        if not (mark := tmp_path / "failed").exists():
            mark.touch()
            raise ModuleNotFoundError("No module named 'cluster'")
        return sample(*arguments, **options)

    monkeypatch.setattr(forecast, "task", SimpleNamespace(sample=unfit_at_first))
    network = Network.from_seed(1, 16, 2)
    (baked,) = cluster.bake(tmp_path / "store", [network], samples=1e6, client=workers, dry_run=True)
    assert baked.seconds > 0
    assert (tmp_path / "failed").exists()


def test_a_worker_that_stays_without_answering_is_refused_until_it_answers(workers, monkeypatch):
    async def never(*arguments, **options):
        await asyncio.Event().wait()

    pool = DaskPool(workers, "cpu", local=False)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "run", never)
        patch.setattr("cluster.runtime.dask_pool.CALL_SECONDS", 0.5)
        pool.survey()
        assert (pool.threads, pool.refused) == ({}, {})
        pool.survey()
        assert ["no answer; let the scheduler connect" in why for why in pool.refused.values()] == [True] * 2
    wait_for(lambda: pool.survey() or len(pool.threads) == 2)
    assert not pool.refused


def test_a_broken_gpu_library_makes_a_worker_unfit(monkeypatch):
    def broken(*arguments):
        raise OSError("libcudnn.so.9: cannot open shared object file")

    monkeypatch.setattr(admission, "resolve", broken)
    with pytest.raises(admission.UnfitWorkerError, match="libcudnn"):
        admission.admit(None, "auto", SimpleNamespace(name=0))


def test_another_fit_of_a_preset_is_another_build(tmp_path, monkeypatch):
    source = Path(admission.__file__).parents[1] / "analytic/portable/default.json"
    (tmp_path / "analytic").mkdir()
    fit = Path(shutil.copy(source, tmp_path / "analytic"))
    monkeypatch.setattr(admission, "__file__", str(tmp_path / "cluster/admission.py"))
    before = admission.build.__wrapped__()
    fit.write_text(fit.read_text().replace("1", "2"))
    assert admission.build.__wrapped__() != before


def test_a_cluster_in_place_of_its_client_is_refused(workers, tmp_path):
    with pytest.raises(UserError, match=r"Client\(cluster\)"):
        cluster.bake(tmp_path, [Network.from_seed(1, 16, 2)], samples=1, client=workers.cluster)


def test_a_task_that_outlives_one_worker_after_another_is_given_up(pool):
    admit_only(pool, "tcp://127.0.0.1:1")  # these are only names
    (queue := DaskQueue(pool)).push(None, address)

    def replace_workers():
        for port in range(2, 20):
            admit_only(pool, f"tcp://127.0.0.1:{port}")
            queue.pop(0.001)

    with pytest.raises(ChildProcessError, match="keep dying"):
        replace_workers()
