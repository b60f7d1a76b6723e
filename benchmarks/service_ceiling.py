"""How many one-core workers the client and the scheduler can carry.

    python benchmarks/service_ceiling.py --workers 1000

A real `dask scheduler`, the real loop and store, and that many real Dask workers, all in one process.
Only the sampling is a stand-in: a task returns at once with sums of the true size, and reports the time
that a real core took for them, so tasks are cut as in a real bake. The ceiling is the sampling time
that is added and committed each second. With --real-time, tasks also sleep for that time.
"""

import argparse
import asyncio
import os
import pickle
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import groupby
from operator import add
from pathlib import Path

import dask
import psutil
from distributed import Worker, get_worker

from cluster.baking import task
from cluster.baking.goal import Goal
from cluster.baking.job import Job
from cluster.baking.loop import BakeLoop
from cluster.runtime.clusters import LOCAL_SETTINGS, LOOPBACK, remote_cluster
from cluster.runtime.dask_pool import dask_pool
from cluster.runtime.dask_queue import DaskQueue
from sampling import Network, Spec
from sampling.devices import open_device
from sampling.layout import layout_of
from sampling.sampler import Sampler
from truth.store.tree import Store


@cache
def samples_in(folder):
    return pickle.loads(Path(folder, "sums").read_bytes())


def stand_in(folder, real_time, network, identity, spec, device, blocks, merge):
    block, whole_round, block_seconds = samples_in(folder)
    layout, pieces = layout_of(network.sizes, spec), []
    for _, members in groupby(blocks, lambda index: index // layout.round_blocks):
        indices = list(members)
        if merge and len(indices) == layout.round_blocks:
            pieces.append(replace(whole_round, batches=layout.round_batches))
        else:
            pieces += [
                replace(block, batches=layout.first_batch(i + 1) - layout.first_batch(i)) for i in indices
            ]
    pieces = [
        piece.map(lambda array: array.view()) for piece in pieces
    ]  # or pickle would send each only once
    time.sleep(block_seconds * len(blocks) * real_time)
    return task.Sampled(pieces, identity, block_seconds * len(blocks), get_worker().address, "none", "none")


async def host(address, count):
    """Their monitors, which would run on their own machines, are off."""
    dask.config.set(LOCAL_SETTINGS)
    dask.config.set({"distributed.worker.use-file-locking": False})
    workers = []
    while len(workers) < count:
        batch = min(50, count - len(workers))
        workers += await asyncio.gather(
            *(Worker(address, nthreads=1, memory_limit=0, **LOOPBACK) for _ in range(batch))
        )
        for worker in workers[-batch:]:
            for callback in worker.periodic_callbacks.values():
                callback.stop()
    for worker in workers:  # heartbeats are part of the scheduler's load
        worker.periodic_callbacks["heartbeat"].start()
        await asyncio.sleep(0.003)
    await workers[0].finished()


def measure_a_block(folder, network, spec, round_seconds):
    sampler = Sampler(network, spec, open_device("cpu"))
    first, size = sampler.layout.min_blocks, sampler.layout.round_blocks
    sampler.sums(range(first, first + 1))
    start = time.thread_time()
    (block,) = sampler.sums(range(first + 1, first + 2))
    seconds = round_seconds / size if round_seconds else time.thread_time() - start
    Path(folder, "sums").write_bytes(pickle.dumps((block, reduce(add, [block] * size), seconds)))
    return seconds * size / sampler.layout.samples(size)


def start(stack, *arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    stack.callback(process.kill)
    return psutil.Process(process.pid)


def main(arguments):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, spec = f"tcp://127.0.0.1:{port}", Spec(stats=arguments.stats).for_depth(16)
    networks = [Network.from_seed(seed) for seed in range(arguments.networks)]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["DASK_TEMPORARY_DIRECTORY"] = folder
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        scheduler = start(stack, "-m", "dask", "scheduler", "--port", port, *loopback)
        start(stack, __file__, "--host-for", address, "--workers", arguments.workers)
        with ProcessPoolExecutor(1) as pool:  # so that its memory is not the client's
            sample_seconds = pool.submit(
                measure_a_block, folder, networks[0], spec, arguments.round_seconds
            ).result()
        store = Store.for_writing(f"{folder}/store")
        for network in networks:
            store.register(network, spec.key, spec)
        jobs = [Job.survey(store, network, spec, Goal(10**9), repair=False) for network in networks]
        client = stack.enter_context(remote_cluster(address))
        while len(client.nthreads()) < arguments.workers:
            time.sleep(0.5)
        print(f"{arguments.workers:,} workers have joined", flush=True)
        from service_ceiling import stand_in  # by name, so that its cache is kept on the workers

        task.sample = partial(stand_in, folder, arguments.real_time)
        marks = []

        def report(done, aim):
            now = time.perf_counter()
            due = marks[0][0] + arguments.seconds if marks else began + arguments.warm_up
            if now > due or done == aim:
                marks.append((now, done, time.process_time(), sum(scheduler.cpu_times()[:2])))
            if len(marks) == 2:
                raise TimeoutError  # rather than a clean stop, which would first add all that is in flight

        with dask_pool(client) as pool, suppress(TimeoutError):
            began = time.perf_counter()
            BakeLoop(DaskQueue(pool), store, jobs).run(report, threading.Event())
        wall, samples, client_seconds, scheduler_seconds = (b - a for a, b in zip(*marks, strict=True))
        print(
            f"one core: {1 / sample_seconds:,.0f} samples/s\n"
            f"{arguments.workers:,} stand-ins: {samples / wall:.3g} samples/s, "
            f"the work of {samples * sample_seconds / wall:,.0f} cores"
        )
        for name, process, busy in (
            ("client", psutil.Process(), client_seconds),
            ("scheduler", scheduler, scheduler_seconds),
        ):
            print(f"{name}: {busy / wall:.0%} of a core, {process.memory_info().rss / 1e6:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--networks", type=int, default=50, help="each 1024x16, to 1e9 samples")
    parser.add_argument("--stats", default="cumulants")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--warm-up", type=float, default=20)
    parser.add_argument("--real-time", action="store_true")
    parser.add_argument("--round-seconds", type=float, help="of a core, in place of this machine's")
    parser.add_argument("--host-for", help=argparse.SUPPRESS)
    given = parser.parse_args()
    asyncio.run(host(given.host_for, given.workers)) if given.host_for else main(given)
