"""A deep backlog costs no more under a lock than a short one, follows edits, and holds up no other job."""

import pytest
from celery import Celery
from django.test.utils import CaptureQueriesContext

from steadybeat.alerts.models import Incident
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.follow_on import backlogs
from steadybeat.ledger.models import Node, NodeKind, Status
from steadybeat.ledger.runs import finishing, outbox
from steadybeat.ledger.upkeep import resending
from steadybeat.tasks.broker.connection import BrokerLink
from steadybeat.tasks.broker.publisher import Publisher
from steadybeat.tasks.execution import follow_on
from tests.support import engine
from tests.support.alerting import last_summary, raised
from tests.support.engine import claim, define, follow_edits, job, report, run_now, runs, statuses, tick

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("claim_path")]


def backlog(count, name="job", **fields):
    define(name, overlap="allow", **fields)
    for _ in range(count):
        run_now(name)
    return tick()


def test_a_late_backlog_is_one_incident_written_once(clock):
    waiting = backlog(30)
    clock.advance(minutes=6)
    nodes.report_alive(Node(role=NodeKind.BEAT, name="beat"))
    with CaptureQueriesContext(database.connection()) as queries:
        assert raised() == ["overdue"]
    assert len(queries) < 30
    for run in waiting:
        clock.advance(seconds=10)
        assert raised() == ["overdue"]
        engine.execute(run)
    clock.advance(minutes=1)
    assert (raised(), Incident.objects.count()) == (["overdue", "recovered"], 1)


@pytest.mark.parametrize(("earlier_minutes", "quiet_minutes"), [(None, 60), (10, 60), (50, 150)])
def test_a_hang_beside_other_runs_is_slow_by_default(clock, earlier_minutes, quiet_minutes):
    earlier, hanging = backlog(2)
    claimed = claim(earlier)
    clock.advance(minutes=earlier_minutes or 0)
    report(claimed, Status.SUCCEEDED if earlier_minutes else Status.CANCELLED)
    claim(hanging)
    clock.advance(minutes=quiet_minutes)
    assert raised() == []
    clock.advance(minutes=1)
    assert (raised(), last_summary()[:19]) == (["slow"], "Still running after")
    engine.execute(run_now())
    clock.advance(minutes=2)
    assert raised() == ["slow"]


def test_waiting_runs_follow_an_edit_of_the_queue(clock, monkeypatch):
    monkeypatch.setattr(resending, "BATCH", 2)
    waiting = backlog(5, queue="biling")
    define(overlap="allow", queue="billing")
    follow_edits()
    assert sorted((run.id, run.queue) for run in tick()) == [(run.id, "billing") for run in waiting]
    clock.advance(seconds=5)
    follow_edits()
    assert tick() == []


def test_edits_of_the_queue_do_not_put_off_the_search_for_a_lost_message(clock):
    [run] = backlog(1)
    for queue in "abcdefgh":
        define(overlap="allow", queue=queue)
        follow_edits()
        assert tick() == [run]
    for _ in range(2):
        clock.advance(seconds=15)
        resending.find_lost_messages(lambda queue: 0)
    assert tick() == [run]


def test_a_run_whose_job_gets_another_executor_while_it_is_being_sent_follows_the_edit(clock):
    define(executor="celery:shop.sync")
    run = run_now()
    parcels = outbox.take_due()
    define(executor="celery:shop.report", settings={"args": [1]})
    with Celery(broker="memory://", set_as_current=False) as app:
        app.task(name="shop.sync", shared=False)(lambda: None)
        Publisher(app).send(parcels)
    clock.advance(seconds=1)
    assert [(job.executor, work) for job, work in outbox.take_due()] == [("celery:shop.report", run)]


def test_retiring_cancels_a_batch_at_once_and_none_of_the_rest_starts(clock, monkeypatch):
    monkeypatch.setattr(finishing, "CANCELS_AT_ONCE", 2)
    waiting = backlog(7)
    engine.retire("job")
    assert statuses() == ["cancelled"] * 2 + ["queued"] * 5
    assert claim(waiting[-1]) is None
    clock.advance(seconds=1)
    define(overlap="allow")
    new = run_now()
    follow_edits()
    assert [run.reason for run in runs()] == ["the job was retired"] * 7 + [""]
    assert (job().unfinished, job().withdrawn_at, bool(claim(new))) == (1, None, True)


def test_other_jobs_take_turns_beside_a_backlog_and_cause_no_resends(clock):
    first, *_ = backlog(3 * backlogs.PAGE)
    clock.advance(seconds=5)
    backlog(1, "elsewhere", queue="other"), backlog(1, "plain", executor="celery:shop.sync")
    backlog(2, "a"), backlog(1, "b")
    late, rotation = claim(first), backlogs.RoundRobin()
    assert backlogs.is_in_backlog(late)
    assert [claim(rotation.next_behind_backlog(first.queue, first.job_id).work).job.name for _ in range(3)] == [
        "a",
        "b",
        "a",
    ]
    assert rotation.next_behind_backlog(first.queue, first.job_id) is None
    for _ in range(3):
        resending.find_lost_messages(lambda queue: 100)
        clock.advance(seconds=4)
    assert tick() == []


def test_turns_beside_a_backlog_do_not_pile_up_in_a_worker_s_own_queue(clock):
    first, _ = backlog(2)
    clock.advance(seconds=5)
    backlog(1, "other")
    late = claim(first)
    nodes.report_alive(worker := Node(role=NodeKind.WORKER, name=late.run.worker))
    with Celery(broker="memory://", set_as_current=False) as app:
        link = BrokerLink(app)
        for _ in range(2):
            for _ in range(5):
                follow_on.promote_past_backlog(app, late)
            assert link.depth(worker.own_queue) == 1
            link.purge(worker.own_queue)
