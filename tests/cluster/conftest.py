import math
import signal

import pytest

import cluster
from cluster.runtime import progress
from cluster.runtime.clusters import local_cluster
from sampling import Network
from tests.harness import lab_in
from truth.scoring import results

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored


@pytest.fixture(autouse=True)
def no_notes_on_speed(monkeypatch):
    """Output that a slow or busy machine would add."""
    monkeypatch.setattr(results, "RESIDUAL_SECONDS", math.inf)
    monkeypatch.setattr(progress, "LOG_SECONDS", math.inf)


@pytest.fixture
def lab(tmp_path):
    with lab_in(tmp_path / "lab") as started:
        yield started


@pytest.fixture(scope="session")
def workers():
    """A client of two local workers."""
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, workers):
    """A bake of many tasks that nothing went wrong with: its options, and its store."""

    class Bake:
        samples = 1_000_000
        options = ("--seeds", "1", "--width", "64", "--depth", "12", "--samples", samples)
        network = Network.from_seed(1, 64, 12)
        store = tmp_path_factory.mktemp("undisturbed")

    cluster.bake(Bake.store, [Bake.network], samples=Bake.samples, client=workers)
    return Bake
