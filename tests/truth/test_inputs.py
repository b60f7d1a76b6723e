"""Any Gaussian input: its folding, and its files."""

import json

import numpy as np
import pandas
import pytest

from sampling import Network, UserError
from tests.harness import uneven_network
from truth.formats.moments import read_moment

COV = np.array([[2.0, 0.5, 0], [0.5, 1, -0.25], [0, -0.25, 3]])


@pytest.mark.parametrize("rank", [0, 1, 3, 5])
def test_layer_0_gets_the_input_s_mean_and_covariance_at_any_rank_and_scale(rank):
    rng, network = np.random.default_rng(rank), uneven_network()
    units = np.array([1e-6, 1, 1e6, 0, 3])
    factor, mean = rng.standard_normal((rank, 5)) * units, rng.standard_normal(5)
    weights = network.weights[0] / np.where(units, units, 1)[:, None]
    network = Network.from_weights([weights, network.weights[1]], network.biases, None, "tanh")
    folded = network.with_input(mean, factor.T @ factor)
    expected = factor @ weights
    np.testing.assert_allclose(folded.weights[0].T @ folded.weights[0], expected.T @ expected, atol=1e-4)
    np.testing.assert_allclose(folded.biases[0], network.biases[0] + mean @ weights, rtol=1e-4)
    assert folded.activations == network.activations and (folded.biases[1] == network.biases[1]).all()


def test_a_number_a_vector_and_a_diagonal_matrix_give_one_network_which_is_not_the_seeded_one():
    seeded = Network.from_seed(7, 3, 2)
    (name,) = {seeded.with_input(1, cov).name for cov in (4, [4, 4, 4], 4 * np.eye(3))}
    assert name.startswith("3x2-7-in") and seeded.with_input(1).seed is None
    assert seeded.with_input(np.zeros(3), np.eye(3)) is seeded
    assert uneven_network("mine").with_input(1).name == "mine"
    assert uneven_network().with_input(1).name != uneven_network().name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": [1, 2]}, "mean has shape"),
        ({"mean": np.nan}, "finite"),
        ({"cov": np.eye(2)}, "covariance has shape"),
        ({"cov": -1}, "negative"),
        ({"cov": np.linalg.cholesky(COV)}, "not symmetric"),
        ({"cov": 2 - np.eye(3)}, "not positive semidefinite"),
    ],
)
def test_what_is_no_gaussian_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        Network.from_seed(7, 3, 2).with_input(**options)


NAMED = pandas.DataFrame(COV, list("abc"), list("abc"))
SAVERS = {
    "plain.npy": lambda path: np.save(path, COV),
    "lone.npz": lambda path: np.savez(path, COV),
    "both.npz": lambda path: np.savez(path, mean=COV[0], cov=COV),
    "both.json": lambda path: path.write_text(json.dumps({"mu": [0] * 3, "Sigma": COV.tolist()})),
    "numpy.txt": lambda path: np.savetxt(path, COV, header="a, b, c"),
    "named.csv": NAMED.to_csv,
    "header.csv": lambda path: NAMED.to_csv(path, index=False),
    "index.csv": lambda path: NAMED.to_csv(path, header=False),
    "numbered.tsv": lambda path: pandas.DataFrame(COV).to_csv(path, sep="\t"),
    "printed.txt": lambda path: path.write_text(NAMED.to_string()),
    "padded.csv": lambda path: path.write_text(NAMED.to_csv().replace("\n", ",\n") + ",,,,\n"),
    "counted.csv": lambda path: pandas.DataFrame(COV).to_csv(path, index=False),
    "excel.csv": lambda path: NAMED.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_covariance_is_read_however_it_was_saved(name, tmp_path):
    SAVERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_moment(str(tmp_path / name), "cov"), COV)


def test_a_vector_is_read_from_a_row_a_column_or_the_command_line(tmp_path):
    NAMED["b"].to_csv(tmp_path / "series.csv")
    np.savetxt(tmp_path / "column.txt", COV[1])
    np.savetxt(tmp_path / "row.csv", COV[1:2], delimiter=",")
    for given in ("0.5,1,-0.25", *map(str, tmp_path.iterdir())):
        np.testing.assert_array_equal(read_moment(given, "mean").ravel(), COV[1])


def test_one_table_gives_the_means_and_the_variances_by_its_headers(tmp_path):
    pandas.DataFrame({"mean": COV[0], "variance": COV.diagonal()}, list("abc")).to_csv(tmp_path / "x.csv")
    np.testing.assert_array_equal(read_moment(str(tmp_path / "x.csv"), "mean"), COV[0])
    np.testing.assert_array_equal(read_moment(str(tmp_path / "x.csv"), "cov"), COV.diagonal())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.csv", "feature,std\na,2\nb,3\n", "it holds std.*not deviations"),
        ("x.json", '{"mu": [0, 0], "sigma": [2, 3]}', "deviations or variances"),
        ("x.csv", "#DIV/0!,1\n1,2\n", "cell '#DIV/0!'"),
        ("x.csv", "n/a,1\n1,2\n", "cell 'n/a'"),
        ("x.csv", "\n", "no numbers"),
    ],
)
def test_what_may_not_be_variances_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_moment(str(tmp_path / name), "cov")


def test_a_file_of_something_else_is_refused(tmp_path):
    np.savez(tmp_path / "scaler.npz", std=np.ones(3))
    (tmp_path / "ragged.csv").write_text("1,2\n3\n")
    for name, message in (
        ("scaler.npz", "name one array cov"),
        ("ragged.csv", "table"),
        ("no.txt", "No such"),
    ):
        with pytest.raises(UserError, match=message):
            read_moment(str(tmp_path / name), "cov")
