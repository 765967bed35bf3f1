"""A host project's own tests, under each of its runners."""

import os
import select
import socket
import subprocess
import sys

import pytest
from django.db import connection

from steadybeat.testing import capture_enqueued
from tests.support.cluster import ROOT

HOST = "tests.hosts.tested_host"
RUNNERS = {
    "pytest": ["pytest", "-c", os.devnull, "--noconftest", "-pno:cacheprovider", "--pyargs", f"{HOST}.by_pytest"],
    "django": ["django", "test", "--noinput", f"{HOST}.by_django"],
}


@pytest.mark.parametrize(("runner", "vendor"), [("pytest", "sqlite"), ("django", "postgres")])
def test_a_projects_tests_pass_and_leave_its_broker_and_database_server_alone(runner, vendor, db, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("STEADYBEAT_", "PYTEST_"))}
    with socket.create_server(("127.0.0.1", 0)) as broker:
        own = {
            "DJANGO_SETTINGS_MODULE": f"{HOST}.settings",
            "DATABASE_URL": db,  # Django makes its test database beside this one or, for SQLite, in memory.
            "BROKER_URL": f"redis://127.0.0.1:{broker.getsockname()[1]}/0",
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-m", *RUNNERS[runner]]
        done = subprocess.run(command, cwd=tmp_path, env=inherited | own, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert select.select([broker], [], [], 0)[0] == []
    if vendor == "postgres":
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_database WHERE datname = 'test_' || current_database()")
            assert not cursor.fetchall()


def test_the_kit_refuses_a_database_that_may_be_a_real_one():
    with pytest.raises(RuntimeError, match="needs a test database"), capture_enqueued():
        pass
