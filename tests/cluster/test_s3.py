"""Stores in object storage, against moto's S3 server on loopback."""

import os
import signal
import socket
import urllib.request
from datetime import timedelta

import pytest

import cluster
import truth
from sampling import Network, UserError
from tests.harness import (
    PATIENCE,
    assert_same_bits,
    closed_port,
    command,
    committed,
    lab_in,
    problems_of,
    uneven_network,
)
from truth import history, remote
from truth.storage import open_storage

NETWORKS = [Network.from_seed(1, 16, 3), uneven_network()]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with lab_in(tmp_path_factory.mktemp("s3")) as lab:
        server = lab.python("-m", "moto.server", "--host", "127.0.0.1", "--port", 0)
        url = server.says(r"Running on (http://127\.0\.0\.1:\d+)\s")[1]
        urllib.request.urlopen(urllib.request.Request(f"{url}/bucket", method="PUT")).close()
        yield url


@pytest.fixture(autouse=True)
def credentials(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    dummies = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    for name, value in (dummies | {"ENDPOINT_URL": endpoint, "METADATA_ENDPOINT": endpoint}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


def test_a_bake_in_s3_extends_prunes_and_equals_one_on_disk(tmp_path, workers, capsys, monkeypatch):
    monkeypatch.setattr(history, "GRACE_SECONDS", -1)
    store, options = "s3://bucket/lab/run.zarr", {"stats": "means", "client": workers}
    cluster.bake(store, NETWORKS, samples=1e5, **options)
    for samples in (2e5, 3e5):
        cluster.bake(store, samples=samples, **options)
    cluster.bake(tmp_path, NETWORKS, samples=3e5, **options)
    assert_same_bits(store, tmp_path)
    assert (
        len(open_storage(store).children("16x3-1/kerdock-mixed-means-r0")) == 3
    )  # a marker and two snapshots
    assert [row["progress"] for row in command(capsys, "info", store, "--json").json["networks"]] == [1, 1]


def test_a_cut_object_is_named_and_repaired(tmp_path, workers):
    store, network = "s3://bucket/damaged", NETWORKS[0]
    cluster.bake(store, [network], samples=1, stats="means", client=workers)
    (snapshot,) = truth.open(store).snapshots(network.name)
    means = truth.open(store)[network.name].means.values
    snapshot.storage.put({(path := f"{snapshot.path}/means/c.0.0"): snapshot.storage.get(path)[:-9]})
    with pytest.raises(truth.DamagedError):
        truth.open(store)[network.name].means.load()
    assert problems_of(store) == [f"{store}/{path} is damaged"]
    with pytest.warns(UserWarning, match="discarding"):
        cluster.bake(store, samples=1, client=workers)
    assert (truth.open(store)[network.name].means.values == means).all()


def test_a_killed_client_goes_on_from_s3(lab, undisturbed, workers):
    store = "s3://bucket/killed"
    lab.gated_bake(store, *undisturbed.options, "--workers", 1).held().kill()
    assert committed(store) < committed(undisturbed.store)
    cluster.bake(store, samples=undisturbed.samples, client=workers)
    assert_same_bits(store, undisturbed.store)


def test_a_wrong_bucket_prefix_or_endpoint_gets_one_line(capsys, monkeypatch):
    bake = ["--seeds", 1, "--samples", 1]
    assert "check the bucket" in command(capsys, "bake", "s3://absent/run", *bake).refusal
    assert "NoSuchBucket" in command(capsys, "info", "s3://absent/run").refusal
    assert "no store" in command(capsys, "info", "s3://bucket/nothing").refusal
    with closed_port() as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        assert "Connection refused" in command(capsys, "bake", "s3://bucket/run", *bake).refusal


@pytest.mark.parametrize(
    ("store", "variables", "cause"),
    [
        ("s3://my bucket/run", {}, "names no bucket"),
        ("s3:///run", {}, "names no bucket"),
        ("s3://bucket/run", {"AWS_ENDPOINT_URL": "127.0.0.1:9"}, "https://HOST"),
        ("s3://bucket/run", {"AWS_ACCESS_KEY_ID": "dummy\r"}, "AWS_ACCESS_KEY_ID holds"),
    ],
)
def test_what_would_make_obstore_panic_gets_one_line(capsys, monkeypatch, store, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cause in command(capsys, "info", store).refusal


def test_a_prefix_stays_text_and_a_folder_is_deleted_without_its_neighbours():
    storage = open_storage("s3://bucket/50% é#?+ a%20b")
    storage.put(dict.fromkeys(["a/b/c", "a/d", "a.open", "ab/c"], b"x"))
    storage.delete("a")
    assert sorted(storage.children("")) == ["a.open", "ab"]


@pytest.mark.parametrize("half", ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"])
def test_half_a_credential_does_not_ask_for_the_machines_role(monkeypatch, endpoint, half):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv(half, endpoint)
    assert remote._s3_config()["skip_signature"]


def test_even_the_shortest_waits_between_retries_last_three_minutes():
    retry = open_storage("s3://bucket/run").objects.retry_config
    assert retry["max_retries"] * retry["backoff"]["init_backoff"] >= retry["retry_timeout"]
    assert retry["retry_timeout"] == timedelta(minutes=3)


def test_after_an_outage_has_been_sat_out_requests_fail_fast_until_one_succeeds(monkeypatch):
    def away(*arguments, **options):
        raise OSError("Connection refused")

    storage = open_storage("s3://bucket/run")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="refused"):
        patch.setattr(remote.obstore, "get", away)
        storage.get("zarr.json")
    assert storage.objects.retry_config["max_retries"] == 1
    storage.get("zarr.json")
    assert storage.objects.retry_config["max_retries"] > 1000


def test_a_large_upload_is_given_time_for_a_slow_link(monkeypatch):
    """obstore's `read_timeout` runs from a request's start, however well the upload goes."""
    storage, allowed = open_storage("s3://bucket/run"), []
    monkeypatch.setattr(
        remote, "_put", lambda objects, *file: allowed.append(objects.client_options["read_timeout"])
    )
    storage.put({str(index): bytes(10**7) for index in range(10)})
    assert set(allowed) == {"34m 20s"}  # a minute, and 100 MB at 50 kB a second


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_is_refused_and_does_not_hang():
    storage = open_storage("s3://bucket/run")
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        try:
            storage.get("zarr.json")
        except UserError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_ends_the_wait_for_a_silent_server(lab):
    program = "import truth.remote, cluster.cli; truth.remote.HASTY_SECONDS = 1e6; cluster.cli.main()"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        client = lab.python("-c", program, "info", f"http://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0]:
            client.popen.send_signal(signal.SIGINT)
            assert client.outcome().status == 130
