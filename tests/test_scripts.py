"""The benchmarks and the labels' script, which are too slow to run here."""

import ast
from importlib import import_module

import pytest

from cluster.admission import PACKAGES
from tests.harness import ROOT

SCRIPTS = sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("labels/*.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_what_a_script_imports_from_the_product_exists(script):
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in PACKAGES:
            for alias in node.names:
                assert hasattr(import_module(node.module), alias.name) or import_module(
                    f"{node.module}.{alias.name}"
                )
