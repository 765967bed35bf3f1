"""The leases and cancels of many runs that one process holds."""

import uuid
from datetime import timedelta

import pytest

from steadybeat import enqueue_many
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import leases
from tests.support import engine
from tests.support.engine import define, puller, report, runs

pytestmark = pytest.mark.every_database


def test_all_are_renewed_and_only_those_that_must_stop_are_told_so(db):
    define(overlap="allow")
    enqueue_many("job", [{}] * 3)
    task_id = uuid.uuid4()
    claims = puller().exchange([], engine.claimant(task_id=task_id), 3).claims
    _, cancelled, ended = claims
    operations.cancel(cancelled.run.id, actor="test")
    report(ended)

    later = database.now() + timedelta(hours=1)
    leases.renew("worker", {1: {task_id}}, later)
    assert [run.due_at == later + nodes.lease() for run in runs()] == [True, True, False]
    causes = {pk: request.outcome.cause for pk, request in leases.stop_requests(claims).items()}
    assert causes == {cancelled.run.id: "operator", ended.run.id: "worker-lost"}
