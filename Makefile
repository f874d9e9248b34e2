PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint floors benchmark

demo: .venv/.product
	$(BIN)/cutwise demo

test: .venv/.tools
	$(BIN)/python -m pytest

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests, with each dependency at the lowest version that pyproject.toml allows.
floors: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/floors
	$(BIN)/uv pip install --quiet --python .venv/floors --resolution lowest-direct ".[test]"
	.venv/floors/bin/python -m pytest -W ignore::DeprecationWarning -W ignore::FutureWarning

benchmark: .venv/.peers
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

.venv/.peers: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[benchmark]"
	touch $@
