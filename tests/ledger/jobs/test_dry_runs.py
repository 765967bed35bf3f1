"""A dry run only reads, and a real one locks only to write."""

import threading
from contextlib import contextmanager

import pytest
from django.db import connection

from steadybeat.ledger.db import database
from steadybeat.ledger.jobs import from_files
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.transaction import transaction
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.commands import job_file, steadybeat

pytestmark = pytest.mark.every_database


@pytest.fixture(autouse=True)
def _in_a_folder(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def only_reading():
    """Fails at any other statement, while another connection holds the lock of every job."""
    locked = threading.Event()
    done = threading.Event()

    def hold():
        with database.own_connection(), transaction() as txn:
            txn.lock(Job, "1 = 1")
            locked.set()
            while not done.wait(0.2):
                Job.objects.exists()  # An idle transaction would be ended.
        database.close_own_connection()

    def check(execute, sql, *rest):
        assert sql.lstrip().startswith("SELECT"), sql
        assert "FOR UPDATE" not in sql
        return execute(sql, *rest)

    (holder := threading.Thread(target=hold)).start()
    try:
        assert locked.wait(60)
        with connection.execute_wrapper(check):
            yield
    finally:
        done.set()
        holder.join()


def test_a_dry_apply_reports_what_the_real_one_does():
    steadybeat("apply", job_file("a.yaml", "same", "moves", "goes", "returns"), job_file("b.yaml", "changes"))
    steadybeat("apply", "--prune", job_file("a.yaml", "same", "moves", "goes"))
    files = job_file("a.yaml", "same", "returns", "new"), job_file("b.yaml", "changes", "moves", timeout="1m")
    with only_reading():
        dry = steadybeat("apply", "--prune", "--dry-run", *files).stdout
    real = steadybeat("apply", "--prune", *files).stdout
    assert real.endswith("2 created, 2 updated, 1 retired, 1 unchanged\n")
    assert dry.replace(" (dry run: nothing was saved)", "") == real
    with only_reading():
        assert steadybeat("apply", "--prune", *files).stdout == "5 unchanged\n"


def test_a_dry_apply_and_a_refused_one_find_the_same_faults_without_a_lock():
    engine.define("coded", origin=Origin.CODE)
    files = job_file("a.yaml", "coded", "fine"), job_file("b.yaml", "past", schedule="at 2001-01-01")
    with only_reading():
        dry, real = (steadybeat("apply", *files, *flag, status=1).stderr for flag in (["--dry-run"], []))
    assert dry == real
    assert len(real.splitlines()) == 2


def test_a_dry_backfill_lists_the_slots_of_the_real_one():
    engine.define(schedule="@daily")
    period = {"start": "2026-05-01T00:00:00Z", "end": "2026-05-03T00:00:00Z"}
    with as_a_host():
        api = Api("operator")
        api.get("/me")  # Notes the token's use.
        with only_reading():
            shown = steadybeat("backfill", "job", "--from", "2026-05-01", "--to", "2026-05-03", "--dry-run").stdout
            dry = api.post("/jobs/job/backfill", period | {"dry_run": True})
        assert "Would run 3 slots" in shown
        assert dry["slots"] == api.post("/jobs/job/backfill", period)["slots"]


@pytest.fixture
def after_comparing(monkeypatch):
    def arrange(step):
        def late():
            monkeypatch.setattr(from_files, "transaction", transaction)
            step()
            return transaction()

        monkeypatch.setattr(from_files, "transaction", late)

    return arrange


def test_an_apply_that_comes_in_between_is_taken_into_account(after_comparing):
    after_comparing(lambda: steadybeat("apply", job_file("a/jobs.yaml", "a1")))
    steadybeat("apply", "--prune", job_file("b/jobs.yaml", "b1"))
    assert dict(Job.objects.values_list("name", "owner")) == {"a1": "jobs.yaml", "b1": "b/jobs.yaml"}


def test_a_job_that_code_takes_in_between_is_left_to_it(after_comparing):
    steadybeat("apply", job_file("a.yaml", "job"))
    steadybeat("apply", "--prune", job_file("a.yaml"))
    after_comparing(lambda: engine.define(origin=Origin.CODE))
    assert "change it there" in steadybeat("apply", job_file("a.yaml", "job", "new"), status=1).stderr
    assert list(Job.objects.values_list("origin", flat=True)) == [Origin.CODE]


def test_a_one_off_whose_time_passes_in_between_is_refused(after_comparing, clock):
    clock.set("08:00")
    after_comparing(lambda: clock.set("10:00"))
    steadybeat("apply", job_file("a.yaml", "once", schedule="at 2026-06-01 09:00"), status=1)
    assert not Job.objects.exists()
