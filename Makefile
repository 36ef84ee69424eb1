PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test lint docs release-check bench soak simulate

run: $(VENV)/.core
	$(BIN)/reconcile demo $(ARGS)

# On SQLite, or on the PostgreSQL that DATABASE_URL names. Tests often wait on processes, so each core gets two runners.
test: $(VENV)/.dev
	$(BIN)/python -m pytest -n $$((2 * $$(getconf _NPROCESSORS_ONLN))) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint reconcile/templates templates operations/templates --check --lint --quiet
	$(BIN)/lint-imports
	$(BIN)/mypy

# The manual as a searchable site, in build/docs. A broken link or anchor fails it.
docs: $(VENV)/.docs
	$(BIN)/zensical build --strict --clean

# Everything in CI, and the longer proofs. ARGS may name phases of .ci/run.
release-check:
	.ci/run $(or $(ARGS),release)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.peers $(ARGS)

soak: $(VENV)/.bench
	$(BIN)/python -m benchmarks.soak $(ARGS)

simulate: $(VENV)/.dev
	$(BIN)/python -m tests.simulation $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Reconcile needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.core
