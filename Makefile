PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test lint docs lock

demo: .venv/.product
	$(BIN)/mlptruth bake demo.zarr --seeds 7 --width 256 --depth 8 --samples 3e6
	$(BIN)/python -c "import truth; d = truth.open('demo.zarr')['256x8-7']; \
	print(d[['means', 'means_se', 'p_active', 'p_active_se']].isel(layer=-1, neuron=slice(5)).to_pandas())"

test: .venv/.tests
	$(BIN)/python -m pytest

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs site
	@echo "The manual is at site/index.html"

# Needs uv. torch and triton are held at the pair that the tests are known to pass with.
lock:
	printf 'torch==2.13.0\n' | uv pip compile pyproject.toml --extra test --extra docs --constraint - --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.tests: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable ".[test]"
	touch $@

.venv/.docs: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable ".[docs]"
	touch $@
