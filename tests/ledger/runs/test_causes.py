"""Why a run waits or ended is stored as a code, and decisions rest on that code, not on the wording."""

import ast
import re
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from steadybeat.ledger import operations, shapes
from steadybeat.ledger.models import Cause, Job, Run, Status
from steadybeat.ledger.slots import firing
from tests.support import engine
from tests.support.alerting import raised
from tests.support.cluster import ROOT
from tests.support.engine import claim, define, job, run_now, runs, tick

STORED_REASONS = """
    queued | waiting for its turn | waiting-for-turn
    queued | waiting for the lock "its turn" | waiting-for-lock
    queued | worker w has no executor "x"; waiting for one that does | missing-code
    running | cancelled by the job was retired | operator
    cancelled | replaced by a newer run | replaced
    cancelled | the job was retired | retired
    cancelled | the job was deleted | deleted
    cancelled | revoked and terminated through Celery | revoked
    skipped | skipped by ops | operator
    skipped | its condition was false | condition
    skipped | the previous run had not finished | overlap
    missed | 1 slot missed: the job was paused | paused
    missed | 1,200 slots missed: the job was disabled | disabled
    missed | 2 slots missed: the job was retired | retired
    missed | 1 slot missed: the previous scheduler may have run them | previous-scheduler
    missed | no beat was firing | no-beat
    missed | 3 slots missed: no beat was firing | no-beat
    missed | its schedule cannot be evaluated | invalid-schedule
    missed | expired before a worker started it | expired
    missed | 1,000 earlier runs were already waiting | too-many-waiting
    missed | 5 slots missed: catching up stops at 1,000 slots | too-many-waiting
    failed | timed out after 1h5m0.5s | timeout
    failed | timed out after 5s talking to the bank | error
    failed | worker celery@host has no Celery task "no.such" | missing-code
    failed | worker w has no task "x", and no other worker took the run | missing-code
    failed | RuntimeError: the job was disabled | error
    lost | worker w stopped reporting | worker-lost
    lost | its process died: signal 9 | worker-lost
    lost | beat was cut off while sending it; a plain Celery task is never sent twice | message-lost
    sent | no Steadybeat worker serves the queue "q", so the outcome is unknown | outcome-unknown
    succeeded | the task ended with Ignore, or was replaced | task-ignored
    succeeded |  |
"""


@pytest.mark.every_database
def test_the_migration_gives_each_released_reason_its_cause(clock):
    define(overlap="allow")
    cases = [[cell.strip() for cell in line.split("|")] for line in STORED_REASONS.strip().splitlines()]
    for status, reason, _ in cases:
        Run.objects.filter(pk=run_now().pk).update(status=status, reason=reason)
    Job.objects.update(problem="hour 25 is outside 0-23")
    migration = import_module("steadybeat.migrations.0003_causes")
    migration.fill_causes(apps, SimpleNamespace(connection=connection))
    assert [[run.status, run.reason, run.cause] for run in runs()] == cases
    assert job().problem_cause == Cause.INVALID_SCHEDULE
    assert {cause for patterns in migration.CAUSES.values() for cause in patterns.values()} <= set(Cause)


def test_the_cause_follows_a_run_from_waiting_to_its_end_and_is_in_its_json(clock):
    def shown(run):
        run.refresh_from_db()
        return shapes.run_data(run, job())["cause"]

    define(overlap="queue")
    first = run_now()
    second = run_now()
    assert (shown(first), shown(second)) == (None, "waiting-for-turn")
    engine.execute(first)
    claimed = claim(second)
    assert (shown(first), shown(second)) == (None, None)
    operations.cancel(second.id, actor="test")
    engine.report(claimed, Status.FAILED, reason="stopped")
    assert (shown(second), second.status) == ("operator", "cancelled")


def test_rewording_a_reason_does_not_change_who_is_paged(clock, monkeypatch):
    monkeypatch.setitem(firing._MISSED_BECAUSE, Cause.PAUSED, "no beat was firing")
    monkeypatch.setitem(firing._MISSED_BECAUSE, Cause.NO_BEAT, "the job was paused")
    define("paused", "every 1m")
    define("late", "every 1m")
    clock.advance(minutes=10)
    operations.pause("paused", actor="test")
    tick()
    assert ([run.cause for run in runs("paused")], raised("paused")) == (["paused"], [])
    assert (runs("late")[0].cause, raised("late")) == ("no-beat", ["overdue"])


def test_every_outcome_with_a_reason_is_given_a_cause():
    def lacks_a_cause(node):
        if not (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Outcome"):
            return False
        keywords = {keyword.arg for keyword in node.keywords}
        return (len(node.args) > 2 or "reason" in keywords) and "cause" not in keywords

    nodes = [(path, node) for path in ROOT.glob("steadybeat/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    assert not [f"{path}:{node.lineno}" for path, node in nodes if lacks_a_cause(node)]


def test_the_manual_lists_every_cause():
    table = (ROOT / "docs/reference/causes.md").read_text()
    assert sorted(re.findall(r"^\| `([a-z-]+)` \|", table, re.MULTILINE)) == sorted(Cause)
