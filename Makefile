PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
SERVERS := postgresql valkey-server seaweedfs docker-compose rclone

.PHONY: install demo test lint faults bench servers constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing knowlab and PyTorch into .venv ..."
	$(PIP) --editable '.[worker]'
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[worker,dev]'
	touch $@

servers:
	@if [ -x .servers/bin/rclone ]; then :; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.servers" --channel conda-forge $(SERVERS); \
	else echo "Without micromamba, the tests that need these are skipped: $(SERVERS)"; fi

demo: install
	$(BIN)/knowlab run examples/demo.yaml --out out/demo

test: .venv/.installed-dev servers
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The long form of the fault suite.
faults: .venv/.installed-dev servers
	KNOWLAB_TEST_FAULTS=200 $(BIN)/pytest -s tests/lab/test_faults.py

bench: .venv/.installed-dev servers
	$(BIN)/python -m benchmarks $(ONLY)

constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+cpu$$//' > constraints.txt
