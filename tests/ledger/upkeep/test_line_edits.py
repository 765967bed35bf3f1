"""Waiting runs move to other lines when an edit changes what their job's limits count by."""

import pytest

from steadybeat import enqueue_many
from steadybeat.ledger import operations
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.models import Marker, Origin
from steadybeat.ledger.upkeep import line_edits
from tests.support import engine
from tests.support.engine import claim, define, follow_edits, pull, runs, tick

PER_SHOP = {"limit": 1, "per": "shop"}
PER_USER = {"limit": 1, "per": "user"}


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(line_edits, "BATCH", 2)


def start_all():
    claims = [*pull(room=9), *map(claim, tick())]
    return [each.run.parameters for each in claims if each]


@pytest.mark.every_database
def test_a_backlog_delays_no_other_tenant_after_per_has_changed(db):
    define(concurrency=PER_SHOP)
    enqueue_many("job", [*[{"shop": 1, "user": 1}] * 4, {"shop": 1, "user": 2}])
    assert start_all() == [{"shop": 1, "user": 1}]
    define(concurrency=PER_USER)
    follow_edits()
    assert start_all() == [{"shop": 1, "user": 2}]
    assert not Marker.objects.filter(name__startswith="lines").exists()


def test_runs_that_count_under_the_jobs_value_follow_it(db):
    define(concurrency=PER_SHOP, settings={"shop": 1})
    enqueue_many("job", [*[{"shop": 1}] * 3, {"user": 1}])
    start_all()
    define(concurrency=PER_SHOP, settings={"shop": 2})
    follow_edits()
    assert start_all() == [{"user": 1}]


def test_plain_tasks_of_a_paused_job_get_their_own_lines(db, monkeypatch):
    monkeypatch.setattr(sweeping, "PLAIN_WINDOW", 1)
    define(executor="celery:shop.sync", overlap="allow", origin=Origin.FIRST_USE)
    operations.pause("job", actor="test")
    enqueue_many("job", [{"kwargs": {"shop": shop}} for shop in (1, 1, 2)])
    policies.set_policies("job", {"concurrency": PER_SHOP}, actor="test")
    follow_edits()
    operations.resume("job", actor="test")
    assert sorted(run.parameters["kwargs"]["shop"] for _, run in sweeping.Sweeper().sweep().outgoing) == [1, 2]


def test_runs_go_by_age_again_once_per_is_removed(db):
    define(concurrency=PER_SHOP)
    enqueue_many("job", [{"shop": shop} for shop in (1, 1, 2, 2)])
    define(concurrency=1)
    follow_edits()
    assert engine.drain() == runs()
