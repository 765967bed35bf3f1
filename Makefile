PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

# Tests start hundreds of processes, each of which would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: up test chaos bench lint format requirements

up: $(VENV)/base.installed
	exec $(BIN)/steadybeat up examples/jobs.py examples/jobs.yaml $(ARGS)

# The tests mostly wait for processes, so four at once pay even on two cores.
test: $(VENV)/dev.installed
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# Real processes under faults, checked against the promises; as in: make chaos SEED=7 FAULTS=500
SEED ?= 1
FAULTS ?= 200
chaos: $(VENV)/dev.installed
	CI=true CHAOS_SEED=$(SEED) CHAOS_FAULTS=$(FAULTS) $(BIN)/pytest -q -s --tb=short tests/chaos/test_faults.py $(ARGS)

# About an hour, on an idle machine; ARGS=burst picks cases.
bench: $(VENV)/dev.installed
	$(INSTALL) -r requirements/bench.txt
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	export STEADYBEAT_HOME=$(VENV)/home STEADYBEAT_DATABASE_URL= && $(BIN)/mypy && \
	$(BIN)/django-admin makemigrations steadybeat --check --dry-run --settings steadybeat.config.settings

format: $(VENV)/dev.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Needs uv. Keeps the pinned versions where it can; ARGS=--upgrade moves them.
requirements:
	$(COMPILE) $(ARGS) pyproject.toml requirements/dev.in --extra postgres --extra solar -o requirements/dev.txt
	$(COMPILE) pyproject.toml --extra postgres --extra solar -c requirements/dev.txt -o requirements/production.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/base.txt
	$(COMPILE) $(ARGS) requirements/bench.in -c requirements/dev.txt -o requirements/bench.txt
	$(COMPILE) $(ARGS) requirements/mysql.in -o requirements/mysql.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Steadybeat needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/base.installed: requirements/base.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) -r requirements/base.txt
	$(INSTALL) --no-deps --editable .
	@touch $@

$(VENV)/dev.installed: requirements/dev.txt requirements/mysql.txt $(VENV)/base.installed
	$(INSTALL) -r requirements/dev.txt
	@$(INSTALL) -r requirements/mysql.txt >$(VENV)/mysql.log 2>&1 || \
	echo "mysqlclient did not build (see $(VENV)/mysql.log), so the MariaDB tests will be skipped."
	@touch $@
