"""Bakes whose processes are killed, interrupted or doubled, and disks that fill."""

import errno
import os
import signal
import threading
import time
from itertools import count

import psutil
import pytest

import cluster
from cluster.baking import loop, pacing
from cluster.runtime import stopping
from sampling import Network
from tests.gate import GRACE_SECONDS
from tests.harness import assert_same_bits, committed, files_of, gone, problems_of, wait_for


def test_after_a_killed_client_the_same_command_pays_only_for_the_rest(tmp_path, lab, undisturbed):
    store, options = tmp_path / "store", [*undisturbed.options, "--workers", 2, "--json"]
    client = lab.gated_bake(store, *options).held()
    workers = client.children()
    client.kill()
    wait_for(lambda: gone(workers))
    kept, total = committed(store), committed(undisturbed.store)
    assert 0 < kept < total
    assert lab.mlptruth("bake", store, *options).outcome().json["new_samples"] == total - kept
    assert_same_bits(store, undisturbed.store)
    assert not problems_of(store)


def test_a_killed_local_worker_is_replaced_and_nothing_listens_beyond_loopback(tmp_path, lab, undisturbed):
    client = lab.gated_bake(tmp_path / "store", *undisturbed.options, "--workers", 2).held()
    workers = client.children()
    sockets = [it for process in (*workers, workers[0].parent()) for it in process.net_connections()]
    for worker in workers:
        worker.kill()
    assert {it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    outcome = client.finish()
    assert (outcome.status, outcome.err) == (0, "")
    assert_same_bits(tmp_path / "store", undisturbed.store)


def test_ctrl_c_leaves_no_process_and_the_bake_goes_on(tmp_path, lab, undisturbed, workers):
    store = tmp_path / "store"
    client = lab.gated_bake(store, *undisturbed.options, "--workers", 2).held()
    children = client.children()
    client.popen.send_signal(signal.SIGINT)
    outcome = client.outcome()
    assert (outcome.status, len(outcome.err.splitlines())) == (130, 1)
    assert len(children) == 2
    assert not any(child.is_running() for child in children)
    assert 0 < committed(store) < committed(undisturbed.store)
    cluster.bake(store, samples=undisturbed.samples, client=workers)
    assert_same_bits(store, undisturbed.store)


@pytest.mark.parametrize("moment", ["as the client imports Dask", "as the workers import their kernels"])
def test_ctrl_c_while_the_workers_start_leaves_no_process(tmp_path, lab, undisturbed, moment):
    (tmp_path / "numba.py").write_text("import time; print('importing', flush=True); time.sleep(1e6)")
    options = [*undisturbed.options, "--workers", 2, "--device", "cpu"]
    client = lab.mlptruth("bake", tmp_path / "store", *options, first_on_path=[tmp_path])
    if "workers" in moment:
        client.says("importing")
    children = client.until(client.children)
    client.popen.send_signal(signal.SIGINT)
    outcome = client.outcome()
    assert outcome.status == 130
    assert "Traceback" not in outcome.err
    wait_for(lambda: gone(children))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_commits_what_is_finished_without_waiting_for_the_clock(
    tmp_path, workers, monkeypatch, number
):
    added, absorb = [], loop.Job.absorb

    def absorb_and_signal(job, result):
        absorb(job, result)
        added.append(job.samples)
        if len(added) == 2:
            signal.raise_signal(number)

    monkeypatch.setattr(loop.Job, "absorb", absorb_and_signal)
    monkeypatch.setattr(loop, "COMMIT_SECONDS", 1e9)
    monkeypatch.setattr(pacing, "SHORTEST", 0.01)
    with pytest.raises(KeyboardInterrupt):
        cluster.bake(tmp_path, [Network.from_seed(1, 16, 2)], samples=1e12, client=workers)
    assert committed(tmp_path) == added[-1] > 0


def test_a_second_ctrl_c_is_not_deferred_but_an_echo_of_the_first_is(monkeypatch):
    reached = []

    def press_three_times():
        with stopping.deferred_interrupts():
            for echo_seconds in (1e9, 1e9, -1):
                monkeypatch.setattr(stopping, "ECHO_SECONDS", echo_seconds)
                signal.raise_signal(signal.SIGINT)
                reached.append(echo_seconds)

    with pytest.raises(KeyboardInterrupt):
        press_three_times()
    assert len(reached) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_two_writers_that_prune_each_other_lose_nothing(tmp_path, lab, undisturbed):
    store, stop, seen = tmp_path / "store", threading.Event(), []
    writers = [lab.gated_bake(store, *undisturbed.options, "--workers", 1) for _ in range(2)]

    def watch():
        while not stop.wait(0.02):
            start, samples = time.monotonic(), committed(store)
            if time.monotonic() - start < GRACE_SECONDS:  # a slower reader is promised nothing
                seen.append(samples)

    for writer in writers:
        writer.held()
    wait_for(lambda: len(list(store.glob("*/*/*/zarr.json"))) == 2)
    first, before = list(store.glob("*/*/*/zarr.json")), committed(store)
    for writer in writers:
        writer.gate.allow(2)
    wait_for(lambda: committed(store) > before)
    time.sleep(GRACE_SECONDS)  # from here on, any commit prunes both first snapshots

    (watcher := threading.Thread(target=watch)).start()
    try:
        wait_for(lambda: seen)
        for writer in writers:
            writer.gate.allow(10**9)
        outcomes = [writer.outcome() for writer in writers]
        wait_for(lambda: seen[-1] == committed(undisturbed.store))
    finally:
        stop.set()
        watcher.join()
    assert [(outcome.status, outcome.err) for outcome in outcomes] == [(0, "")] * 2
    assert not any(path.exists() for path in first)
    assert before < seen[0] < seen[-1]
    assert seen == sorted(seen)
    assert_same_bits(store, undisturbed.store)
    assert not problems_of(store)


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, workers, monkeypatch):
    network, options = Network.from_seed(2, 16, 2), {"stats": "means", "client": workers}
    cluster.bake(tmp_path / "clean", [network], samples=4e5, **options)
    cluster.bake(tmp_path / "store", [network], samples=1, **options)

    def snapshots():  # the spec's marker may already hold the new goal
        return {
            path: data for path, data in files_of(tmp_path / "store").items() if "-r0" not in path.parent.name
        }

    before, sync, room = snapshots(), os.fsync, 0

    def limited(descriptor):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", limited)
    for room in range(100):  # noqa: B007
        writes = count()
        try:
            cluster.bake(tmp_path / "store", samples=4e5, **options)
            break
        except OSError as error:
            assert "No space left on device" in str(error)
            assert snapshots() == before and not problems_of(tmp_path / "store")
    assert room > 10
    assert_same_bits(tmp_path / "store", tmp_path / "clean")
