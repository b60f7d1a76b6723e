"""Stores in object storage, against moto's S3 server on loopback."""

import os
import signal
import socket
import threading
import time
import urllib.request
from contextlib import closing, suppress
from datetime import timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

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
from truth.store import history, remote
from truth.store.locations import open_storage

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


@pytest.fixture
def relay(endpoint, monkeypatch):
    """A server before moto. It gives each of its `faults`, a status and S3's code, to one request."""

    class Relay(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests += 1
            time.sleep(server.delay)
            if fault := next(server.faults, None):
                status, headers, data = fault[0], {}, f"<Error><Code>{fault[1]}</Code></Error>".encode()
            else:
                with closing(HTTPConnection(endpoint.removeprefix("http://"))) as moto:
                    moto.request(self.command, self.path, body, dict(self.headers))
                    status, headers, data = (it := moto.getresponse()).status, dict(it.headers), it.read()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(data)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_PUT = do_DELETE = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.faults, server.delay, server.requests = iter(()), 0, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("code", ["RequestTimeout", "IncompleteBody"])
def test_a_request_that_s3_found_stalled_is_sent_again(relay, monkeypatch, code):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
    storage = open_storage(f"s3://bucket/{code}")
    for request, answer in [
        (lambda: storage.put({"a": b"whole"}), None),
        (lambda: storage.get("a"), b"whole"),
        (lambda: storage.children(""), ["a"]),
        (lambda: storage.delete("a"), None),
    ]:
        relay.faults = repeat((400, code), 3)
        assert (request(), list(relay.faults)) == (answer, [])


def test_a_request_that_is_wrong_is_sent_once(relay):
    storage = open_storage("s3://bucket/run")
    relay.faults, relay.requests = repeat((400, "InvalidArgument")), 0
    with pytest.raises(OSError, match="InvalidArgument"):
        storage.put({"a": b""})
    assert relay.requests == 1


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (400, "RequestTimeout")], ids=str)
def test_a_failing_request_is_tried_for_as_long_as_an_outage_may_last(relay, monkeypatch, fault):
    monkeypatch.setattr(remote.ObjectStorage, "outage", timedelta(seconds=1.5))
    storage, start = open_storage("s3://bucket/run"), time.monotonic()
    relay.faults = repeat(fault)
    with pytest.raises(OSError, match=fault[1]):
        storage.get("zarr.json")
    assert time.monotonic() - start > 1.5


def test_after_an_outage_requests_fail_fast_until_one_succeeds(relay):
    storage, busy = open_storage("s3://bucket/run"), (503, "SlowDown")
    relay.faults = iter([(403, "AccessDenied"), busy, busy, None, busy, busy])
    for cause in ("AccessDenied", "SlowDown"):
        with pytest.raises(OSError, match=cause):
            storage.get("zarr.json")
    assert [storage.get("zarr.json") for _ in range(2)] == [None, None]
    assert not list(relay.faults)


def test_a_large_upload_is_given_time_for_a_slow_link(relay, monkeypatch):
    """obstore's `read_timeout` runs from a request's start, however well the upload goes."""
    monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(remote.ObjectStorage, "outage", timedelta(0))
    storage, relay.delay = open_storage("s3://bucket/slow"), 0.5
    storage.put({"large": bytes(5 * 10**6)})
    with pytest.raises(OSError, match="cannot use"):
        storage.get("large")


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_this_machine_is_reached_without_the_proxy(relay, endpoint, monkeypatch, variable, host):
    relay.faults, direct = repeat((502, "Proxy")), endpoint.replace("127.0.0.1", host)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", direct)
    open_storage("s3://bucket/direct").put({"a": b"a"})
    with suppress(UserError):  # moto is no store
        open_storage(f"{direct}/bucket/direct")
    assert relay.requests == 0


def test_another_machine_is_reached_through_the_proxy_and_a_failure_names_it(relay, monkeypatch, capsys):
    relay.faults = repeat((407, "Proxy"))
    monkeypatch.setenv("http_proxy", os.environ["AWS_ENDPOINT_URL"])
    assert "http_proxy is set" in command(capsys, "info", "http://store.invalid").refusal
    assert relay.requests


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
    program = (
        "import truth.store.remote, cluster.cli; truth.store.remote.HASTY_SECONDS = 1e6; cluster.cli.main()"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        client = lab.python("-c", program, "info", f"http://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0]:
            client.popen.send_signal(signal.SIGINT)
            assert client.outcome().status == 130


def test_a_store_is_copied_in_and_out_and_removed(tmp_path):
    cluster.bake(tmp_path / "one", NETWORKS, samples=1, stats="means", workers=1)
    cluster.copy(tmp_path / "one", store := "s3://bucket/copied")
    assert not any(item.new for item in cluster.copy(tmp_path / "one", store))
    cluster.copy(store, tmp_path / "two")
    assert_same_bits(tmp_path / "one", tmp_path / "two")
    cluster.remove(store, "*")
    assert open_storage(store).children("") == ["zarr.json"]
