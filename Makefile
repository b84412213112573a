PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# The tests start hundreds of processes, which without bytecode would each compile knowlab.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile
SERVERS := postgresql valkey-server seaweedfs docker-compose rclone

.PHONY: install demo test test-long lint faults test-slurm test-hosts bench servers constraints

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
	$(PYTEST) -m 'not long'

# Those that would take CI past 20 minutes on two cores.
test-long: .venv/.installed-dev servers
	$(PYTEST) -m long

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The long form of the fault suite.
faults: .venv/.installed-dev servers
	KNOWLAB_TEST_FAULTS=200 $(BIN)/pytest -s tests/lab/test_faults.py

# As root, with a network, a process tree and a /tmp of their own. So no port is open on this host,
# no daemon or file outlives them, and SeaweedFS's sockets in /tmp can't meet those of a real lab.
IN_ISOLATION = KNOWLAB_TEST_CLUSTER=1 TMPDIR=/tmp unshare --net --pid --mount-proc --kill-child \
	sh -c 'mount -t tmpfs tmpfs /tmp && "$$@"; exit' sh $(BIN)/pytest -p no:cacheprovider

# Debian's packages are unpacked, not installed, so they add no service and no user to this host.
.slurm/.unpacked:
	mkdir -p .slurm/packages/partial
	apt-get update -qq
	apt-get install -qq --download-only --reinstall --no-install-recommends \
		-o Dir::Cache::archives="$(CURDIR)/.slurm/packages" slurmctld slurmd slurm-client slurm-wlm-basic-plugins
	for package in .slurm/packages/*.deb; do dpkg --extract "$$package" .slurm; done
	cd .slurm/usr/sbin && for daemon in *-wlm; do ln -sf "$$daemon" "$${daemon%-wlm}"; done
	touch $@

test-slurm: .venv/.installed-dev servers .slurm/.unpacked
	$(IN_ISOLATION) tests/cluster/test_slurm.py

test-hosts: .venv/.installed-dev servers
	$(IN_ISOLATION) tests/cluster/test_hosts.py

bench: .venv/.installed-dev servers
	$(BIN)/python -m benchmarks $(ONLY)

constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+cpu$$//' > constraints.txt
