# Each target does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-all newest test-engines test-newest test-oldest lint package docs bench gpu
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-base
	$(BIN)/gofjax demo

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n auto -m "not slow and not exhaustive"

test-slow: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n auto -m slow

test-all: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n auto

# The newest JAX needs a newer Python than the oldest that is supported.
NEWEST := PYTHON=.venv-conda/bin/python VENV=.venv-newest
ENGINES := tests/engine tests/batch/test_keys.py

newest: | .venv-conda
	$(MAKE) .venv-newest/.has-dev $(NEWEST)

.venv-conda:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ -c conda-forge python=3.12

test-engines: newest
	.venv-newest/bin/python -m pytest -n auto $(ENGINES)

test-newest: newest
	$(MAKE) test test-slow $(NEWEST)

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	$(PYTHON) .ci/floors > .venv-oldest/floors.txt
	PIP_CONSTRAINT=$(CURDIR)/.venv-oldest/floors.txt $(MAKE) test VENV=.venv-oldest

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package:
	PYTHON=$(PYTHON) .ci/check-package

docs: $(VENV)/.has-base
	$(BIN)/python docs/build.py

bench: $(VENV)/.has-bench
	$(BIN)/python -m bench

gpu: $(VENV)/.has-cuda $(VENV)/.has-bench
	$(BIN)/python -m bench.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
