"""A separately started `dask scheduler` and `dask worker`s, each in a folder of its own."""

import datetime
import gc

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Client

import cluster
from cluster.runtime import clusters
from tests.harness import (
    assert_same_bits,
    closed_port,
    command,
    committed,
    problems_of,
    uneven_network,
)


def other_version(folder):
    (folder / "mlptruth-0.0.1.dist-info").mkdir(parents=True)
    (folder / "mlptruth-0.0.1.dist-info/METADATA").write_text("Name: mlptruth\nVersion: 0.0.1\n")
    return folder


def not_installed(folder):
    folder.mkdir()
    (folder / "cluster.py").write_text("raise ModuleNotFoundError(\"No module named 'cluster'\")")
    return folder


def test_workers_come_and_go_and_the_scheduler_dies_yet_the_bits_are_the_same(tmp_path, lab, undisturbed):
    scheduler, store = lab.scheduler(), tmp_path / "store"
    options = [*undisturbed.options, "--json", "--scheduler"]
    client = lab.gated_bake(store, *options, scheduler.address)
    client.says("Waiting for a worker to join")
    first = lab.worker(scheduler.address)
    client.held()
    first.kill()
    client.says("(?s)Waiting for a worker.*Waiting for a worker")
    scheduler.kill()
    outcome = client.outcome()
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.splitlines()[-1].startswith("error: lost the scheduler at")
    assert "Traceback" not in outcome.err
    kept, total = committed(store), committed(undisturbed.store)
    assert 0 < kept < total

    scheduler = lab.scheduler()
    second, client = lab.worker(scheduler.address), lab.gated_bake(store, *options, scheduler.address)
    client.held(beyond=kept)
    second.kill()
    # With no fit worker left, the tasks in flight fall to these two.
    lab.worker(scheduler.address, first_on_path=[other_version(tmp_path / "old")])
    lab.worker(scheduler.address, first_on_path=[not_installed(tmp_path / "bare")])
    client.says("is refused: it has mlptruth version 0.0.1")
    client.says("No module named 'cluster'")
    lab.worker(scheduler.address)
    assert client.finish().json["new_samples"] == total - kept
    assert_same_bits(store, undisturbed.store)
    assert not problems_of(store)


def test_a_cluster_of_another_version_is_refused_before_anything_is_written(tmp_path, lab, capsys):
    address = lab.scheduler().address
    lab.worker(address, first_on_path=[other_version(tmp_path / "old")]).says("Registered to")
    store = tmp_path / "store"
    refusal = command(capsys, "bake", store, "--seeds", 1, "--samples", 1, "--scheduler", address).refusal
    assert "version 0.0.1" in refusal
    assert not store.exists()


@pytest.mark.parametrize(
    "address", ["tcp://127.0.0.1:{}", "tls://127.0.0.1:{}", "nonsense://127.0.0.1:{}", ""]
)
def test_a_scheduler_that_is_not_there_gets_one_line(tmp_path, capsys, monkeypatch, address):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.3)
    with closed_port() as port:
        options = ["--seeds", 1, "--samples", 1, "--scheduler", address.format(port)]
        assert "scheduler" in command(capsys, "bake", tmp_path / "store", *options).refusal
    assert not (tmp_path / "store").exists()
    assert not [it for it in gc.get_objects() if type(it) is Client and it.status == "connecting"]


def certificate(path):
    """One file with a self-signed certificate and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mlptruth test")])
    day = datetime.timedelta(days=1)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(
        key, hashes.SHA256()
    )
    pem, secret = (
        serialization.Encoding.PEM,
        (serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
    path.write_bytes(signed.public_bytes(pem) + key.private_bytes(pem, *secret))
    return str(path)


def test_own_weights_reach_workers_over_tls(tmp_path, lab, workers):
    pem, network = certificate(tmp_path / "cluster.pem"), uneven_network()
    tls = ["--tls-ca-file", pem, "--tls-cert", pem, "--tls-key", pem]
    address = "tls://" + lab.scheduler("--protocol", "tls", *tls).address
    lab.worker(address, *tls)
    (w0, w1), (b0, b1) = network.weights, network.biases
    np.savez(tmp_path / "own.npz", w0=w0, b0=b0, w1=w1, b1=b1)
    variables = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": pem for name in ("CA_FILE", "CLIENT__CERT")}
    options = ["--weights", tmp_path / "own.npz", "--samples", "3e5", "--scheduler", address]
    options += ["--activation", "relu,relu"]
    outcome = lab.mlptruth("bake", tmp_path / "remote", *options, environment=variables).outcome()
    assert outcome.status == 0, outcome.err
    cluster.bake(tmp_path / "local", [network], samples=3e5, client=workers)
    assert_same_bits(tmp_path / "remote", tmp_path / "local")
