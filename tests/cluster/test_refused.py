"""Networks that turn out, on a worker, to be impossible to sample."""

from functools import partial
from types import SimpleNamespace

import pytest

import cluster
import truth
from cluster import admission
from cluster.baking import task
from sampling import Network, Spec, UserError
from sampling.kernels import selfcheck
from sampling.kernels.cpu.device import CpuDevice
from tests.harness import command, committed, files_of
from truth.store.tree import Store

GOOD = Network.from_seed(1, 16, 2)
HUGE = Network.from_weights([[[1e20]], [[1e20]]], name="huge")
FADING = Network.from_seed(1, 16, 1024)


def test_a_refusal_leaves_no_store_where_there_was_none(tmp_path, capsys):
    options = ["--seeds", "1,2", "--width", 16, "--depth", 1024, "--samples", 1]
    assert "use fewer layers" in command(capsys, "bake", tmp_path / "store", *options).refusal
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("network", [HUGE, FADING], ids=["weights", "seed"])
def test_a_refusal_leaves_a_store_as_it_was(tmp_path, workers, network):
    cluster.bake(tmp_path, [GOOD], samples=1)
    before = files_of(tmp_path)
    with pytest.raises(UserError, match="rescale" if network is HUGE else "fewer layers"):
        cluster.bake(tmp_path, [network, Network.from_seed(2, 16, 2)], samples=1, client=workers)
    assert files_of(tmp_path) == before
    assert Store.open(tmp_path).names() == [GOOD.name]


@pytest.mark.parametrize("depth", [7, 16], ids=["in a block", "in the pilot"])
def test_deep_square_networks_are_not_told_to_rescale(tmp_path, depth):
    with pytest.raises(UserError, match=r"each square layer .* use fewer of them$"):
        cluster.bake(tmp_path, [Network.from_seed(1, 16, depth, "square")], samples=1)


def test_a_failed_self_check_is_not_held_against_the_network(tmp_path, monkeypatch):
    store, device = Store.for_writing(tmp_path), CpuDevice()
    for network in (GOOD, Network.from_seed(1, 32, 2)):
        store.register(network, Spec().key, Spec())
    device.check = partial(selfcheck.check_launch, device)
    monkeypatch.setitem(selfcheck.TOLERANCES, "float32", 1e-30)
    monkeypatch.setattr(task, "open_device", lambda *_: device)
    with pytest.raises(admission.UnfitWorkerError, match="self-check"):
        cluster.bake(tmp_path, samples=1, workers=1)
    monkeypatch.setattr(admission, "resolve", lambda _: "cuda")
    monkeypatch.setattr(admission, "open_device", lambda *_: device)
    with pytest.raises(admission.UnfitWorkerError, match="self-check"):
        admission.admit(None, "auto", SimpleNamespace(name=0))


def test_the_name_of_refused_weights_is_free_for_better_ones(tmp_path):
    with pytest.raises(UserError, match="rescale"):
        cluster.bake(tmp_path, [HUGE], samples=1)
    cluster.bake(tmp_path, [Network.from_weights([[[1.0]], [[1.0]]], name="huge")], samples=1)
    assert list(truth.open(tmp_path)) == ["huge"]


def test_a_store_that_holds_refused_networks_goes_on_and_keeps_their_weights(tmp_path, workers):
    store, last = Store.for_writing(tmp_path), Network.from_seed(1, 32, 2)
    for network in (GOOD, HUGE, FADING, last):
        store.register(network, Spec().key, Spec())
    for dry_run in (True, False):
        with pytest.warns(UserWarning, match="Going on without it") as caught:
            baked = cluster.bake(tmp_path, samples=1, client=workers, dry_run=dry_run)
        assert ([it.name for it in baked], len(caught)) == ([GOOD.name, last.name], 2)
    assert committed(tmp_path) == sum(it.samples for it in baked)
    assert store.network("huge").sha256 == HUGE.sha256
    assert [name for name in store.names() if store.keys(name)] == [GOOD.name, last.name]
