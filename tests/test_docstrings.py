"""Every public name explains its parameters, and every example in a docstring prints what it shows."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

from cluster.admission import PACKAGES
from tests.harness import ROOT

PUBLIC = {
    f"{package.__name__}.{name}": public
    for package in map(import_module, PACKAGES)
    for name in package.__all__
    if callable(public := getattr(package, name))
}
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


def parameters_of(public):
    """``**where: Unpack[Where]`` stands for the keys of `Where`."""
    for name, parameter in inspect.signature(public).parameters.items():
        keywords = re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
        yield from inspect.unwrap(public).__globals__[keywords[1]].__annotations__ if keywords else [name]


def unexplained(public):
    """A field may be explained where it is declared. An exception that adds nothing has no parameters."""
    prose, example, _ = (public.__doc__ or "").partition(">>> ")
    named = re.findall(r"`(\w+)`", prose)
    named += re.findall(r'^    (\w+): .*\n    """', inspect.getsource(public), re.M)
    plain_error = inspect.isclass(public) and issubclass(public, Exception) and "__init__" not in vars(public)
    parameters = [] if plain_error else parameters_of(public)
    return [name for name in parameters if name not in named] + ["an example"] * (not example)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_or_class_names_its_parameters_and_has_an_example(name):
    assert unexplained(PUBLIC[name]) == []
