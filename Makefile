PYTHON ?= python3
BIN := .venv/bin
# Each worker starts on its own stretch of the tests, so that few fixtures are set up twice.
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# Many containers set this, and each process that a test starts would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-slow test-all lint

demo: .venv/.base
	$(BIN)/asdpool demo

docs: .venv/.docs
	$(BIN)/mkdocs build

test: lint
	$(PYTEST) -m "not slow and not download"

test-slow: .venv/.test
	$(PYTEST) -m "slow and not download"

test-all: lint
	$(PYTEST)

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

.venv/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

# Byte-compiling torch and Transformers ahead of use would double the install time.
.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[test]"
	touch $@
