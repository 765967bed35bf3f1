"""Which workers a broadcast is for."""

from types import SimpleNamespace

import pytest

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import nodes, operations, queries
from steadybeat.ledger.models import Node, NodeKind, Part
from steadybeat.ledger.runs import parts
from steadybeat.ledger.upkeep import reaping
from steadybeat.tasks.execution.parts import shard_parts
from tests.support import engine


def addressees(**fields):
    engine.define(broadcast=True, **fields)
    claim = engine.claim(operations.run_now("job", actor="test"))
    return [part.item["parameter"] for part in shard_parts(claim)]


def test_a_broadcast_just_after_an_outage_waits_to_hear_from_the_workers(clock, monkeypatch):
    workers = [engine.stay_alive(clock, 60, Node(role=NodeKind.WORKER, name=name)) for name in ("other", "worker")]
    clock.advance(minutes=5)
    heartbeats_arrive = SimpleNamespace(sleep=lambda _: list(map(nodes.report_alive, workers)))
    monkeypatch.setattr("steadybeat.tasks.execution.parts.time", heartbeats_arrive)
    assert addressees() == ["other", "worker"]


@pytest.mark.parametrize("name", ["worker", "other"])
def test_a_broadcast_that_finds_no_worker_is_for_the_one_that_took_it(clock, name):
    engine.stay_alive(clock, 60, Node(role=NodeKind.WORKER, name=name, queues=["default"]))
    assert addressees(queue="billing") == ["worker"]


@pytest.mark.parametrize("stopping", [["other"], ["other", "worker"]])
def test_a_worker_that_stops_before_it_takes_its_part_is_left_out(clock, stopping):
    workers = {name: Node(role=NodeKind.WORKER, name=name) for name in ("other", "worker")}
    engine.stay_alive(clock, 60, workers["other"])
    nodes.report_alive(workers["worker"])
    engine.define(broadcast=True)
    claim = engine.claim(engine.run_now())
    batch = shard_parts(claim)
    parts.store_new_parts(claim, 0, batch)
    parts.spread(claim, Outcome(Status.SUCCEEDED), [], {batch[0].level: 2})
    for name in stopping:
        nodes.report_stopping(workers[name])
    reaping.reap()

    [part] = Part.objects.all()
    assert (part.item["parameter"], part.status) == ("worker", "lost" if "worker" in stopping else "queued")
    assert [line.text for line in queries.log_of(claim.run)] == ["Left out other, which is stopping."]
