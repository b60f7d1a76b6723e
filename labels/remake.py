"""Bake the label sets into a store and write their files. A set whose file exists is skipped.

    python labels/remake.py STORE [PATTERN ...] [--out FOLDER]

The split is fixed by seed: WhestBench's own seeds are the test set, tuning seeds count up from
2,000,000 and training seeds from 1,000,000.
"""

import argparse
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

import cluster
import truth
from cluster.runtime.clusters import local_cluster
from cluster.runtime.executor import GPU_THREADS
from sampling import Network
from sampling.devices import gpu_count, resolve
from sampling.machine import usable_cores

ROOT = Path(__file__).parents[1]
OFFICIAL = [int(line) for line in (ROOT / "labels/official-seeds.txt").read_text().split()]
TRAIN, ROUGH, TUNE = 1_000_000, 1_100_000, 2_000_000


@dataclass(frozen=True)
class LabelSet:
    path: str
    seeds: list[int] | range
    goal: dict[str, float]
    stats: str = "means"
    replicate: int = 0


SETS = [
    LabelSet("truth/data/official-1024x16.npz", OFFICIAL, {"mse": 2e-10}),
    LabelSet("labels/tune-1024x16.npz", range(TUNE, TUNE + 32), {"mse": 2e-9}),
    LabelSet("labels/train-1024x16-0.npz", range(TRAIN, TRAIN + 64), {"mse": 2e-9}),
    LabelSet("labels/train-1024x16-1.npz", range(TRAIN + 64, TRAIN + 112), {"mse": 2e-9}),
    LabelSet("labels/train-1024x16-rough.npz", range(ROUGH, ROUGH + 18), {"samples": 1_050_624}),
    LabelSet("labels/cumulants-1024x16-r0.npz", OFFICIAL[:4], {"samples": 1.3e8}, "cumulants", 0),
    LabelSet("labels/cumulants-1024x16-r1.npz", OFFICIAL[:2], {"samples": 1.3e8}, "cumulants", 1),
    LabelSet("labels/cumulants-1024x16-r2.npz", OFFICIAL[:1], {"samples": 1e9}, "cumulants", 2),
]


def write_means(path, labels, datasets):
    """Rounding to a tenth of the error bar adds under 0.1% to the noise, and lets the file compress."""
    step = 2.0 ** np.floor(np.log2(labels.goal.get("mse", 2e-9) ** 0.5 / 10))
    errors = np.array([dataset.means_se for dataset in datasets])
    if labels.seeds is not OFFICIAL:
        errors = np.sqrt(np.mean(errors**2, axis=2))  # one for each layer
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        path,
        mlp_seed=np.array(labels.seeds, np.int64),
        width=datasets[0].width,
        depth=datasets[0].depth,
        means=(np.round(np.array([dataset.means for dataset in datasets]) / step) * step).astype(np.float32),
        means_se=np.hypot(errors, step / 12**0.5).astype(np.float16 if errors.ndim == 3 else np.float32),
        **{
            name: [dataset.attrs[name] for dataset in datasets]
            for name in ("n_samples", "avg_variance", "weights_sha256", "calibrated")
        },
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'train-*'")
    parser.add_argument("--out", type=Path, help="a folder to write to, in place of the checkout")
    arguments = parser.parse_args()
    size = (gpu_count(), GPU_THREADS) if resolve("auto") == "cuda" else (usable_cores(), 1)
    with local_cluster(*size) as client:
        for labels in SETS:
            name = Path(labels.path).name
            path = arguments.out / name if arguments.out else ROOT / labels.path
            if path.exists() or not any(fnmatch(name, pattern) for pattern in arguments.patterns):
                continue
            start = time.perf_counter()
            networks = [Network.from_seed(seed) for seed in labels.seeds]
            spec = {"stats": labels.stats, "replicate": labels.replicate, "precision": "mixed"}
            cluster.bake(arguments.store, networks, **labels.goal, **spec, client=client, progress=True)
            references, names = truth.open(arguments.store, **spec), [network.name for network in networks]
            if labels.stats == "means":
                write_means(path, labels, [references[name] for name in names])
            else:
                truth.export(references, path, "npz", only=names, variables=["all"])
            print(
                f"{path}: {path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
