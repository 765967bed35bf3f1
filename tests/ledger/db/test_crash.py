"""PostgreSQL may lose a firing when it crashes, but never one whose run has started."""

import pytest

from steadybeat.ledger.db import database
from steadybeat.ledger.runs import outbox
from steadybeat.ledger.slots import firing
from tests.support import databases, engine
from tests.support.clock import Clock
from tests.support.own_servers import OwnPostgres


@pytest.fixture
def crash():
    with OwnPostgres() as server:
        databases.migrate(server.url)

        def crash():
            server.kill()
            server.start()
            databases.connect_to(server.url)

        yield crash


@pytest.mark.parametrize("take", [engine.claim, lambda run: outbox.begin_sending([run])], ids=["claimed", "sent"])
def test_a_slot_that_was_claimed_does_not_fire_again_and_one_that_was_not_has_one_run(crash, monkeypatch, take):
    clock = Clock(monkeypatch)
    engine.define("taken", "0 1 * * *")
    engine.define("waiting", "0 2 * * *")
    with database.own_connection():
        clock.set("01:00")
        [(_, taken)] = firing.fire_due_jobs()
        assert take(taken)
        clock.set("02:00")
        assert firing.fire_due_jobs()

    crash()
    firing.fire_due_jobs()

    assert [run.id for run in engine.runs("taken")] == [taken.id]
    assert engine.runs("taken")[0].stage in ("running", "sending")
    assert engine.statuses("waiting") == ["queued"]
