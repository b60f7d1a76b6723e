"""`score`, `inject` and `budget` report the networks that were finished when they are stopped."""

import json
import signal
from itertools import islice

import pytest

import cluster
from cluster.runtime.executor import Executor
from sampling import Network
from tests.cluster.test_score import estimator
from tests.harness import command, fill

pytestmark = pytest.mark.filterwarnings("ignore::analytic.DampedWarning")

JOBS = {
    "score": ["score", "store", "iid@1e5", "kerdock@1e5"],
    "inject": ["inject", "store", "--preset", "k3-simple", "--channels", "k3"],
    "budget": ["budget", "closure", "--preset", "k3-simple", "--width", 16, "--depth", 3, "--age", 1],
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("unfinished") / "store"
    for seed in range(3):
        for replicate in (0, 1):
            fill(path, Network.from_seed(seed, 16, 3), precision="float32", replicate=replicate)
    return path


def stop_after(monkeypatch, count, error):
    def results(executor, function, items, *sizes):
        yield from map(function, islice(items, count))
        raise error

    monkeypatch.setattr(Executor, "_results", results)


def untimed(figures):
    if isinstance(figures, dict):
        return {name: untimed(value) for name, value in figures.items() if "seconds" not in name}
    return figures


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_lost_cluster_leaves_the_figures_of_the_first_networks(store, job, capsys, monkeypatch):
    monkeypatch.chdir(store.parent)
    whole = command(capsys, *job, "--networks", 2, "--workers", 1, "--json").json
    stop_after(monkeypatch, 2, ConnectionError("lost the scheduler"))
    outcome = command(capsys, *job, "--networks", 3, "--json")
    assert (outcome.status, outcome.err) == (1, "error: lost the scheduler\n")
    assert whole["unfinished"] == 0
    assert untimed(json.loads(outcome.out)) == untimed(whole) | {"unfinished": 1}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_table_and_the_page_are_marked_as_partial(store, job, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(store.parent)
    stop_after(monkeypatch, 1, KeyboardInterrupt())
    outcome = command(capsys, *job, "--networks", 3, "--report", tmp_path / "page.html")
    mark = "PARTIAL: stopped after the first 1 of 3 networks."
    assert (outcome.status, outcome.out[: len(mark)]) == (130, mark)
    assert mark in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("finished", [0, 2])
def test_in_python_the_error_is_still_raised_and_holds_what_was_finished(store, monkeypatch, finished):
    stop_after(monkeypatch, finished, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt) as caught:
        cluster.score(store, ["iid@1e5"])
    partial = getattr(caught.value, "partial", None)
    assert len(partial.methods["iid@1e5"].networks) == finished if finished else partial is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_networks_that_every_method_finished(store, tmp_path, lab, number):
    hang = "if mlp.name == '16x3-2': print('hanging', flush=True); time.sleep(1e3)"
    path = estimator(tmp_path / "hang.py", hang, "return fnp.ones((3, 16))")
    scorer = lab.mlptruth("score", store, "iid@1e5", path, "--workers", 1, "--time-limit", 1000, "--json")
    scorer.says("hanging")
    scorer.popen.send_signal(number)
    outcome = scorer.outcome()
    found = json.loads(outcome.out)
    assert (outcome.status, found["unfinished"]) == (130, 1)
    assert [list(own["networks"]) for own in found["methods"].values()] == [["16x3-0", "16x3-1"]] * 2
