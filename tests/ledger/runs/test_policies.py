"""Retries, overlap, locks, expiry, cancelling and backfill."""

from contextlib import suppress
from datetime import timedelta

import pytest

from steadybeat.executors.jobs.run_policy import Retry
from steadybeat.ledger import operations
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Status
from steadybeat.ledger.slots.backfills import backfill
from steadybeat.ledger.upkeep import pruning, reaping
from tests.support.clock import at
from tests.support.engine import claim, define, job, report, run_now, runs, statuses, tick, tick_and_execute

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("claim_path")]


def test_each_attempt_is_a_run_and_the_waits_grow_up_to_the_cap(clock):
    define(schedule="at 2026-06-01 00:00:01", retry={"attempts": 4, "delay": "10s", "backoff": 3, "max_delay": "1m"})
    clock.advance(seconds=1)
    for wait in (10, 30, 60):
        tick_and_execute(Status.FAILED)
        assert job().failure_streak == 0
        clock.advance(seconds=wait - 0.001)
        assert tick() == []
        clock.advance(seconds=0.001)
    tick_and_execute(Status.FAILED)
    assert [(run.attempt, run.retried) for run in runs()] == [(1, True), (2, True), (3, True), (4, False)]
    assert len({run.idempotency_key(job()) for run in runs()}) == 1
    assert (job().failure_streak, job().unfinished) == (1, 0)


def test_with_unlimited_retries_each_failure_counts(clock):
    define(retry={"attempts": "unlimited", "delay": 0})
    run_now()
    for _ in range(5):
        tick_and_execute(Status.FAILED)
    assert job().failure_streak == 5
    assert Retry(attempts="unlimited", backoff=2).wait_after(10**6) == timedelta(hours=1)


def test_overlap_queue_runs_every_slot_in_order_one_at_a_time(clock):
    define(schedule="every 1m", overlap="queue")
    clock.set("00:01")
    first = claim(tick()[0])
    for time in ("00:02", "00:03"):
        clock.set(time)
        assert tick() == []
    report(first)
    assert [[run.scheduled_for for run in tick_and_execute()] for _ in range(3)] == [[at("00:02")], [at("00:03")], []]


def test_overlap_replace_starts_the_newest_once_the_old_run_has_ended(clock):
    define(overlap="replace")
    old = claim(run_now())
    run_now(), run_now()
    assert tick() == []
    assert runs()[0].cancel_at == at("00:00:10")
    report(old, Status.CANCELLED)
    tick_and_execute()
    assert [(run.status, run.reason) for run in runs()] == [
        *[("cancelled", "replaced by a newer run")] * 2,
        ("succeeded", ""),
    ]
    assert (job().unfinished, job().held) == (0, 0)


def test_a_cancelled_run_is_neither_claimed_nor_retried(clock):
    define(overlap="allow", retry={"attempts": 3})
    queued, running = run_now(), claim(run_now())
    for run in (queued, running.run):
        operations.cancel(run.id, actor="operator")
    assert claim(queued) is None
    report(running, Status.FAILED)
    assert [(run.status, run.reason) for run in runs()] == [("cancelled", "cancelled by operator")] * 2
    with pytest.raises(RefusedError, match="already ended"):
        operations.cancel(queued.id, actor="operator")


def test_jobs_that_share_a_lock_take_turns_in_order_of_arrival(clock):
    define("holder", locks=["a"])
    define("waiter", locks=["b", "a"])
    define("unrelated", locks=["c"])
    holding = claim(run_now("holder"))
    assert claim(run_now("waiter")) is None
    assert claim(run_now("unrelated"))
    assert tick() == []
    assert runs("waiter")[0].reason == 'waiting for the lock "a"'

    report(holding)
    assert claim(run_now("holder")) is None
    for expected in ("waiter", "holder"):
        assert [run.job.name for run in tick_and_execute()] == [expected]


def test_runs_that_waited_too_long_for_a_worker_expire_with_the_reason(clock):
    clock.set("00:30")
    define(schedule="@hourly", expires="50m")
    sent = []
    for hour in range(1, 7):
        clock.set(f"0{hour}:00")
        reaping.reap()
        sent += tick()
    clock.set("06:10")
    assert [claimed.run.scheduled_for for run in sent if (claimed := claim(run))] == [at("06:00")]
    assert [(run.status, run.reason) for run in runs()[:5]] == [("missed", "expired before a worker started it")] * 5


def test_a_worker_does_not_start_a_run_that_has_just_expired(clock):
    define(expires="1m")
    run = run_now()
    clock.advance(minutes=1)
    assert claim(run) is None
    assert statuses() == ["missed"]


def test_backfill_runs_what_has_not_succeeded_behind_the_regular_slots(clock):
    clock.set("02:30")
    define(schedule="@hourly")
    for time, status in (("03:00", Status.SUCCEEDED), ("04:00", Status.FAILED)):
        clock.set(time)
        tick_and_execute(status)
    plan = backfill("job", at("01:00"), at("09:00"), actor="test", dry_run=True)
    assert (plan.slots, plan.left_out, len(runs())) == ([at("01:00"), at("02:00"), at("04:00")], [at("03:00")], 2)

    backfill("job", at("01:00"), at("09:00"), actor="test")
    assert backfill("job", at("01:00"), at("09:00"), actor="test").slots == []
    first = claim(tick()[0])
    clock.set("05:00")
    assert tick() == []
    report(first)
    order = [(run.scheduled_for, run.attempt) for _ in range(3) for run in tick_and_execute()]
    assert order == [(at("05:00"), 1), (at("02:00"), 1), (at("04:00"), 2)]


def test_backfill_keeps_to_its_concurrency(clock):
    clock.set("09:30")
    define(schedule="@hourly")
    with pytest.raises(RefusedError, match="overlap: allow"):
        backfill("job", at("01:00"), at("09:00"), actor="test", concurrency=3)
    define(schedule="@hourly", overlap="allow")
    backfill("job", at("01:00"), at("07:00"), actor="test", concurrency=3)
    assert [len(tick_and_execute()) for _ in range(4)] == [3, 3, 1, 0]


def test_backfill_into_pruned_history_needs_force(clock):
    define(schedule="every 1m", keep_runs=0)
    for _ in range(15):
        clock.advance(minutes=1)
        tick_and_execute()
    operations.pause("job", actor="test")
    clock.advance(minutes=5)
    pruning.prune()
    with pytest.raises(RefusedError, match="pruned up to 2026-06-01 00:05"):
        backfill("job", at("00:05"), at("00:16"), actor="test")
    assert backfill("job", at("00:06"), at("00:16"), actor="test", dry_run=True).slots == [at("00:16")]
    assert backfill("job", at("00:05"), at("00:16"), actor="test", force=True).slots == [at("00:05"), at("00:16")]


@pytest.mark.parametrize(("schedule", "skips"), [("every 5s", 1), ("every 0.25s", 0)])
def test_a_slot_in_whole_seconds_is_skipped_once_unless_it_could_mean_another(clock, schedule, skips):
    clock.advance(seconds=0.125)
    shown = define(schedule=schedule).next_run_at.replace(microsecond=0)
    for _ in range(3):
        with suppress(operations.SlotChangedError):
            operations.skip_next("job", actor="test", slot=shown)
    assert statuses() == ["skipped"] * skips
