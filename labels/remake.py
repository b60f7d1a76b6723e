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
from cluster.baking import GPU_THREADS
from cluster.connect import connect
from sampling import Network
from sampling.devices import gpu_count, resolve

ROOT = Path(__file__).parents[1]
OFFICIAL = [int(line) for line in (ROOT / "labels/official-seeds.txt").read_text().split()]
TRAIN, TUNE = 1_000_000, 2_000_000


@dataclass(frozen=True)
class LabelSet:
    path: str
    seeds: list[int] | range
    width: int
    depth: int
    mse: float


SETS = [
    LabelSet("labels/tune-256x16.npz", range(TUNE, TUNE + 48), 256, 16, 1e-8),
    LabelSet("labels/tune-256x32.npz", range(TUNE, TUNE + 8), 256, 32, 4e-9),
    LabelSet("labels/tune-512x16.npz", range(TUNE, TUNE + 16), 512, 16, 4e-9),
    LabelSet("labels/tune-1024x16.npz", range(TUNE, TUNE + 32), 1024, 16, 2e-9),
    LabelSet("truth/data/official-1024x16.npz", OFFICIAL, 1024, 16, 2e-10),
    *(
        LabelSet(
            f"labels/train-1024x16-{part}.npz",
            range(TRAIN + 64 * part, TRAIN + 64 * part + 64),
            1024,
            16,
            2e-9,
        )
        for part in range(5)
    ),
]


def write(path, labels, datasets):
    """Rounding to a tenth of the error bar adds under 0.1% to the noise, and lets the file compress."""
    step = 2.0 ** np.floor(np.log2(labels.mse**0.5 / 10))
    errors = np.array([dataset.means_se for dataset in datasets])
    if labels.seeds is not OFFICIAL:
        errors = np.sqrt(np.mean(errors**2, axis=2))  # one for each layer
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        path,
        mlp_seed=np.array(labels.seeds, np.int64),
        width=labels.width,
        depth=labels.depth,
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
    gpus = {"workers": gpu_count(), "threads": GPU_THREADS} if resolve("auto") == "cuda" else {}
    with connect(**gpus) as client:
        for labels in SETS:
            name = Path(labels.path).name
            path = arguments.out / name if arguments.out else ROOT / labels.path
            if path.exists() or not any(fnmatch(name, pattern) for pattern in arguments.patterns):
                continue
            start = time.perf_counter()
            networks = [Network.from_seed(seed, labels.width, labels.depth) for seed in labels.seeds]
            cluster.bake(
                arguments.store, networks, mse=labels.mse, stats="means", client=client, progress=True
            )
            references = truth.open(arguments.store, stats="means", precision="mixed", replicate=0)
            write(path, labels, [references[network.name] for network in networks])
            print(
                f"{path}: {path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
