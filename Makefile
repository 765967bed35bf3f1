PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# With the system's certificates, as pip has them.
UV := $(BIN)/uv --quiet --system-certs
COMPILE := $(UV) pip compile --universal --python-version 3.11 --no-header --no-annotate
EXTRAS := --extra postgres --extra solar --extra sso

# The oldest versions to support are those of this list, and the floors of pyproject.toml for what it leaves open.
OLDEST_PINS ?= ../shared/hosts/a-year-behind.txt
NEWEST_VERSION := 3.14
NEWEST_PYTHON ?= $(or $(shell command -v python$(NEWEST_VERSION)),.tools/python$(NEWEST_VERSION)/bin/python)

# Tests start hundreds of processes, each of which would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: up test test-console test-faults test-sso test-oldest test-newest chaos fuzz bench lint format docs requirements

up: $(VENV)/base.installed
	exec $(BIN)/steadybeat up examples/jobs.py examples/jobs.yaml $(ARGS)

# Left to test-oldest and test-newest, which run these twice, and to test-faults, test-sso and chaos.
ELSEWHERE := tests/hosts tests/acceptance/test_django_project.py tests/console/test_browser.py \
	tests/tasks/broker/test_sentinel.py tests/tasks/worker/test_intake.py tests/chaos/test_sabotage.py \
	tests/tasks/execution/test_isolation.py tests/tasks/execution/test_shared_loop.py tests/tasks/plain/test_attempts.py \
	tests/tasks/worker/test_pool_processes.py tests/console/flower/test_flower.py tests/chaos/test_faults.py \
	tests/console/sso/test_real_providers.py tests/console/sso/test_setup.py tests/stateful tests/tasks/worker/test_batches.py

# The tests mostly wait for processes, so four at once pay even on two cores.
PYTEST := $(BIN)/pytest -n 4 --dist worksteal $(addprefix --ignore ,$(ELSEWHERE))
CONSOLE := tests/console tests/access tests/deployment
test: $(VENV)/dev.installed
	$(PYTEST) $(addprefix --ignore ,$(CONSOLE)) $(ARGS)

# Pages, the API and access, also in a browser and behind a proxy, and the chart.
test-console: $(VENV)/dev.installed
	$(PYTEST) $(CONSOLE) $(ARGS)

# The stateful test, and a short run of the fault suite. That has the machine to itself, since it starts dozens of processes.
test-faults: $(VENV)/dev.installed
	$(BIN)/pytest tests/stateful tests/chaos/test_faults.py $(ARGS)

# Single sign-on in a browser, against two providers. It needs node and npm.
OIDC_PROVIDER := 9.16.1
test-sso: $(VENV)/dev.installed .tools/oidc-mock/installed .tools/oidc-provider/$(OIDC_PROVIDER).installed
	$(BIN)/pytest tests/console/sso/test_real_providers.py $(ARGS)

# The kinds of host project and the main acceptance tests, on other versions. TESTS=tests/executors picks others.
TESTS ?= $(shell grep -v '^\#' tests/other_versions.txt)
test-oldest test-newest: test-%: $(VENV)-%/installed
	$(VENV)-$*/bin/pytest -n 4 --dist worksteal $(TESTS) $(ARGS)

# Real processes under faults, checked against the promises. FAULTS counts for each stack and seed, and AT_ONCE of those
# runs go side by side, on two cores each; as in: make chaos STACKS="mariadb embedded" SEEDS=7 FAULTS=100
STACKS ?= rabbitmq mariadb redis embedded
SEEDS ?= 1 2
FAULTS ?= 250
AT_ONCE ?= 1
chaos: $(VENV)/dev.installed
	CI=true CHAOS_STACKS="$(STACKS)" CHAOS_SEEDS="$(SEEDS)" CHAOS_FAULTS=$(FAULTS) \
	$(BIN)/pytest -v --tb=short -n $(AT_ONCE) --maxschedchunk 1 tests/chaos/test_faults.py tests/chaos/test_sabotage.py $(ARGS)

# Each parser under atheris, for this many seconds; as in: make fuzz SECONDS=600 FUZZED=crontabs
SECONDS ?= 180
FUZZED ?= durations schedules job_files crontabs
fuzz: $(VENV)/dev.installed
	$(INSTALL) -r requirements/fuzz.txt
	set -e; for name in $(FUZZED); do $(BIN)/python -m tests.fuzz $$name $(SECONDS) build/fuzz/$$name; done
	@! find $(FUZZED:%=build/fuzz/%/findings) -type f | grep .

# About two hours, on an idle machine; ARGS=burst picks cases.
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

# Builds the site into build/docs. A broken link or anchor, or a page that the nav lacks, fails it.
docs: $(VENV)/docs.installed
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build $(ARGS)

# Keeps the pinned versions where it can; ARGS=--upgrade moves them.
requirements: $(BIN)/uv
	$(COMPILE) $(ARGS) pyproject.toml requirements/dev.in $(EXTRAS) -o requirements/dev.txt
	$(COMPILE) pyproject.toml $(EXTRAS) -c requirements/dev.txt -o requirements/production.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/base.txt
	$(COMPILE) $(ARGS) requirements/bench.in -c requirements/dev.txt -o requirements/bench.txt
	$(COMPILE) $(ARGS) requirements/docs.in -c requirements/dev.txt -o requirements/docs.txt
	$(COMPILE) $(ARGS) requirements/fuzz.in -o requirements/fuzz.txt
	$(COMPILE) $(ARGS) requirements/mysql.in -o requirements/mysql.txt
	$(COMPILE) $(ARGS) requirements/oidc-mock.in -o requirements/oidc-mock.txt
	$(COMPILE:3.11=$(NEWEST_VERSION)) $(ARGS) pyproject.toml requirements/hosts.in $(EXTRAS) -o requirements/newest.txt
	$(COMPILE) pyproject.toml $(OLDEST_PINS) --extra django-tasks --extra sso --resolution lowest-direct >$(VENV)/floors.txt
	$(COMPILE) $(ARGS) pyproject.toml requirements/hosts.in --extra solar --extra sso -c $(VENV)/floors.txt -o requirements/oldest.txt \
	$$(sed -n 's/^\([^#]*\)==.*/--no-emit-package \1/p' $(OLDEST_PINS))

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

$(VENV)/docs.installed: requirements/docs.txt | $(BIN)/uv
	$(UV) pip install --python $(VENV) -r requirements/docs.txt
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(INSTALL) -c requirements/dev.txt uv

# $(call install,PYTHON,PINS) makes a further environment. Compiled, or each process of a test would do that.
define install
	$(UV) venv --clear --python $(1) $(@D)
	$(UV) pip install --python $(@D) --compile-bytecode $(addprefix -r ,$(2)) --editable .
	@$(UV) pip install --python $(@D) -r requirements/mysql.txt >$(@D)/mysql.log 2>&1 || \
	echo "mysqlclient did not build (see $(@D)/mysql.log), so the MariaDB tests will be skipped."
	@touch $@
endef

$(VENV)-oldest/installed: requirements/oldest.txt $(OLDEST_PINS) pyproject.toml | $(BIN)/uv
	$(call install,$(BIN)/python,requirements/oldest.txt $(OLDEST_PINS))

$(VENV)-newest/installed: requirements/newest.txt pyproject.toml | $(BIN)/uv $(NEWEST_PYTHON)
	$(call install,$(NEWEST_PYTHON),requirements/newest.txt)

.tools/oidc-mock/installed: requirements/oidc-mock.txt | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python $(@D)
	$(UV) pip install --python $(@D) -r $<
	@touch $@

.tools/oidc-provider/%.installed:
	mkdir -p $(@D)
	npm install --loglevel error --prefix $(@D) --no-save --no-package-lock --no-audit --no-fund --ignore-scripts oidc-provider@$*
	@touch $@

.tools/python%/bin/python:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/python$* --channel conda-forge python=$*
