"""Time and peak memory of whole `mlptruth bake` commands, and where a worker's time goes.

python benchmarks/bake_resources.py small|memory|profile
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

CASES = {
    "small": [
        *(
            f"--seeds 200 --width {w} --depth {d} --samples 1e5"
            for w, d in [(64, 4), (300, 7), (256, 32), (1024, 16), (2048, 4)]
        ),
        "--seeds 200 --width 64 --depth 4 --samples 1e7",
        "--seeds 200 --width 300 --depth 7 --samples 4e6",
        "--seeds 200 --samples 1e5 --stats pairs",
        "--seeds 200 --width 256 --samples 1e6 --layers 8-15",
    ],
    "memory": [
        "--seeds 200 --samples 1e6",
        "--seeds 6319981554997072999 --samples 1e7",
        "--networks 10 --samples 1",
        "--networks 100 --samples 1",
    ],
}


def run(options):
    with tempfile.TemporaryDirectory() as store:
        start, peaks = time.perf_counter(), {}
        command = [sys.executable, "-m", "cluster", "bake", store, "--device", "cpu", *options.split()]
        client = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
        while client.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in (client, *client.children()):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss >> 20)
            time.sleep(0.05)
        own, seconds = peaks.pop(client.pid), time.perf_counter() - start
        samples = client.stdout.read().split("Baked ")[1].split()[0]
        worker = max(peaks.values(), default="none")
        print(
            f"{options}: {samples} samples, {seconds:.1f} s, MB: client {own}, worker {worker}",
            flush=True,
        )


def profile():
    """One core's time on ordinary blocks, with a clock around each level's kernel."""
    from sampling import Network, Spec
    from sampling.devices import open_device
    from sampling.sampler import Sampler

    spent = {}

    def clocked(function, name):
        def timed(*arguments):
            start = time.thread_time()
            function(*arguments)
            spent[name] = spent.get(name, 0) + time.thread_time() - start

        return timed

    for width, depth in ((1024, 16), (256, 32)):
        for stats in ("means", "cumulants"):
            sampler = Sampler(Network.from_seed(100, width, depth), Spec(stats=stats), open_device("cpu"))
            for level in sampler.levels:
                level.kernel.add = clocked(level.kernel.add, level.precision)
            sampler.sums(range(4, 5))
            spent.clear()
            start = time.thread_time()
            batches = sum(sums.batches for sums in sampler.sums(range(5, 7)))
            seconds = time.thread_time() - start
            shares = ", ".join(f"{name} {value / seconds:.0%}" for name, value in spent.items())
            each = seconds / batches / sampler.layout.design.points
            print(f"{width}x{depth} {stats}: {each * 1e6:.1f} us a point; {shares}")


if __name__ == "__main__":
    if sys.argv[1] == "profile":
        profile()
    for case in CASES.get(sys.argv[1], ()):
        run(case)
