"""Jobs' limits, folders that cannot be written, and users' files that are named like our packages."""

import errno
import os
import resource
import tempfile

import pytest
from numba.core import caching

from cluster.runtime.executor import Executor
from sampling import Network, machine
from sampling.devices import gpu_ordinal
from sampling.kernels.cpu.compiling import compiled
from tests.harness import command, fill

GB = 2**30
VERSION_2 = {"job/memory.max": GB // 4, "job/step/memory.max": "max", "job/cpu.max": "50000 100000"}
VERSION_1 = {
    "memory/job/memory.limit_in_bytes": GB // 4,
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
    "cpu,cpuacct/job/cpu.cfs_quota_us": 100000,
    "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
    "cpu,cpuacct/cpu.cfs_quota_us": -1,
    "cpu,cpuacct/cpu.cfs_period_us": 100000,
}
LAYOUTS = {
    "a batch job": ("0::/job/step", VERSION_2),
    "version 1": ("4:memory:/job/step\n2:cpu,cpuacct:/job/step", VERSION_1),
    "a container": ("0::/known/only/outside", {"memory.high": GB // 4, "cpu.max": "100000 100000"}),
}


@pytest.mark.parametrize(("membership", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_control_groups_limits_hold_at_any_level(tmp_path, monkeypatch, capsys, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    assert (machine.memory_limit(), machine.usable_cores()) == (GB // 4, 1)
    assert machine.free_memory() < GB // 4
    assert "0.2" in command(capsys, "bake", tmp_path / "store", "--seeds", 7, "--samples", 1).refusal


def test_ulimit_holds(tmp_path, capsys):
    before = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (300 * 2**20, before[1]))
    try:
        assert "memory" in command(capsys, "bake", tmp_path, "--seeds", 7, "--samples", 1).refusal
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, before)


@pytest.mark.parametrize("cards", [["0", "1", "2", "3"], ["10", "2", "7"], ["GPU-b", "GPU-a"]])
@pytest.mark.parametrize("rotated", [False, True], ids=["dask", "dask-cuda"])
def test_numbered_workers_take_a_card_each(monkeypatch, cards, rotated):
    taken = []
    for number in range(len(cards)):
        seen = cards[number:] + cards[:number] if rotated else cards
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(seen))
        taken.append(seen[gpu_ordinal(number)])
    assert sorted(taken) == sorted(cards)


def double(x):
    return 2 * x


@pytest.mark.parametrize("step", ["ensure_cache_path", "save", "load"])
def test_kernels_run_without_their_cache(monkeypatch, step):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    owner = caching._CacheLocator if step == "ensure_cache_path" else caching.IndexDataCacheFile
    monkeypatch.setattr(owner, step, fail)
    assert compiled(double)(4) == 8


def test_a_library_gets_a_temporary_cache_only_if_it_cannot_write_its_own(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SOME_CACHE", "")
    machine.ensure_cache("SOME_CACHE", str(tmp_path / "folder/cache"))
    assert not os.environ["SOME_CACHE"]
    machine.ensure_cache("SOME_CACHE", str(tmp_path / "file/cache"))
    tempfile.TemporaryFile(dir=os.environ["SOME_CACHE"]).close()


def test_a_cluster_and_a_report_need_neither_a_home_nor_dasks_scratch_folder(tmp_path, lab):
    fill(tmp_path / "store", Network.from_seed(1, 8, 2))
    fill(tmp_path / "store", Network.from_seed(2, 8, 2))
    (blocked := tmp_path / "file").touch()
    names = ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "DASK_TEMPORARY_DIRECTORY"]
    options = ["iid@1e5", "--workers", 2, "--report", tmp_path / "page.html"]
    environment = dict.fromkeys(names, str(blocked))
    outcome = lab.mlptruth("score", tmp_path / "store", *options, environment=environment).outcome()
    assert outcome.status == 0, outcome.err
    assert "Traceback" not in outcome.err
    assert (tmp_path / "page.html").exists()


def test_without_any_temporary_folder_the_error_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OSError, match="set TMPDIR"):
        list(Executor(workers=2).map(abs, [1, 2]))


@pytest.mark.parametrize(
    ("theirs", "program"),
    [
        ("sampling.py", "import cluster"),
        ("sampling.py", "import truth"),
        ("sampling/__init__.py", "import analytic"),
        ("truth.py", "import cluster"),
        ("analytic.py", "from cluster import score"),
    ],
)
def test_a_users_file_that_hides_a_package_is_named(tmp_path, lab, theirs, program):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("raise SystemExit('it was run')")
    (tmp_path / "script.py").write_text(program)
    last = lab.python(tmp_path / "script.py").outcome().err.splitlines()[-1]
    assert last.startswith(f"ImportError: {tmp_path / theirs.partition('/')[0]} hides")


def test_a_users_file_may_hide_a_package_that_is_not_needed(tmp_path, lab):
    (tmp_path / "cluster.py").touch()
    (tmp_path / "script.py").write_text("import analytic, sampling, truth")
    assert lab.python(tmp_path / "script.py").outcome().status == 0
