"""For how long a process goes on taking enqueued runs."""

from types import SimpleNamespace

import pytest

import steadybeat
from steadybeat.ledger import nodes
from steadybeat.ledger.models import Node, NodeKind, Run
from steadybeat.tasks.execution import giving_way
from steadybeat.tasks.execution.isolation import scope
from tests.support import engine


@pytest.fixture
def stops_after(db, monkeypatch):
    """The tenths of a second after which a process stops, when it takes one run at a time and when it has a group."""
    engine.define(overlap="allow")
    steadybeat.enqueue("job")
    [claim] = engine.pull()
    nodes.report_alive(Node(role=NodeKind.WORKER, name=claim.run.worker), queues=["default", "mail"])

    def first_stop(goes_on, time_limit):
        time = SimpleNamespace(monotonic=lambda: 0)
        monkeypatch.setattr(giving_way, "time", time)
        task = SimpleNamespace(time_limit=time_limit, soft_time_limit=None)
        its_slice = giving_way.Slice(task, lambda job: job.policy.queue or "default")
        for tenths in range(100):
            time.monotonic = lambda tenths=tenths: tenths / 10 + 0.01
            if not goes_on(its_slice):
                return tenths
        return None

    def measure(*, since_plain_task=600, time_limit=None, longest_run=0):
        monkeypatch.setattr(scope, "seconds_without_plain_task", lambda: since_plain_task)
        ways = [lambda each: each.goes_on_after(claim.run), lambda each: each.group_goes_on(claim.run, longest_run)]
        return [first_stop(goes_on, time_limit) for goes_on in ways]

    return measure


def test_with_nothing_else_in_the_ledger_it_stops_only_for_the_projects_own_tasks(stops_after):
    assert stops_after() == [10, 10]
    assert stops_after(longest_run=1) == [10, 40]
    assert stops_after(since_plain_task=5) == [2, 2]
    assert stops_after(time_limit=5) == [5, 5]


@pytest.mark.parametrize("work", ["message", "enqueued", "shutdown"])
def test_it_gives_way_to_work_in_any_queue_of_its_worker(stops_after, work):
    engine.define("other", queue="mail")
    if work == "message":
        run = engine.run_now("other")
        Run.objects.filter(pk=run.pk).update(stage="sent", queue="mail", sent_at=engine.runs()[0].created_at)
    elif work == "enqueued":
        steadybeat.enqueue("other")
    else:
        nodes.report_stopping(Node.objects.get())
    assert stops_after() == [2, 2]
