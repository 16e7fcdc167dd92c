PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint

demo: .venv/.base
	$(BIN)/asdpool demo

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow"

test-all: lint
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# Byte-compiling torch and Transformers ahead of use would double the install time.
.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[test]"
	touch $@
