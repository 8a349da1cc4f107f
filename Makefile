# Every target makes its own environment in .venv. Needs Python 3.15 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint proto freeze install

demo: .venv/installed
	$(BIN)/efdpc demo

test: .venv/installed-dev
	$(BIN)/pytest -n 4 --dist loadfile -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 4 --dist loadfile -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: .venv/installed-dev
	$(BIN)/python proto/generate.py

freeze: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m released.freeze

install: .venv/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "efdpc needs Python 3.15 or later. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[private]'
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ .venv/installed
