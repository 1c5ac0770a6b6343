# Each target sets up what it needs in .venv. To choose the interpreter: make demo PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lab lint bench translations setup

demo: .venv/.installed
	$(BIN)/workbench demo --out reports

test: .venv/.installed-test
	$(BIN)/python -m pytest -n 2

lab: .venv/.installed
	$(BIN)/jupyter lab --allow-root notebooks

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --config 'extend-exclude = ["*.md"]' .
	$(BIN)/mypy

# To choose sections: make bench ARGS="diagnosis matmul"
bench: .venv/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# Adds new messages to workbench/locale, and counts those that still need a translation.
translations: .venv/.installed
	$(BIN)/python tests/catalogues.py

setup: .venv/.installed-test

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q workbench
	@touch $@

.venv/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[test]'
	$(BIN)/python -m compileall -q workbench
	@touch .venv/.installed $@
