"""What becomes of a run whose task is sent in a way that no worker will report on."""

import pytest
from celery import Celery

from steadybeat.ledger import nodes, operations
from steadybeat.ledger.models import Node, NodeKind
from steadybeat.ledger.runs import outbox
from steadybeat.tasks.broker.publisher import Publisher
from tests.support.engine import define, runs


def divide(by):
    return 6 // by


def own_strategy(task, app, consumer):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("conf", "options", "by", "expected"),
    [
        ({}, {}, 2, ("queued", None, "")),
        ({"task_protocol": 1}, {}, 2, ("sent", None, "messages of task_protocol 1 cannot be recorded")),
        ({}, {"Strategy": own_strategy}, 2, ("sent", None, "its task has a Strategy of its own")),
        ({"task_always_eager": True}, {}, 2, ("succeeded", 3, "")),
        ({"task_always_eager": True}, {"ignore_result": True}, 2, ("succeeded", None, "")),
        ({"task_always_eager": True}, {}, 0, ("failed", None, "ZeroDivisionError")),
    ],
)
def test_a_run_ends_at_once_with_its_real_outcome_unless_a_worker_will_report_on_it(db, conf, options, by, expected):
    nodes.report_alive(Node(role=NodeKind.WORKER, name="worker", queues=["celery"]))
    operations.run_now(define(executor="celery:divide", settings={"args": [by]}).name, actor="test")
    with Celery(broker="memory://", set_as_current=False) as app:
        app.conf.update(conf)
        app.task(name="divide", shared=False, **options)(divide)
        Publisher(app).send(outbox.take_due())
        app.control.purge()
    [run] = runs()
    assert (run.status, run.output, run.reason[: len(expected[2]) or None]) == expected
