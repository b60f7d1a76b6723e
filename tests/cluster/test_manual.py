"""The README and the docs say what the product does: their examples are run from their text."""

import ast
import re
import runpy
import sys
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
import safetensors.numpy
import torch
import typer

import truth
from cluster.admission import PACKAGES
from cluster.cli import build_app
from cluster.runtime import executor
from sampling import Network
from tests.harness import ROOT, command, fill
from tests.manual import DEPTH, PAGES, WIDTH, examples_of
from truth.store import locations

SERVED = "http://127.0.0.1:8765"
ELSEWHERE = re.compile(r"://(HOST|head|bucket)|--scheduler|dask_|labels/")
"""What needs other machines, or labels at full size. Only its syntax and options are checked."""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def brought(tmp_path_factory):
    """The files that a reader is taken to have."""
    folder = tmp_path_factory.mktemp("brought")
    for seed in (20, 21):
        fill(folder / "source", Network.from_seed(seed, WIDTH, DEPTH), stats="means")
    truth.export(truth.open(folder / "source"), folder / "labels.npz", "npz")
    truth.export(truth.open(folder / "source"), folder / "whest-dataset", "whest", split="mini")
    (folder / "seeds.csv").write_text("name,seed\na,7\nb,8\n")
    layers = {f"{i}.weight": it for i, it in enumerate(Network.from_seed(22, WIDTH, DEPTH).weights)}
    safetensors.numpy.save_file(layers, folder / "model.safetensors")
    module = torch.nn.Sequential(torch.nn.Linear(4, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, 3))
    with warnings.catch_warnings(action="ignore"):  # that this exporter, which is the quick one, is old
        torch.onnx.export(module, (torch.zeros(1, 4),), folder / "model.onnx", dynamo=False)
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture
def desk(tmp_path, brought, workers, monkeypatch):
    """A working folder, with one cluster for all commands and a small set in place of the official one."""
    for path in brought.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(executor, "local_cluster", lambda *_: nullcontext(workers))
    monkeypatch.setattr(executor, "START_SECONDS", np.inf)
    monkeypatch.setattr(locations, "OFFICIAL_FILE", brought / "labels.npz")


@each_page
@pytest.mark.filterwarnings("ignore::analytic.DampedWarning")
def test_a_pages_examples_run_in_their_order(page, desk, lab, capsys, monkeypatch, tmp_path):
    names, url = {}, SERVED
    for example in examples_of(page):
        if ELSEWHERE.search(example.text):
            continue
        if example.python:
            exec(example.shrunk().text.replace(SERVED, url), names)
        elif example.text.startswith("mlptruth serve"):
            url = lab.server(tmp_path / example.words[2]).url
        elif example.text.startswith("mlptruth "):
            outcome = command(capsys, *(word.replace(SERVED, url) for word in example.shrunk().words[1:]))
            assert outcome.status == 0, (example.text, outcome.err)
            assert "failed on" not in outcome.out, outcome.out
            tables = [line for line in outcome.out.splitlines() if re.search(r"\S  +\S", line)]
            assert max(map(len, tables), default=0) <= 100, outcome.out
        elif example.text.startswith("python examples/"):
            monkeypatch.setattr(sys, "argv", example.words[1:])
            runpy.run_path(example.words[1])


@each_page
def test_a_pages_commands_options_scripts_and_links_exist(page):
    text = page.read_text()
    commands = typer.main.get_command(build_app(["--help"])).commands
    options = {name: {it for option in own.params for it in option.opts} for name, own in commands.items()}
    assert not re.search(r"\n\n {4}\S", re.sub(r"```.*?```", "", text, flags=re.S)), (
        "fence it, so that it runs"
    )
    for example in examples_of(page):
        if example.python:
            ast.parse(example.text)
    quoted = "".join(f"`{it.text}\n" for it in examples_of(page) if not it.python) + text
    for name, rest in re.findall(r"`mlptruth ([a-z]+)([^`#\n]*)", quoted):
        assert set(re.findall(r" (--[\w-]+)", rest)) <= options[name], (name, rest)
    for script in re.findall(r"\b(?:benchmarks|examples|labels)/\w+\.py", text):
        assert (ROOT / script).is_file()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], anchor


def test_the_readme_has_its_three_jobs_and_a_link_to_every_page():
    examples = list(examples_of(PAGES[0]))
    used = {example.words[1] for example in examples if example.text.startswith("mlptruth ")}
    assert used >= {"bake", "serve", "score", "inject", "train"}
    assert any(example.python and SERVED in example.text for example in examples)
    assert all(f"({page.relative_to(ROOT)})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_paths_in_the_architecture_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/reference/architecture.md").read_text())
    held = [f"/{path.relative_to(ROOT)}" for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    assert len(paths) > 30
    assert [path for path in paths if not any(f"/{path}" in file for file in held)] == []
