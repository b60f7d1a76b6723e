import ast
import subprocess
import sys

import flopscope
import flopscope.numpy as fnp
import numpy as np
import pytest

import cluster
from analytic import PRESETS
from sampling import Network
from sampling.portable import baselines
from sampling.sobol_table import sobol_directions
from tests.billing import billed
from tests.harness import command

GUARDED = """
import builtins, sys
import flopscope, flopscope.numpy as fnp, numpy
from cluster.estimators.child import _import_whestbench_lightly
from sampling import Network
_import_whestbench_lightly()
from whestbench import MLP, SetupContext
from whestbench.loader import load_estimator_from_path

def guarded(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    root = name.partition(".")[0]
    if str((globals or {}).get("__file__")).startswith(sys.argv[1]) and not level:
        if root not in {"flopscope", "whestbench", *sys.stdlib_module_names} and "_mlptruth" not in root:
            raise ImportError(name)
    return real(name, globals, locals, fromlist, level)

builtins.__import__ = guarded
weights, found = [fnp.asarray(w) for w in Network.from_seed(1, 16, 5).weights], {}
for name in sys.argv[2:]:
    for module in [module for module in sys.modules if module.startswith("_mlptruth")]:
        del sys.modules[module]
    estimator, _ = load_estimator_from_path(f"{sys.argv[1]}/{name}/estimator.py")
    estimator.setup(SetupContext(16, 5, 10**8, "1.0"))
    with flopscope.BudgetContext(10**8, quiet=True):
        found[name] = numpy.asarray(estimator.predict(MLP(16, 5, weights, 9), 10**8))
    sys.path.pop(0)
numpy.savez(f"{sys.argv[1]}/found.npz", **found)
"""


def test_every_method_runs_packaged_without_numpy_or_scipy(tmp_path):
    names = [*baselines.BASELINES, *PRESETS]
    for name in names:
        assert len(cluster.package(name, tmp_path / name)) <= 50
    for path in [*tmp_path.glob("sobol/**/*.py"), *tmp_path.glob("default/**/*.py")]:
        ast.parse(path.read_text(), feature_version=(3, 10))
    subprocess.run([sys.executable, "-c", GUARDED, tmp_path, *names], check=True)
    found, weights = (
        np.load(tmp_path / "found.npz"),
        list(map(fnp.asarray, Network.from_seed(1, 16, 5).weights)),
    )
    for name in names:
        if name in PRESETS:
            expected = billed(weights, name)[0]
        else:
            with flopscope.BudgetContext(10**8, quiet=True):
                expected = baselines.estimate(flopscope, weights, name, 9, 10**8, None, sobol_directions(16))
        np.testing.assert_allclose(found[name], np.asarray(expected), atol=1e-5)


def test_a_folder_and_an_archive_pass_whests_checks(tmp_path, capsys):
    from whestbench.validation import validate_package

    assert command(capsys, "package", "best-sampler", tmp_path / "best").status == 0
    whest = [sys.executable, "-c", "import sys, whestbench.cli; sys.exit(whestbench.cli.main())", "validate"]
    subprocess.run([*whest, "--estimator", tmp_path / "best" / "estimator.py"], check=True)
    for name in ("covariance.TGZ", "kerdock.tar.gz"):  # one archive leaves nothing behind for the next
        assert command(capsys, "package", name.partition(".")[0], tmp_path / name).status == 0
        assert (tmp_path / name).is_file()
    assert validate_package(tmp_path / "kerdock.tar.gz").ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["iid", "mine"], "already exists"),
        (["iid", "new.py"], "several files"),
        (["mine", "new"], "not a baseline or a preset"),
        (["default", "new", "--flops", "1e9"], "its own spend"),
    ],
)
def test_a_refused_package_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "estimator.py").write_text("mine")
    assert message in command(capsys, "package", *arguments).refusal
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]
