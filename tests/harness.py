"""Real processes for the service's tests, all on loopback, and stores made without Dask."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import xarray

import truth
from cluster.cli import run
from sampling import Network, Spec, UserError
from tests.baking import total_of
from truth.baked import contents_of
from truth.store import Store
from truth.summary import summarise

ROOT = Path(__file__).parents[1]
PATIENCE = 120
"""Seconds after which a wait fails. No test depends on being quicker than this."""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
HURRIED = """
import cluster.cli, cluster.crew, cluster.pacing, cluster.pipeline
cluster.pipeline.COMMIT_SECONDS = cluster.pacing.SHORTEST = cluster.crew.SURVEY_SECONDS = 0.1
cluster.cli.main()
"""
"""The command line with short tasks and frequent commits, so that a few seconds stand for an hour."""


def uneven_network(name=None):
    rng = np.random.default_rng(3)
    weights = [rng.standard_normal(shape) / 2 for shape in ((5, 8), (8, 6))]
    return Network.from_weights(weights, [rng.standard_normal(size) / 4 for size in (8, 6)], name)


def contents(network, spec, samples):
    provenance = {"weights_sha256": network.sha256, "seconds": 1.0, "hardware": ["test"], "kernels": ["test"]}
    return contents_of(total_of(network, spec, samples), network, provenance | {"goal": {"samples": samples}})


def fill(path, network, *sample_counts, **settings):
    """Commit a snapshot for each count, and return the store."""
    store, spec = Store.for_writing(path), Spec(**settings).for_depth(network.depth)
    store.register(network, spec.key, spec)
    for samples in sample_counts or [1]:
        store.commit(network.name, spec.key, contents(network, spec, samples))
    return store


def files_of(folder):
    return {path: path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()}


def assert_same_bits(one, other):
    first, second = truth.open(one), truth.open(other)
    assert list(first) == list(second) != []
    for name in first:
        xarray.testing.assert_equal(first[name], second[name])
        assert first[name].n_samples == second[name].n_samples


def problems_of(store):
    return [problem for verdict in truth.verify(store) for problem in verdict.problems]


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        assert (self.status, self.out, len(self.err.splitlines())) == (2, "", 1), self
        return self.err


def command(capsys, *arguments):
    """Run the command line in this process."""
    capsys.readouterr()
    status = run([str(argument) for argument in arguments])
    return Outcome(status, *capsys.readouterr())


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def committed(store):
    with suppress(UserError):
        return sum(row["n_samples"] for row in summarise(Store.open(store)))
    return 0


def under_way(process, store, beyond=0):
    """Wait for a bake to commit, and return its local workers."""
    wait_for(lambda: committed(store) > beyond or process.popen.poll() is not None)
    assert process.popen.poll() is None, process.output()
    return psutil.Process(process.popen.pid).children()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Process:
    """Python with its output in files, and with a working directory of its own."""

    def __init__(self, folder, *arguments, first_on_path=(), environment=()):
        folder.mkdir(parents=True, exist_ok=True)
        self.logs = folder / "out.log", folder / "err.log"
        path = os.pathsep.join(map(str, (*first_on_path, ROOT)))
        variables = (
            os.environ | {"PYTHONPATH": path, "DASK_TEMPORARY_DIRECTORY": str(folder)} | dict(environment)
        )
        with self.logs[0].open("w") as out, self.logs[1].open("w") as err:
            self.popen = subprocess.Popen(
                [sys.executable, *map(str, arguments)], cwd=folder, env=variables, stdout=out, stderr=err
            )

    def output(self):
        return "".join(log.read_text() for log in self.logs)

    def says(self, text):
        wait_for(lambda: text in self.output() or self.popen.poll() is not None)
        assert text in self.output()

    def outcome(self):
        return Outcome(self.popen.wait(PATIENCE), *(log.read_text() for log in self.logs))

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Lab:
    """Starts processes, and kills those that are left."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def python(self, *arguments, **options):
        self.processes.append(Process(self.folder / f"process{len(self.processes)}", *arguments, **options))
        return self.processes[-1]

    def mlptruth(self, *arguments, **options):
        return self.python("-c", HURRIED, *arguments, **options)

    def scheduler(self, *arguments, port=None):
        port = port or free_port()
        process = self.python("-m", "dask", "scheduler", "--port", port, *LOOPBACK, *arguments)
        process.says("Scheduler at:")
        process.address, process.port = f"127.0.0.1:{port}", port
        return process

    def worker(self, address, *arguments, **options):
        fixed = ["--nthreads", 1, "--no-nanny", *LOOPBACK]
        return self.python("-m", "dask", "worker", address, *fixed, *arguments, **options)


@contextmanager
def lab_in(folder):
    lab = Lab(folder)
    try:
        yield lab
    finally:
        for process in lab.processes:
            process.kill()
