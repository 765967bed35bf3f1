"""Fixtures for all tiers.

`db` is an empty, migrated database: SQLite, unless the test is marked `every_database`.
`cluster` adds real processes on the embedded stack, or on each of those named by `@pytest.mark.stacks(...)`.
"""

import os
import tempfile
from contextlib import ExitStack
from functools import partialmethod

import django
import hypothesis
import pytest
from click import testing

for variable in [name for name in os.environ if name.startswith(("STEADYBEAT_", "SENTRY_"))]:
    del os.environ[variable]
_home = tempfile.TemporaryDirectory(prefix="steadybeat-tests-")
os.environ.update(STEADYBEAT_HOME=_home.name, DJANGO_SETTINGS_MODULE="steadybeat.config.settings")
django.setup()

from steadybeat.executors.loading import register_executors  # noqa: E402
from steadybeat.tasks import run_job  # noqa: E402
from steadybeat.tasks.enqueuing import targets  # noqa: E402
from tests.support import databases, engine, executors  # noqa: E402
from tests.support.clock import Clock  # noqa: E402
from tests.support.cluster import STACKS, Cluster  # noqa: E402

register_executors([executors])

# The same examples each time, and no verdict on speed.
hypothesis.settings.register_profile(
    "steady", derandomize=True, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("steady")

# Have click 8.1 give a command's streams as later releases do: apart, and together as `output`.
if hasattr(testing.CliRunner(), "mix_stderr"):
    testing.CliRunner.__init__ = partialmethod(testing.CliRunner.__init__, mix_stderr=False)
    testing.Result.output = property(lambda result: result.stdout + result.stderr)


def pytest_configure(config):
    config.addinivalue_line("markers", "every_database: run on SQLite, PostgreSQL and MariaDB")
    config.addinivalue_line("markers", f"stacks(*names): run on each of these, from {', '.join(STACKS)}")


def pytest_generate_tests(metafunc):
    if stacks := metafunc.definition.get_closest_marker("stacks"):
        metafunc.parametrize("stack", stacks.args)
    elif metafunc.definition.get_closest_marker("every_database") and "vendor" in metafunc.fixturenames:
        if "claim_path" in metafunc.fixturenames:
            cases = [*((vendor, "general") for vendor in databases.VENDORS), ("postgres", "fast")]
            metafunc.parametrize(("vendor", "claim_path"), cases, indirect=["claim_path"])
        else:
            metafunc.parametrize("vendor", databases.VENDORS)


@pytest.fixture
def stack():
    return "embedded"


@pytest.fixture
def vendor(stack):
    return STACKS[stack][0]


@pytest.fixture(scope="session")
def migrated_databases(tmp_path_factory):
    """Gives the URL of this process's database of a vendor, creating it at the first call."""
    urls = {}
    with ExitStack() as cleanup:

        def url_of(vendor):
            if vendor not in urls:
                url = cleanup.enter_context(databases.empty_database(vendor, tmp_path_factory.mktemp("database")))
                databases.migrate(url)
                urls[vendor] = url
            return urls[vendor]

        yield url_of


@pytest.fixture
def db(vendor, migrated_databases, monkeypatch):
    # The poller's thread would keep its connection to an earlier test's database.
    monkeypatch.setattr(run_job, "_poller", run_job._RunPoller())
    # With a set clock, an earlier test's job may have the same id, version and time of creation.
    monkeypatch.setattr(targets, "_known_jobs", {})
    url = migrated_databases(vendor)
    databases.connect_to(url)
    databases.clear()
    return url


@pytest.fixture
def clock(db, monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def claim_path(request, monkeypatch):
    """Has an `every_database` test run once more, with `engine.claim` trying PostgreSQL's fast path first."""
    if request.param == "fast":
        monkeypatch.setattr(engine, "_claim", engine.claim_by_fast_path_first)


@pytest.fixture
def cluster(db, stack, tmp_path):
    cluster = Cluster(tmp_path, db, STACKS[stack][1])
    yield cluster
    cluster.close()
    print(cluster.logs()[-20_000:])  # Shown if the test failed.
