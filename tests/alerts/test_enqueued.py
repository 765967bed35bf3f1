"""Alerts for jobs with many enqueued runs."""

import pytest

from steadybeat import cancel_enqueued, enqueue, enqueue_many
from steadybeat.alerts.models import Incident
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.models import Node, NodeKind, Origin, Status
from tests.support import engine
from tests.support.alerting import last_summary, raised
from tests.support.engine import define, drain, end_pulled, pull
from tests.support.waiting import wait_for


def beat():
    return Node(role=NodeKind.BEAT, name="beat")


def worker(executor="noop"):
    return Node(role=NodeKind.WORKER, name="worker", queues=["mail"], executors=[executor])


def raised_after(clock, minutes, *alive):
    clock.advance(minutes=minutes)
    for node in alive:
        nodes.report_alive(node)
    return raised()


@pytest.mark.every_database
def test_scattered_failures_are_one_incident_that_says_how_many(clock):
    define(overlap="allow")
    for _ in range(4):
        enqueue_many("job", [{}] * 10)
        end_pulled(pull(), Status.FAILED)
        drain()
        assert raised_after(clock, 20, beat()) == ["failed"]
    assert Incident.objects.get().description.startswith("4 of 40 runs failed. Latest: ")
    assert raised_after(clock, 40, beat()) == ["failed", "recovered"]
    assert last_summary() == "Back to normal after 1h (failed). Failures: 4 of 40 runs."


def test_a_job_may_ask_for_a_quicker_recovery(clock):
    define(overlap="allow", alerts={"recover_after": "1m"})
    enqueue_many("job", [{}] * 2)
    end_pulled(pull(), Status.FAILED)
    drain()
    assert raised_after(clock, 1, beat()) == ["failed", "recovered"]


@pytest.mark.every_database
@pytest.mark.parametrize(
    ("delay", "alive", "cause"),
    [
        (None, lambda: [beat()], 'no live worker serves its queue "mail"'),
        (None, lambda: [beat(), worker("other")], 'no worker of its queue "mail" has the executor "noop"'),
        ("1s", lambda: [worker()], "no beat is ticking"),
    ],
)
def test_runs_that_could_start_but_do_not_are_overdue_with_the_cause(clock, delay, alive, cause):
    define(overlap="allow", queue="mail")
    enqueue_many("job", [{}] * 3, delay=delay)
    assert raised_after(clock, 4, *alive()) == []
    enqueue("job", key="k")
    cancel_enqueued("job", key="k")  # It ends a run, but the backlog has not moved.
    sweeping.Sweeper().sweep()
    assert raised_after(clock, 2, *alive()) == ["overdue"]
    assert last_summary().endswith(f": {cause}")


def test_plain_tasks_are_overdue_without_a_beat(clock):
    define(executor="celery:celery.accumulate", queue="mail", origin=Origin.FILE)
    enqueue("job")
    assert raised_after(clock, 6, worker()) == ["overdue"]
    assert last_summary() == "Not started after 6m: no beat is ticking"


@pytest.mark.parametrize("overlap", ["allow", "skip"])
def test_a_backlog_pages_only_once_it_stops_moving(clock, overlap):
    define(overlap=overlap, queue="mail")
    enqueue_many("job", [{}] * 5)
    for _ in range(2):
        running = pull(queue="mail")
        assert raised_after(clock, 10, beat(), worker()) == []
        end_pulled(running)
        assert raised_after(clock, 4, beat()) == []
    assert raised_after(clock, 2, beat()) == ["overdue"]


def test_delayed_runs_and_those_of_a_paused_job_page_nobody(clock):
    define("later")
    enqueue("later", delay="3d")
    define()
    enqueue("job")
    operations.pause("job", actor="test")
    assert raised_after(clock, 60) == []
    operations.resume("job", actor="test")
    assert raised_after(clock, 4, beat()) == []
    assert raised_after(clock, 2, beat()) == ["overdue"]
    assert Incident.objects.get().subject == "job"


@pytest.mark.parametrize("limit", [{"rate": "1/h"}, {"concurrency": 1}])
def test_runs_that_wait_at_a_limit_page_nobody(clock, limit):
    define(overlap="allow", **limit)
    enqueue_many("job", [{}] * 3)
    [running] = pull(room=3)
    engine.claim(engine.run_now())
    if "rate" in limit:
        end_pulled([running])
    assert raised_after(clock, 30, beat()) == []


READ_RESULT = """
import sys, django
from steadybeat.celery import app
django.setup()
print("state:", app.AsyncResult(sys.argv[1]).state)
"""


def test_a_real_beat_names_the_default_queue_and_sees_the_backlog_recover(cluster):
    define(overlap="allow", alerts={"overdue_after": "1s", "recover_after": "0s"})
    run = enqueue("job")
    cluster.start_beat()
    incident = wait_for(Incident.objects.filter(job_id=engine.job().pk).first)
    assert incident.summary.endswith(f'no live worker serves its queue "{cluster.queue}"')
    cluster.start_worker(concurrency=1)
    wait_for(Incident.objects.filter(pk=incident.pk, resolution="recovered").exists)
    cluster.spawn("-c", READ_RESULT, str(run.id)).wait()
    assert "state: SUCCESS" in cluster.logs()
