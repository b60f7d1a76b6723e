"""`mlptruth serve`, as a process of its own."""

import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import obstore
import psutil
import pytest

import cluster
import truth
from cluster.stores.serving import SMALL_BYTES
from sampling import Network, Spec
from tests.harness import (
    assert_same_bits,
    closed_port,
    command,
    contents,
    files_of,
    fill,
    lab_in,
    problems_of,
    uneven_network,
)
from truth.store import remote

NETWORK = Network.from_seed(1, 32, 8)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    root = folder / "<run>&.zarr"
    fill(root, NETWORK, stats="pairs")
    store = fill(root, uneven_network())
    with lab_in(folder / "lab") as lab:
        process = lab.server(root)
        yield SimpleNamespace(root=root, store=store, url=process.url, process=process)
        process.popen.send_signal(signal.SIGINT)
        outcome = process.outcome()
        assert (outcome.status, outcome.err) == (0, "")


def fetch(served, path, method="GET", **headers):
    connection = http.client.HTTPConnection(served.url.removeprefix("http://"))
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        answer = SimpleNamespace(status=response.status, body=response.read(), headers=response.headers)
    connection.close()
    return answer


def test_a_served_store_reads_as_the_folder_does(served, capsys):
    assert_same_bits(served.url, served.root)
    assert truth.open(served.url + "/").network(uneven_network().name).sha256 == uneven_network().sha256
    rows = command(capsys, "info", served.root, "--json").json["networks"]
    assert command(capsys, "info", served.url, "--json").json["networks"] == rows
    assert json.loads(fetch(served, "/info.json").body)["networks"] == rows
    assert command(capsys, "verify", served.url, "--workers", 1).status == 0


def test_one_layer_is_read_without_the_rest(served, monkeypatch):
    references, asked = truth.open(served.url), []

    def spy(store, path, options, get=obstore.get):
        asked.append(options and options["range"])
        return get(store, path, options=options)

    monkeypatch.setattr(obstore, "get", spy)
    layer = references[NETWORK.name].pre_cumulants.sel(layer=5).values
    np.testing.assert_array_equal(layer, truth.open(served.root)[NETWORK.name].pre_cumulants.values[:, 5])
    _markers, index, (start, stop) = asked
    assert index["suffix"] < 200
    assert stop - start == layer.nbytes + 4


def test_a_server_that_sends_nothing_ahead_is_read_all_the_same(served, monkeypatch):
    monkeypatch.setattr(remote, "AHEAD", "unknown.zip")
    assert_same_bits(served.url, served.root)
    assert not problems_of(served.url)


def test_a_copy_takes_a_few_requests_for_a_network_and_one_for_each_large_file(served, tmp_path, monkeypatch):
    asked = []

    def spy(store, path, options, get=obstore.get):
        asked.append(path)
        return get(store, path, options=options)

    monkeypatch.setattr(obstore, "get", spy)
    fill(served.root, network := Network.from_seed(4, 96, 2), stats="pairs", precision="float32")
    cluster.copy(served.url, tmp_path, only=network.name)
    copied, source = files_of(tmp_path / network.name), files_of(served.root / network.name)
    assert list(copied.values()) == list(source.values())
    large = [data for data in source.values() if len(data) > SMALL_BYTES]
    assert large and sum(path.startswith(network.name) for path in asked) == 2 + len(large)


def test_a_reader_is_told_of_damage_and_of_removal_behind_a_server(served):
    fill(served.root, network := Network.from_seed(3, 4, 2), stats="means")
    dataset = truth.open(served.url)[network.name]
    (file,) = served.root.glob(f"{network.name}/*/*/means/c.0.0")
    for kept in (20, 0):
        file.write_bytes(file.read_bytes()[:kept])
        for part in (dataset.means, dataset.means[1]):
            with pytest.raises(truth.DamagedError, match="0 is damaged"):
                part.load()
    cluster.remove(served.root, network.name)
    with pytest.raises(truth.SnapshotGoneError):
        dataset.means_se.load()


def test_32_readers_get_whole_snapshots_while_a_writer_commits(served):
    network, spec = Network.from_seed(2, 16, 2), Spec(stats="means")
    first = contents(network, spec, 1)

    def commit(count):
        arrays = first.arrays | {"means": first.arrays["means"] * count}
        attributes = first.attributes | {"n_samples": count}
        served.store.commit(
            network.name, spec.key, replace(first, count=count, arrays=arrays, attributes=attributes)
        )

    def read(_):
        dataset = truth.open(served.url)[network.name]
        np.testing.assert_array_equal(dataset.means[1], first.arrays["means"][1] * dataset.n_samples)
        return dataset.n_samples

    served.store.register(network, spec.key, spec)
    commit(1)
    with ThreadPoolExecutor(32) as pool:
        readers = []
        for count in (2, 3):
            readers += [pool.submit(read, reader) for reader in range(32)]
            commit(count)
    assert all(reader.result() for reader in readers)
    assert read(None) == 3


def test_it_listens_on_loopback_and_answers_only_to_its_names(served):
    sockets = psutil.Process(served.process.popen.pid).net_connections()
    assert {it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert fetch(served, "/zarr.json", Host="localhost:9000").status == 200
    assert fetch(served, "/zarr.json", Host="example.org").status == 403


def test_nothing_but_the_store_is_served(served, tmp_path):
    for secret in (served.root.parent / "zarr.json", served.root / "notes.txt", tmp_path / "a-b/zarr.json"):
        secret.parent.mkdir(exist_ok=True)
        secret.write_text("secret")
    (link := served.root / "link").symlink_to(tmp_path)
    paths = ["/../zarr.json", "/%2e%2e/zarr.json", "/..%2fzarr.json", f"/{tmp_path}/a-b/zarr.json", "/%00"]
    paths += ["/notes.txt", "/link/a-b/zarr.json", "/../index.json", f"/{NETWORK.name}", "/" + "a" * 5000]
    paths += ["/../ahead.zip", "/link/a-b/ahead.zip"]
    try:
        assert {path: fetch(served, path).status for path in paths} == dict.fromkeys(paths, 404)
        assert json.loads(fetch(served, "/link/index.json").body) == {"children": []}
        assert b"secret" not in fetch(served, "/link/ahead.zip").body
        assert not {"link", "notes.txt"} & set(json.loads(fetch(served, "/index.json").body)["children"])
        assert b"link" not in fetch(served, "/info.json").body
    finally:
        link.unlink()


def test_it_is_read_only(served, capsys):
    before = files_of(served.root)
    assert {fetch(served, "/zarr.json", method).status for method in ("PUT", "POST", "DELETE")} == {405}
    assert "read-only" in command(capsys, "bake", served.url, "--samples", "1e9").refusal
    assert files_of(served.root) == before


@pytest.mark.parametrize(
    ("asked", "status", "span"),
    [
        ("2-5", 206, slice(2, 6)),
        ("7-", 206, slice(7, None)),
        ("-4", 206, slice(-4, None)),
        ("0-0", 206, slice(1)),
        ("999-", 416, slice(0)),
        ("1-2,4-5", 200, slice(None)),
    ],
)
def test_ranges_follow_http(served, asked, status, span):
    answer = fetch(served, "/zarr.json", Range=f"bytes={asked}")
    assert (answer.status, answer.body) == (status, (served.root / "zarr.json").read_bytes()[span])


def test_the_front_page_lists_networks_with_a_plot_and_hides_the_path(served):
    page = fetch(served, "/").body.decode()
    noise = truth.open(served.root)[NETWORK.name].noise_floor
    for text in (NETWORK.name, f"{noise:.2e}", "100%", "data:image/svg+xml", "&lt;run&gt;&amp;.zarr"):
        assert text in page
    assert str(served.root.parent) not in page


def test_a_taken_port_and_a_wrong_address_get_one_line(served, capsys):
    assert "--port" in command(capsys, "serve", served.root, "--port", served.url.rpartition(":")[2]).refusal
    assert "no store" in command(capsys, "serve", served.root.parent / "absent").refusal
    assert "no store" in command(capsys, "info", f"{served.url}/some/where/else").refusal
    with closed_port() as port:
        assert "mlptruth serve" in command(capsys, "info", f"http://127.0.0.1:{port}").refusal
