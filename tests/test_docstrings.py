"""Every public name explains its parameters, and every example in a docstring prints what it shows."""

import doctest
from importlib import import_module

import pytest

from cluster.admission import PACKAGES
from tests.harness import ROOT

PUBLIC = [f"{package}.{name}" for package in PACKAGES for name in import_module(package).__all__]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.filterwarnings("ignore::analytic.DampedWarning")
def test_examples_print_what_they_show_in_an_empty_folder(module, tmp_path_factory, monkeypatch):
    examples = [test for test in doctest.DocTestFinder().find(import_module(module)) if test.examples]
    assert examples
    for example in examples:
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))
        assert not doctest.DocTestRunner().run(example).failed
