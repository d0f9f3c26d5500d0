PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
TASK ?= How many days are left until the end of this month, and what is 17.5% of 2,340?
export TASK

.PHONY: demo test lint test-model bench

demo: .venv/.local
	@$(BIN)/plainloop run "$$TASK" </dev/null

# Compiled first, because the tests start hundreds of processes.
test: .venv/.dev
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Real tasks on the 3B model. It takes several minutes, and downloads the model the first time.
test-model: .venv/.dev
	$(BIN)/pytest -m large_model -s

bench: .venv/.dev
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "plainloop needs Python 3.11 or newer: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv || { rm -rf .venv; $(MAKE) --no-print-directory venv-module && $(PYTHON) -m venv .venv; }

# Debian and Ubuntu package this part of Python separately.
.PHONY: venv-module
venv-module:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then apt-get update -qq && apt-get install -y -qq python3-venv; \
	else echo "Install Python's venv module first: sudo apt-get install python3-venv" >&2; exit 1; fi

.venv/.local: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[local]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@command -v git >/dev/null || [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || { apt-get update -qq && apt-get install -y -qq git; }
	$(INSTALL) --editable '.[local,embeddings,dev]'
	@touch $@ .venv/.local
