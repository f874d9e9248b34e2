PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/.product .venv/.kernels
	$(BIN)/cutwise demo

test: .venv/.tools .venv/.kernels
	$(BIN)/python -m pytest

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.peers .venv/.kernels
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

# numba notices a change to a cached function's own file, but not to the functions that it calls.
.venv/.kernels: $(shell grep -rl --include='*.py' -e @compiled -e numba src) | $(BIN)/python
	find src -name '*.nb[ci]' -delete
	touch $@
