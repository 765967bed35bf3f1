"""The ownership rule for jobs in code, with simulated beats."""

import pytest
from django.test.utils import CaptureQueriesContext

from steadybeat.alerts.models import Incident
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.jobs import from_code
from steadybeat.ledger.models import Change, Job, Node, NodeKind, Origin
from steadybeat.tasks.schedulers import DeclarationWatch
from tests.support import engine

pytestmark = pytest.mark.every_database

OLD = {"kept": "0 1 * * *", "dropped": "0 2 * * *"}
NEW = {"kept": "0 3 * * *", "added": "0 4 * * *"}


class Beats:
    def __init__(self, clock):
        self.clock = clock
        self.watches = {}

    def start(self, **owners):
        self.clock.advance(seconds=1)
        node = Node(role=NodeKind.BEAT, name="beat")
        nodes.report_alive(node)
        self.watches[node] = DeclarationWatch(node)
        for owner, schedules in owners.items():
            specs = [parse_job({"name": n, "schedule": s, "executor": "noop"}) for n, s in schedules.items()]
            self.watches[node].declare(owner, specs)
        return node

    def stop(self, node):
        self.clock.advance(seconds=1)
        nodes.report_stopped(node)
        del self.watches[node]

    def pass_time(self, leases):
        for _ in range(round(leases * 4)):
            self.clock.advance(seconds=nodes.lease().total_seconds() / 4)
            for node, watch in self.watches.items():
                nodes.report_alive(node)
                watch.check()


@pytest.fixture
def beats(clock):
    return Beats(clock)


def current_jobs():
    return {job.name: job.schedule for job in Job.objects.filter(retired_at=None)}


def open_incidents():
    return list(Incident.objects.filter(closed_at=None).values_list("summary", flat=True))


def test_redeploy_retires_a_removed_job_with_its_history_and_keeps_a_pause(beats):
    old = beats.start(shop=OLD)
    operations.run_now("dropped", actor="test")
    engine.tick_and_execute()
    operations.pause("kept", actor="test")
    beats.stop(old)
    beats.start(shop=NEW)
    assert current_jobs() == NEW
    assert (engine.job("dropped").state(), engine.statuses("dropped")) == ("retired", ["succeeded"])
    assert engine.job("kept").state() == "paused"


def test_restarts_in_a_rolling_deploy_change_nothing(beats):
    running = {"old": beats.start(shop=OLD), "new": beats.start(shop=NEW)}
    assert current_jobs() == OLD | NEW
    changes = Change.objects.count()
    for name, schedules in [("old", OLD), ("new", NEW), ("old", OLD)]:
        beats.stop(running[name])
        beats.pass_time(0.5)
        running[name] = beats.start(shop=schedules)
        beats.pass_time(1.5)
    assert Change.objects.count() == changes
    beats.stop(running["old"])
    beats.pass_time(1.25)
    assert current_jobs() == NEW


def test_rollback_wins_once_the_newer_beats_are_gone(beats):
    beats.stop(beats.start(shop=OLD))
    new = beats.start(shop=NEW)
    old = beats.start(shop=OLD)
    beats.pass_time(2)
    assert current_jobs() == OLD | NEW
    beats.stop(new)
    beats.pass_time(1.25)
    assert current_jobs() == OLD
    beats.stop(old)
    beats.stop(beats.start(shop=NEW))
    beats.start(shop=OLD)
    assert current_jobs() == OLD


def test_newer_beat_that_was_frozen_wins_again(beats):
    beats.start(shop=OLD)
    new = beats.start(shop=NEW)
    frozen = beats.watches.pop(new)
    beats.pass_time(3)
    beats.start(shop=OLD)
    assert current_jobs() == OLD
    beats.watches[new] = frozen
    beats.pass_time(1.5)
    assert current_jobs() == OLD | NEW


def test_database_outage_retires_nothing(beats, clock):
    beats.start(shop=OLD)
    beats.start(shop=NEW)
    changes = Change.objects.count()
    clock.advance(minutes=10)
    for watch in beats.watches.values():
        watch.check()
    beats.pass_time(2)
    assert Change.objects.count() == changes


def test_vanished_scheduler_alerts_and_retires_nothing_until_an_operator_says_so(beats):
    first = beats.start(shop=OLD, empty={})
    with pytest.raises(RefusedError, match='still declares the scheduler "shop"'):
        from_code.remove_owner("shop", actor="test")
    beats.stop(first)
    beats.start()
    beats.pass_time(2)
    assert not open_incidents()
    beats.pass_time(2)
    [summary] = open_incidents()
    assert "steadybeat retire-scheduler shop" in summary
    assert current_jobs() == OLD
    with pytest.raises(NotFoundError, match='did you mean "shop"'):
        from_code.remove_owner("shopp", actor="test")
    assert from_code.remove_owner("shop", actor="test") == ["dropped", "kept"]
    beats.pass_time(0.25)
    assert (current_jobs(), open_incidents()) == ({}, [])


def test_removal_overrules_running_beats_but_not_later_ones(beats):
    beats.start(shop=OLD)
    from_code.remove_owner("shop", actor="test", force=True)
    beats.pass_time(5)
    assert (current_jobs(), open_incidents()) == ({}, [])
    beats.start(shop=OLD)
    assert current_jobs() == OLD


def test_name_clash_is_reported_spares_the_other_jobs_and_heals(beats):
    engine.define("kept", "manual")
    beats.start(shop=OLD, beat_schedule={"dropped": "@daily"})
    beats.pass_time(0.25)
    assert current_jobs() == OLD | {"kept": "manual"}
    assert sorted(summary.split(" defines")[0] for summary in open_incidents()) == [
        'The job "dropped" of "beat_schedule" does not run, because the scheduler "shop"',
        'The job "kept" of "shop" does not run, because the console or API',
    ]
    operations.delete("kept", actor="test")
    beats.pass_time(1.5)
    assert (current_jobs(), engine.job("kept").origin, len(open_incidents())) == (OLD, Origin.CODE, 1)


def test_empty_declaration_retires(beats):
    beats.stop(beats.start(beat_schedule=OLD))
    beats.start(beat_schedule={})
    assert current_jobs() == {}


def test_steady_state_costs_one_query(beats):
    node = beats.start(shop=OLD, other={"one": "@daily"})
    beats.pass_time(0.5)
    with CaptureQueriesContext(database.connection()) as queries:
        beats.watches[node].check()
    assert len(queries) == 1
