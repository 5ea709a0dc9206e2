PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Two processes share the cores, so idle BLAS and OpenMP threads must sleep and not spin.
PYTEST = OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2

.PHONY: demo docs test test-long

demo: $(VENV)/.package
	$(BIN)/python -m pot_kpg

docs: $(VENV)/.test
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

test: $(VENV)/.test docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(PYTEST)

test-long: $(VENV)/.test
	$(PYTEST) -m long

$(VENV)/.package: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(VENV)/.package
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
