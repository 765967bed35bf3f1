"""Nothing alerts because of a hold, and what is really wrong still does."""

import pytest

import steadybeat
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Status
from tests.support import engine, waits
from tests.support.alerting import raised

NOOP = {"executor": "noop"}


def hold(**options):
    holding.hold(actor="ann", **options)


def release(**options):
    holding.release(actor="ann", **options)


@pytest.mark.every_database
def test_a_long_hold_raises_nothing_until_work_is_late_after_it(clock):
    clock.set("00:00:30")
    for misfire in "once", "skip", "all":
        engine.define(misfire, "0 * * * *", misfire=misfire, alerts={"stale_after": "90m"})
    engine.define("sent", "0 0 1 1 *")
    engine.define("expiring", expires="1m")
    engine.define("enqueued", overlap="allow")
    engine.define("queued", "* * * * *", overlap="queue")
    engine.define("retrying", "0 * * * *", retry={"attempts": 2, "delay": "1s"})
    engine.define("flow", "0 * * * *", None, steps={"a": NOOP}, locks=["till"], alerts={"slow_after": "1h"})
    waits.start()
    engine.execute(engine.run_now("retrying"), Status.FAILED)
    for name in "sent", "expiring", *["queued"] * 5:
        engine.run_now(name)
    engine.tick()
    hold()
    steadybeat.enqueue("enqueued", {})
    for time in "01:30", "05:30":
        clock.set(time)
        waits.reap()
        assert raised() == []
    release()
    assert raised() == []
    engine.tick()
    engine.stay_alive(clock, 10)
    assert raised() == []
    clock.set("06:30")
    assert (raised("sent"), raised("enqueued"), "stale" in raised()) == (["overdue"], ["overdue"], False)


def test_a_run_that_waits_for_a_held_workflows_lock_is_not_overdue(clock):
    engine.define("flow", executor=None, steps={"a": NOOP}, locks=["till"], team="a")
    engine.define(locks=["till"])
    waits.start()
    hold(team="a")
    engine.claim(engine.run_now())
    clock.set("02:00")
    assert raised() == []
    release(team="a")
    assert raised() == []
    clock.set("03:00")
    assert raised("job") == ["overdue"]


def test_failures_and_hanging_bodies_still_alert(clock):
    engine.define()
    engine.define("hanging", alerts={"slow_after": "1h"})
    failing = engine.claim(engine.run_now())
    engine.claim(engine.run_now("hanging"))
    hold()
    engine.report(failing, Status.FAILED)
    clock.set("02:00")
    assert raised() == ["failed", "slow"]


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_deadline_moves_by_as_long_as_the_hold_delayed_its_slot(clock, succeeds):
    alerts = {"overdue": False, "slow_after": "off", "finish_by": "06:00"}
    engine.define(schedule="0 2 * * *", alerts=alerts)
    engine.define("follower", "after job", alerts=alerts)
    hold()
    clock.set("06:00")
    assert raised() == []
    clock.set("07:00")
    release()
    claim = engine.claim(*engine.tick())
    clock.set("10:59")
    assert raised() == []
    if succeeds:
        engine.report(claim)
        engine.tick_and_execute()
    clock.set("11:00")
    assert raised() == ([] if succeeds else ["late", "late"])
