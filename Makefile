# `make serve`, `make demo` and `make test` each set up what they need in .venv.

PYTHON ?= python3
TORCH ?= torch==2.13.0

VENV := .venv
BIN := $(VENV)/bin
NPM := PATH="$$PATH:$(CURDIR)/.tools/bin" npm
PACKAGES := spec models codec server client cli bench player

.PHONY: serve demo test lint kernels services FORCE

serve: $(VENV)/with-server
	$(BIN)/neaf serve $(ARGS)

demo: $(VENV)/with-server
	$(BIN)/neaf demo

# One torch thread for each test process: more would spin while they wait for a core.
test: $(VENV)/with-dev
	$(MAKE) --no-print-directory -j3 lint kernels services
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10 $(ARGS)

lint: $(VENV)/with-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(NPM) run --silent lint

# Compiled once here, and not by each test process at the same time.
kernels: $(VENV)/with-dev
	$(BIN)/python -c 'from neaf.codec import warm_up; warm_up()'

services:
	.ci/install-services

node_modules/.package-lock.json: package-lock.json | services
	$(NPM) ci --silent

$(VENV)/with-torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	touch $@

# A strict editable install links each file, so it is repeated when the list of files changes.
$(VENV)/with-server $(VENV)/with-dev: $(VENV)/with-%: pyproject.toml $(VENV)/file-list
	$(BIN)/pip install --quiet --editable '.[$*]' --config-settings editable_mode=strict
	$(BIN)/python -m compileall -q build/__editable__.*
	touch $@

$(VENV)/file-list: FORCE | $(VENV)/with-torch
	@find $(PACKAGES) -name __pycache__ -prune -o ! -type d -print | sort > $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@
