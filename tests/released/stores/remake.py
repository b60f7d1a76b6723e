"""How the stores beside this file were made: run it with the Python of commit 6480880.

`expected.npz` holds what that commit read from them.
"""

import json
from pathlib import Path

import numpy as np

import cluster
import truth
from sampling import Network

HERE = Path(__file__).parent


def networks():
    rng = np.random.default_rng(0)
    own = Network.from_weights(
        [rng.standard_normal(shape) / 2 for shape in ((5, 6), (6, 4))],
        [rng.normal(0, 0.3, n) for n in (6, 4)],
        "own",
    )
    wide = Network.from_weights([rng.standard_normal((70, 4)) / 6, rng.standard_normal((4, 3))], name="wide")
    steady = Network.from_weights(
        [rng.standard_normal((3, 3)), rng.standard_normal((3, 2)) * 1e-6], [np.zeros(3), np.ones(2)], "steady"
    )
    silent = Network.from_weights([np.eye(2), np.eye(2)[:, :1]], [np.zeros(2), [-4.9]], "silent")
    return own, wide, steady, silent


if __name__ == "__main__":
    store, (own, wide, steady, silent) = HERE / "format-1", networks()
    cluster.bake(store, [Network.from_seed(7, 8, 3)], samples=1e5, stats="means")
    cluster.bake(store, [own], samples=1e5, layers=[1])
    cluster.bake(store, [wide], samples=33 * 66_048, stats="means")
    cluster.bake(store, [steady], samples=1e5)
    cluster.bake(store, [silent], mse=1e-11, stats="means")
    truth.export(truth.open(store), HERE / "one.npz", "npz", only="8x3-7")
    cluster.import_truth(HERE / "one.npz", store)
    (HERE / "one.npz").unlink()

    expected = {}
    opened = truth.open(store)
    for name in opened:
        for key in opened.store.keys(name):
            dataset = opened.pick(key=key)[name]
            expected |= {f"{name}/{key}/{variable}": dataset[variable].values for variable in dataset}
            expected[f"{name}/{key}/attrs"] = json.dumps(dataset.attrs)
    np.savez_compressed(HERE / "expected.npz", **expected)
