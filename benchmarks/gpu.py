"""Everything that needs a card, unattended. Run the same command again until its status is 0.

    python benchmarks/gpu.py FOLDER [--steps 1,2,3] [--minutes 10] [--rehearse]

1  the GPU tests, and checks for bias and of `train`
2  train `corrected` on fresh networks, and score it
3  time the bake: against whestbench's sampler, and with pair slices, GELU and each design

FOLDER/results.json holds each job's output. A job that has passed is not run again. The status is 3 if time
ran out, and 1 if a job failed, which ends the run after that step.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bake_bias import distances, references

import cluster
from analytic import Recipe
from analytic.portable.presets import UNFITTED
from sampling import Network, Spec
from sampling.designs import DESIGNS
from sampling.devices import open_device
from sampling.sampler import Sampler
from truth.store.storage import LocalStorage

ROOT = Path(__file__).parents[1]
SEEDS = [int(seed) for seed in (ROOT / "labels/official-seeds.txt").read_text().split()]
H100_INT8_TOPS = 1979
BIAS_LIMIT = 2.0
"""For a variable's squared distance over all layers, over what its error bars predict."""
FAILED, UNFINISHED = 1, 3
ENDING_SECONDS, REPORT_SECONDS = 15, 90
"""What is kept back from a run for its own start and end, and from a fit for its held-out networks."""


@dataclass(frozen=True)
class Size:
    device: str
    width: int
    depth: int
    share: float
    """Of each job's samples."""
    steps: int
    batch: int

    @property
    def shape(self):
        return f"{self.width}x{self.depth}"

    def network(self, seed, activation="relu"):
        return Network.from_seed(seed, self.width, self.depth, activation)


FULL, REHEARSAL = Size("cuda", 1024, 16, 1, 256, 8), Size("cpu", 32, 3, 1e-4, 2, 2)


def python(*words):
    subprocess.run([sys.executable, *map(str, words)], check=True, cwd=ROOT)


def baked(run, networks, samples, device=None, **options):
    store, start = tempfile.mkdtemp(dir=run.scratch), time.perf_counter()
    cluster.bake(
        store, networks, samples=int(samples * run.size.share), device=device or run.size.device, **options
    )
    print(f"baked {networks[0].name} with {options} in {time.perf_counter() - start:.0f} s")
    return store


def agree(run, *paths):
    one, other = (references(path, run.scratch) for path in paths)
    found = {name: distances(one[name], other[name]) for name in one if name in other}
    print(found)
    pooled = [np.max(it) for own in found.values() for name, it in own.items() if "final" not in name]
    return bool(pooled) and np.max(pooled) < BIAS_LIMIT


def tests(run):
    """Compiling for other cards needs none."""
    chosen = "without_a_gpu" if run.rehearse else "(test_gpu or cards_gradients) and not compile"
    files = ["tests/sampling/test_gpu.py", "tests/analytic/test_fresh.py"]
    python("-m", "pytest", "-q", "--tb=short", *files, "-k", chosen)


def bias(run):
    """No included label set has replicate 3."""
    network = [run.size.network(SEEDS[0])]
    tuned, others = baked(run, network, 1e9, replicate=3), [baked(run, network, 1e8, precision="float32")]
    if not run.rehearse:
        others += filter(None, [ROOT / "labels/cumulants-1024x16-r2.npz", run.reference_1024])
    agreed = [agree(run, tuned, other) for other in others]
    if run.official_256:
        networks = [Network.from_seed(seed, 256, 32) for seed in np.load(run.official_256)["mlp_seed"][:3]]
        agreed.append(agree(run, baked(run, networks, 4e8, stats="means"), run.official_256))
    return 0 if all(agreed) else FAILED


def bias_of_variants(run):
    """Pair slices under ReLU and GELU, against the CPU's kernels."""
    networks = [Network.from_seed(100, min(run.size.width, 256), 3, name) for name in ("relu", "gelu")]
    one = baked(run, networks, 2e7, stats="pairs")
    other = baked(run, networks, 2e7, "cpu", stats="pairs", replicate=1)
    return 0 if agree(run, one, other) else FAILED


def corrector(run):
    """`train` must learn on the card what it learns on the CPU."""
    networks = [
        Network.from_seed(seed, min(run.size.width, 128), min(run.size.depth, 8)) for seed in range(16)
    ]
    store, errors = baked(run, networks, 1e7, stats="means"), []
    for device in (run.size.device, "cpu"):
        out = tempfile.mkdtemp(dir=run.scratch)
        trained = cluster.train(store, out, Recipe(epochs=10), ensemble=1, preset="covariance", device=device)
        errors.append(trained.held_out.ratio.interval.value)
    print(f"held-out error over the preset's, here and on the CPU: {errors}")
    return 0 if np.isclose(*errors, rtol=0.05) else FAILED


def pace(run):
    """The time and memory of one network's label and gradient. Its last line is the workers that fit."""
    import torch

    from analytic.training.constants.fresh import label
    from analytic.training.constants.model import gradients, initial

    size, parameters = run.size, {name: value.numpy() for name, value in initial(True, 0).items()}
    for seed in range(3):
        network, start = size.network(seed), time.perf_counter()
        weights, drawn = network.weights, time.perf_counter()
        (means, floor), labelled = label(network, 2 * size.width**2, size.device), time.perf_counter()
        gradients(UNFITTED["default"], parameters, weights, means, size.device)
        seconds = np.diff([start, drawn, labelled, time.perf_counter()]).round(3)
        print(f"seconds for the weights, a label of MSE {floor:.1e} and the gradient: {seconds}")
    free, total = (1, 1) if run.rehearse else torch.cuda.mem_get_info()
    room = int(0.85 * total / (total - free)) if total > free else 1
    print(f"workers: {max(n for n in range(1, max(room, 1) + 1) if size.batch % n == 0)}")


def train(run):
    size, out = run.size, run.folder / "corrected.json"
    if out.exists():  # the last run ended during its report
        return 0
    workers = run.workers or int(results_of(run)["pace"]["output"].rpartition("workers: ")[2].split()[0])
    result = cluster.fit(
        [],
        out,
        steps=size.steps,
        head=True,
        start_from=run.start_from,
        device=size.device,
        progress=True,
        fresh=size.shape,
        batch=size.batch,
        workers=workers,
        minutes=1e-9 if run.rehearse else max(run.minutes - REPORT_SECONDS / 60, 0.1),
    )
    print(f"{result.file.name}, with {result.steps_left} steps left, over default: {result.ratio}")
    return UNFINISHED if result.steps_left else 0


def score(run):
    """Choose between fits on the tuning networks, and report the official ones."""
    stores = [ROOT / "labels/tune-1024x16.npz", "official"]
    if run.rehearse:
        stores = [baked(run, [run.size.network(seed) for seed in range(2)], 1e8, stats="means")]
    for store in stores:
        python("-m", "cluster", "score", store, run.folder / "corrected.json", "corrected")


def speed(run):
    size = run.size
    networks = ["--shape", size.shape, "--seeds", ",".join(map(str, SEEDS[:4]))]
    options = ["--samples", int(1.3e8 * size.share), "--device", size.device]
    options += ["--peer-seconds", 0.1, "--stats", "means"] if run.rehearse else ["--peer-seconds", 2.5]
    python(ROOT / "benchmarks/bake_speed.py", *networks, *options)


def peak(run):
    import torch

    from sampling.kernels.multilevel import weighted_runs

    if run.rehearse:
        print("not rehearsed: it reads a card's profile")
        return
    for stats in ("means", "cumulants"):
        sampler = Sampler(Network.from_seed(100), Spec(stats=stats), open_device("cuda"))
        size, design = sampler.layout.round_blocks, sampler.layout.design
        sampler.sums(range(2 * size))
        with torch.profiler.profile() as profile:
            sampler.sums(range(2 * size, 3 * size))
        kernels = [e for e in profile.key_averages() if e.device_type == torch.autograd.DeviceType.CUDA]
        total = sum(event.device_time_total for event in kernels) / 1e6
        fused = sum(event.device_time_total for event in kernels if "fused_layer" in event.key) / 1e6
        operations = 0  # a float16 operation counts twice: its peak is half of int8's
        for level, rows, _ in weighted_runs(sampler.levels):
            kernel = level.kernel
            points = 2 * design.batches * len(range(design.rows)[rows])
            operations += kernel.fused * sum(2 * points * weights.nbytes for weights in kernel.weights)
        share = operations / fused / 1e12 / H100_INT8_TOPS
        print(
            stats,
            [(level.precision, level.rows) for level in sampler.levels],
            f"{total * 1e3:.1f} ms a round",
        )
        print(f"{fused / total:.0%} of that is in fused products, at {share:.0%} of an H100's peak")


def variants(run):
    """Warm and on one thread, so a bake's three threads can hide some of the host's share of this."""
    size = run.size
    cases = {design: ("relu", Spec(design, stats="means")) for design in DESIGNS}
    cases |= {
        "cumulants": ("relu", Spec()),
        "pair slices of the last layer": ("relu", Spec(stats="pairs").for_depth(size.depth)),
        "gelu, means": ("gelu", Spec(stats="means")),
        "gelu, cumulants": ("gelu", Spec()),
    }
    for name, (activation, spec) in cases.items():
        sampler = Sampler(size.network(100, activation), spec, open_device(size.device))
        layout, span = sampler.layout, sampler.layout.span(size.device)
        count = layout.whole_rounds(max(span, layout.round_blocks))
        sampler.sums(range(span))
        start, first = time.perf_counter(), count * span * layout.min_blocks
        sampler.sums(range(first, first + count))
        rate = layout.samples(count) / (time.perf_counter() - start)
        print(f"{name}: {rate:.3g} points a second, {[(it.precision, it.rows) for it in sampler.levels]}")


STEPS = {
    "1": {tests: 120, bias: 240, bias_of_variants: 90, corrector: 60},
    "2": {pace: 60, train: 2 * REPORT_SECONDS, score: 240},
    "3": {peak: 45, speed: 200, variants: 240},
}
"""Each job with the seconds that must be left for it to start, unless it is a run's first."""
JOBS = {job.__name__: job for jobs in STEPS.values() for job in jobs}


def results_of(run):
    return json.loads(LocalStorage(run.folder).get("results.json") or "{}")


def attempt(run, name, seconds):
    """In a process of its own, which frees the card's memory and can be stopped in time."""
    options = ["--job", name, "--minutes", str(seconds / 60), "--scratch"]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
        # `timeout` ends the job's children too.
        limit = ["timeout", "--kill-after=5", f"{seconds:.0f}"]
        command, start = [*limit, sys.executable, "-u", *sys.argv, *options, scratch], time.monotonic()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            status = process.wait()
        finally:
            process.terminate()  # Ctrl-C does not reach its process group
        log.seek(0)
        output, took = log.read()[-20_000:], round(time.monotonic() - start)
    outcome = {0: "passed", UNFINISHED: "unfinished", 124: "out of time"}.get(status, "failed")
    print(f"== {name}: {outcome}, {took} s\n{output}", flush=True)
    results = results_of(run) | {name: {"outcome": outcome, "seconds": took, "output": output}}
    LocalStorage(run.folder).put({"results.json": json.dumps(results, indent=1).encode()})
    return outcome


def run_steps(run):
    deadline, first = time.monotonic() + 60 * run.minutes - ENDING_SECONDS, True
    for step in run.steps:
        failed = False
        for job, needed in STEPS[step].items():
            if results_of(run).get(job.__name__, {}).get("outcome") == "passed":
                continue
            left = deadline - time.monotonic()
            if not first and left < (ENDING_SECONDS if run.rehearse else needed):
                return FAILED if failed else UNFINISHED
            outcome = attempt(run, job.__name__, left)
            # A job that a whole run is too short for would never end.
            failed |= outcome == "failed" or (outcome == "out of time" and first)
            if outcome != "passed" and (step == "2" or not failed):
                return FAILED if failed else UNFINISHED
            first = False
        if failed:
            return FAILED
    return 0


def absolute(text):
    return Path(text).resolve()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("--steps", type=lambda text: text.split(","), default=list(STEPS))
    parser.add_argument("--minutes", type=float, default=10, help="the most that this run takes")
    parser.add_argument("--rehearse", action="store_true", help="at tiny sizes on the CPU")
    parser.add_argument("--start-from", default="corrected", help="the fit that step 2 goes on from")
    parser.add_argument("--workers", type=int, help="of step 2; by default as many as the card has room for")
    parser.add_argument("--reference-1024", type=absolute, help="outside means of the first official network")
    parser.add_argument("--official-256", type=absolute, help="official Phase 1 means")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    run = parser.parse_args()
    run.size = REHEARSAL if run.rehearse else FULL
    if run.rehearse:  # so that it cannot pass for the real thing
        run.folder /= "rehearsal"
    if run.job:
        return JOBS[run.job](run)
    if set(run.steps) - set(STEPS) or not run.minutes >= 1:
        parser.error("give --steps from 1,2,3, and one or more --minutes")
    return run_steps(run)


if __name__ == "__main__":
    sys.exit(main())
