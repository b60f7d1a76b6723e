"""Import and export, held against whestbench itself and against xarray."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray

import cluster
import truth
from sampling import Network, UserError
from tests.harness import command, files_of, fill, lab_in, problems_of, uneven_network
from truth.formats import whest

WIDTH, DEPTH, SAMPLES = 16, 3, 20_000
SEEDS = {"public": [6319981554997072999, 5, 11], "holdout": [3, 5]}
SALT = "5a17" * 8
MAKE = f"""
from whestbench.dataset import create_dataset
from whestbench.dataset_io import combine_split_datasets
shape = dict(width={WIDTH}, depth={DEPTH}, n_samples={SAMPLES})
for split, seeds in {SEEDS}.items():
    create_dataset(n_mlps=len(seeds), mlp_seeds=seeds, output_path=split, split=split, **shape)
combine_split_datasets(list({SEEDS}), output_dir="both")
salted = dict(seed_protocol_version="4.0", seed_salt="{SALT}")
create_dataset(n_mlps=1, mlp_seeds=[5], output_path="salted", **salted, **shape)
"""
SCORE = """
import contextlib, io, json, sys
from whestbench.cli import main
open("estimator.py", "w").write('''
import flopscope.numpy as fnp
from whestbench import BaseEstimator
class Estimator(BaseEstimator):
    def predict(self, mlp, budget):
        return fnp.stack([fnp.sum(fnp.abs(w), axis=0) / 8 for w in mlp.weights]) + (mlp.seed % 7) / 10
''')
reports = []
for options in json.loads(sys.argv[1]):
    options.append("--no-residual-wall-time-limit")
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["run", "--estimator", "estimator.py", "--runner", "local", "--json", *options]) == 0
    reports.append(json.loads(out.getvalue())["results"]["per_mlp"])
print(json.dumps(reports))
"""


def offline(folder):
    return {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "cache")}


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """Data sets that whestbench baked."""
    folder = tmp_path_factory.mktemp("official")
    with lab_in(folder) as lab:
        outcome = lab.python("-c", MAKE, environment=offline(folder)).outcome()
    assert outcome.status == 0, outcome.err
    return folder / "process0"


def rows(folder, split="public"):
    listed = [
        row for path in sorted(folder.glob(f"data/{split}-*")) for row in pq.read_table(path).to_pylist()
    ]
    return [{name: value for name, value in row.items() if name != whest.BREAKDOWN} for row in listed]


def test_a_round_trip_keeps_every_split_row_and_bit(tmp_path, official, capsys, monkeypatch):
    monkeypatch.setattr(whest, "SHARD_BYTES", 2 * 4 * DEPTH * WIDTH**2)
    store, out = tmp_path / "store", tmp_path / "out"
    assert command(capsys, "import", official / "both", store, "--json").json["imported"] == 5
    assert command(capsys, "export", store, out, "--format", "whest").status == 0
    assert len(list(out.glob("data/public-*"))) == 2
    for split, seeds in SEEDS.items():
        assert rows(out, split) == rows(official / split, split)
        assert [row["mlp_seed"] for row in rows(out, split)] == seeds
    before = files_of(store)
    assert command(capsys, "import", official / "both", store, "--json").json["imported"] == 0
    assert files_of(store) == before
    assert not problems_of(store)


def test_whest_run_scores_an_export_as_it_does_its_own(tmp_path, official, lab):
    cluster.import_truth(official / "both", tmp_path / "imported")
    truth.export(truth.open(tmp_path / "imported"), tmp_path / "again", "whest")
    fill(tmp_path / "baked", network := Network.from_seed(5, WIDTH, DEPTH))
    truth.export(truth.open(tmp_path / "baked"), tmp_path / "ours", "whest")
    runs = [[f"--dataset={folder}", "--split=public"] for folder in (official / "both", tmp_path / "again")]
    runs.append([f"--dataset={tmp_path / 'ours'}"])
    own, again, (ours,) = (
        lab.python("-c", SCORE, json.dumps(runs), environment=offline(tmp_path)).outcome().json
    )
    figures = ("mlp_name", "final_layer_mse", "all_layers_mse", "adjusted_final_layer_score")
    assert [[row[it] for it in figures] for row in again] == [[row[it] for it in figures] for row in own]
    noise = truth.open(tmp_path / "imported")[network.name].noise_floor
    assert 0 < abs(ours["final_layer_mse"] ** 0.5 - own[1]["final_layer_mse"] ** 0.5) < 5 * noise**0.5


def test_imported_truth_keeps_its_count_and_has_the_noise_floor_of_plain_sampling(tmp_path, official):
    cluster.import_truth(official / "both", tmp_path, split="public")
    datasets = truth.open(tmp_path)
    assert len(datasets) == 3
    for row in rows(official / "public"):
        dataset = datasets[f"{WIDTH}x{DEPTH}-{row['mlp_seed']}"]
        assert (dataset.n_samples, dataset.mlp_name) == (SAMPLES, row["mlp_name"])
        assert dataset.noise_floor == pytest.approx(row["avg_variance"] / SAMPLES, rel=0.01)


def test_error_bars_given_to_an_import_match_the_spread_of_plain_sampling(tmp_path):
    network, repeats, points = Network.from_seed(4, 32, 6), 400, 500
    activations = np.random.default_rng(0).standard_normal((repeats, points, 32))
    means = [(activations := np.maximum(activations @ matrix, 0)).mean(axis=1) for matrix in network.weights]
    np.savez(
        tmp_path / "in.npz", mlp_seed=4, width=32, depth=6, n_samples=points, means=np.array(means)[:, 0]
    )
    cluster.import_truth(tmp_path / "in.npz", tmp_path / "store")
    stated = (truth.open(tmp_path / "store")[network.name].means_se.values ** 2).mean(axis=1)
    # With a single degree of freedom in a layer, 400 repeats would have a standard error of 7%.
    np.testing.assert_allclose(stated, np.var(means, axis=1, ddof=1).mean(axis=1), rtol=0.25)


def test_an_export_brings_its_own_noise_floors_back(tmp_path):
    for seed, samples in ((1, 1), (2, 600_000)):
        fill(tmp_path / "store", Network.from_seed(seed, WIDTH, DEPTH), samples)
    for format, out in (("whest", "out"), ("npz", "out.npz")):
        truth.export(truth.open(tmp_path / "store"), tmp_path / out, format)
        cluster.import_truth(tmp_path / out, tmp_path / format)
        for name, dataset in truth.open(tmp_path / "store").items():
            back = truth.open(tmp_path / format)[name]
            assert (back.n_samples, back.calibrated) == (dataset.n_samples, dataset.calibrated)
            assert back.noise_floor == pytest.approx(dataset.noise_floor, rel=0.01)
            stored = dataset.means.astype(np.float32) if format == "whest" else dataset.means
            np.testing.assert_array_equal(back.means, stored)


def test_weights_that_the_seed_does_not_give_are_trusted_and_kept(tmp_path, official):
    source = shutil.copytree(official / "public", tmp_path / "source")
    (path,) = source.glob("data/*")
    table = pq.read_table(path)
    pq.write_table(table.set_column(2, "mlp_seed", [[1, 2, 3]]), path)
    cluster.import_truth(source, tmp_path / "store")
    assert all("-w" in name for name in truth.open(tmp_path / "store"))
    truth.export(truth.open(tmp_path / "store"), tmp_path / "out", "whest")
    assert rows(tmp_path / "out") == rows(source)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda table: table.set_column(2, "mlp_seed", [[1.0]]), "mlp_seed as double"),
        (lambda table: table.set_column(2, "mlp_seed", [["1"]]), "mlp_seed as string"),
        (lambda table: table.drop_columns("sampling_budget_breakdown"), "no column sampling_budget"),
    ],
)
def test_a_data_set_whose_columns_were_changed_is_refused(tmp_path, capsys, spoil, cause):
    fill(tmp_path / "store", Network.from_seed(1, 8, 2), stats="means")
    truth.export(truth.open(tmp_path / "store"), tmp_path / "out", "whest")
    (path,) = tmp_path.glob("out/data/*")
    pq.write_table(spoil(pq.read_table(path)), path)
    assert cause in command(capsys, "import", tmp_path / "out", tmp_path / "new").refusal


def test_a_salt_never_reaches_the_store(tmp_path, official):
    assert SALT in (official / "salted/metadata.json").read_text()
    cluster.import_truth(official / "salted", tmp_path)
    assert list(truth.open(tmp_path)) == [f"{WIDTH}x{DEPTH}-5"]
    assert not any(SALT.encode() in data for data in files_of(tmp_path).values())


SEED_ESTIMATOR = """import flopscope.numpy as fnp
from whestbench import BaseEstimator
class Estimator(BaseEstimator):
    def predict(self, mlp, budget):
        return fnp.asarray([[mlp.seed >> 16, mlp.seed % 2**16] * (mlp.width // 2)] * mlp.depth)
"""


def seeds_given(store, **options):
    (path := store.with_name("seed.py")).write_text(SEED_ESTIMATOR)
    (method,) = cluster.score(store, [path], workers=1, **options).methods.values()
    return sorted(int(it.final_means[0]) << 16 | int(it.final_means[1]) for it in method.networks)


def whests_seeds(folder, salt=SALT):
    from whestbench import MLP

    version = json.loads((folder / "metadata.json").read_text())["seed_protocol"]["version"]
    protocol = {"seed_protocol_version": version, "seed_salt": bytes.fromhex(salt)}
    return sorted(MLP.from_row(row, **protocol).seed for row in rows(folder))


def with_protocol(source, folder, **changes):
    metadata = json.loads((shutil.copytree(source, folder) / "metadata.json").read_text())
    metadata["seed_protocol"] |= changes
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder


@pytest.mark.parametrize("version", ["2.0", "3.0", "4.0"])
def test_an_estimator_gets_whestbenchs_seed_whether_or_not_the_seed_gives_the_weights(
    tmp_path, official, version
):
    protocol = {"version": version, "salt": SALT}
    source = with_protocol(official / "public", tmp_path / "source", **protocol)
    (path,) = source.glob("data/*")
    pq.write_table(pq.read_table(path).set_column(2, "mlp_seed", [[4_000_000_000, 5, 3]]), path)
    cluster.import_truth(source, store := tmp_path / "store")
    fill(store, Network.from_seed(5, WIDTH, DEPTH), 10 * SAMPLES, stats="means")  # outranks its import
    assert seeds_given(store) == whests_seeds(source)


def test_own_weights_get_the_seed_that_whest_gives_their_export(tmp_path):
    fill(store := tmp_path / "store", Network.from_weights(Network.from_seed(5, WIDTH, DEPTH).weights))
    truth.export(truth.open(store), tmp_path / "out", "whest")
    assert seeds_given(store) == whests_seeds(tmp_path / "out")


def test_a_withheld_salt_comes_from_the_environment_and_a_saved_run_follows_it(
    tmp_path, official, monkeypatch
):
    source = with_protocol(official / "salted", tmp_path / "source", salt=None, salt_source="env")
    store, save = tmp_path / "store", tmp_path / "saved"
    monkeypatch.delenv("WHEST_SEED_SALT", raising=False)
    with pytest.warns(UserWarning, match="WHEST_SEED_SALT is not set"):
        cluster.import_truth(source, store)
    assert seeds_given(store, save=save) != whests_seeds(source)
    monkeypatch.setenv("WHEST_SEED_SALT", SALT[::-1])
    with pytest.raises(UserError, match="WHEST_SEED_SALT is not the salt"):
        cluster.import_truth(source, store)
    monkeypatch.setenv("WHEST_SEED_SALT", SALT)
    cluster.import_truth(source, store)
    assert seeds_given(store, save=save) == whests_seeds(source)
    assert not any(SALT.encode() in data for data in (files_of(store) | files_of(save)).values())


def test_bake_takes_a_data_sets_networks_and_none_of_its_truth(tmp_path, official, capsys, workers):
    options = ["--dataset", official / "both", "--samples", 1, "--scheduler", workers.scheduler.address]
    baked = command(capsys, "bake", tmp_path, *options, "--split", "holdout", "--json").json["networks"]
    assert [(row["name"], row["origin"]) for row in baked] == [("16x3-3", None), ("16x3-5", None)]
    assert "holdout" in command(capsys, "bake", tmp_path, *options, "--split", "mini").refusal


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "metadata.json").unlink(), "metadata.json"),
        (lambda folder: (folder / "metadata.json").write_text("[]"), "malformed"),
        (lambda folder: next(folder.glob("data/holdout*")).unlink(), "0 of the 2 networks"),
        (
            lambda folder: next(folder.glob("data/public*")).write_text("version https://git-lfs"),
            "not Parquet",
        ),
    ],
)
def test_an_incomplete_data_set_is_refused_before_any_work(tmp_path, official, capsys, spoil, cause):
    spoil(source := shutil.copytree(official / "both", tmp_path / "source"))
    assert cause in command(capsys, "import", source, tmp_path / "store").refusal
    assert not (tmp_path / "store").exists()


def test_xarray_opens_a_zarr_export_of_mixed_shapes(tmp_path):
    fill(tmp_path / "store", Network.from_seed(1, WIDTH, DEPTH), stats="pairs", pair_layers=(0, 2))
    fill(tmp_path / "store", uneven_network(), stats="pairs")
    references = truth.open(tmp_path / "store")
    truth.export(references, tmp_path / "out.zarr", "zarr")
    exported = xarray.open_zarr(tmp_path / "out.zarr")
    for name, dataset in references.items():
        one = exported.sel(network=name)
        assert (one.n_samples, one.noise_floor) == (dataset.n_samples, dataset.noise_floor)
        for variable, values in dataset.items():
            np.testing.assert_array_equal(
                one[variable].sel({it: values[it].values for it in values.dims}), values
            )
            assert one[variable].count() == values.count()


def test_an_export_that_cannot_be_made_is_refused_and_leaves_nothing(tmp_path, capsys):
    store, out = tmp_path / "store", tmp_path / "out"
    fill(store, Network.from_seed(1, WIDTH, DEPTH), stats="means")
    fill(store, own := uneven_network(), stats="means")
    for options, cause in [
        (["npz"], "one shape"),
        (["whest", "--only", own.name], "biases"),
        (["whest", "--only", "16x3-*", "--split", "Bad_Name"], "split name"),
        (["zarr", "--variables", "cov"], "no variable"),
        (["zarr", "--only", "9x9-*"], "no network"),
        (["csv"], "unknown format"),
    ]:
        assert cause in command(capsys, "export", store, out, "--format", *options).refusal
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    assert "already exists" in command(capsys, "export", store, store, "--format", "zarr").refusal


def test_the_shared_files_import(tmp_path, shared):
    official = dict(np.load(shared / "official-256x32.npz"))
    np.savez(tmp_path / "two.npz", **{name: it[:2] if it.ndim else it for name, it in official.items()})
    cluster.import_truth(tmp_path / "two.npz", tmp_path / "store")
    dataset = truth.open(tmp_path / "store")[f"256x32-{official['mlp_seed'][1]}"]
    np.testing.assert_array_equal(dataset.means[31], official["means"][1])
    assert dataset.means[:31].isnull().all()
    assert dataset.n_samples == 10**9
    assert 5e-12 < dataset.noise_floor < 5e-10
