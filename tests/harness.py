"""Real processes for the service's tests, all on loopback, and stores made without Dask."""

import json
import os
import re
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
from sampling.devices import open_device
from tests.baking import total_of
from tests.gate import Gate
from truth.estimates.baked import contents_of
from truth.store.summary import summarise
from truth.store.tree import Store

ROOT = Path(__file__).parents[1]
PATIENCE = 300
"""Seconds after which a wait fails. No test depends on being quicker than this."""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
MAIN = "import cluster.cli; cluster.cli.main()"
"""The command as it is installed."""


def uneven_network(name=None):
    rng = np.random.default_rng(3)
    weights = [rng.standard_normal(shape) / 2 for shape in ((5, 8), (8, 6))]
    return Network.from_weights(weights, [rng.standard_normal(size) / 4 for size in (8, 6)], name)


def contents(network, spec, samples):
    provenance = {"weights_sha256": network.sha256, "seconds": 1.0, "hardware": ["test"], "kernels": ["test"]}
    total = total_of(network, spec, samples, open_device("cpu"))
    return contents_of(total, network, provenance | {"goal": {"samples": samples}})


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


def gone(processes):
    with suppress(psutil.NoSuchProcess):
        return all(not it.is_running() or it.status() == psutil.STATUS_ZOMBIE for it in processes)


@contextmanager
def closed_port():
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Process:
    """Python with its output in files, and with a working directory of its own."""

    def __init__(self, folder, *arguments, first_on_path=(), environment=()):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.logs = folder, (folder / "out.log", folder / "err.log")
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

    def until(self, condition):
        """Wait for something that it should bring about, and not end without."""
        wait_for(lambda: condition() or self.popen.poll() is not None)
        value = condition()
        assert value, self.output()
        return value

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.output()))

    def children(self):
        return psutil.Process(self.popen.pid).children()

    def outcome(self):
        return Outcome(self.popen.wait(PATIENCE), *(log.read_text() for log in self.logs))

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class GatedBake(Process):
    """A bake whose workers begin only the tasks that the test allows: at first, one."""

    def __init__(self, folder, store, *options, **settings):
        folder.mkdir(parents=True)
        self.store, self.gate = store, Gate(folder)
        self.gate.allow(1)
        super().__init__(
            folder, "-c", "import tests.gate; tests.gate.main()", "bake", store, *options, **settings
        )

    def held(self, beyond=0):
        """Wait until it has committed more than `beyond` samples, and a worker has a task in hand."""
        self.until(lambda: committed(self.store) > beyond and self.gate.is_holding())
        return self

    def finish(self):
        self.gate.allow(10**9)
        return self.outcome()


class Lab:
    """Starts processes, and kills those that are left."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, kind, *arguments, **options):
        self.processes.append(kind(self.folder / f"process{len(self.processes)}", *arguments, **options))
        return self.processes[-1]

    def python(self, *arguments, **options):
        return self.start(Process, *arguments, **options)

    def gated_bake(self, store, *options, **settings):
        return self.start(GatedBake, store, *options, **settings)

    def mlptruth(self, *arguments, **options):
        return self.python("-c", MAIN, *arguments, **options)

    def server(self, store):
        process = self.mlptruth("serve", store, "--port", 0, "--json")
        process.url = process.says(r'"url": "(.+)"')[1]
        return process

    def scheduler(self, *arguments):
        process = self.python("-m", "dask", "scheduler", "--port", 0, *LOOPBACK, *arguments)
        process.address = process.says(r"Scheduler at: +\w+://(\S+)\n")[1]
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
