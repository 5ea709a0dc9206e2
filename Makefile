PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Compiling only the modules that are imported takes far less time than pip's compiling of all.
INSTALL = $(BIN)/pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs lint pytest test test-long

demo: $(VENV)/.package
	$(BIN)/python -m pot_kpg

test: $(VENV)/.test
	$(MAKE) --no-print-directory -j3 lint docs pytest

docs: $(VENV)/.test
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Two processes share the cores, so each gets one thread.
pytest: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# Here BLAS and OpenMP keep their threads, which must sleep and not spin when idle.
test-long: $(VENV)/.test
	OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 -m long

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: setup.cfg | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/.test: setup.cfg | $(BIN)/pip
	$(INSTALL) ".[test]"
	touch $@ $(VENV)/.package
