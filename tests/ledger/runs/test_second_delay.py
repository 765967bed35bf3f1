"""A second-delay job never overlaps itself, never starts early and never stalls."""

import pytest

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger import operations
from steadybeat.ledger.models import Status
from steadybeat.ledger.upkeep import pruning, reaping
from tests.support import engine
from tests.support.clock import at
from tests.support.engine import define, job, runs, statuses, tick, tick_and_execute

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("claim_path")]


@pytest.mark.parametrize("ending", ["succeeded", "failed", "lost", "cancelled"])
def test_the_delay_counts_from_the_end_of_a_cycle_however_it_ended(clock, ending):
    define(schedule="delay 2s")
    [run] = tick()
    claim = None if ending == "cancelled" else engine.claim(run)
    engine.stay_alive(clock, 30)
    assert job().next_run_at is None
    if ending == "lost":
        reaping.reap()
    elif ending == "cancelled":
        operations.cancel(run.id, actor="test")
    else:
        engine.report(claim, Status(ending))
    assert statuses() == [ending]
    assert job().next_run_at == at("00:00:32")


def test_resume_run_now_and_edits_cannot_fork_the_chain(clock):
    define(schedule="delay 2s")
    claim = engine.claim(tick()[0])
    operations.pause("job", actor="test")
    operations.resume("job", actor="test")
    define(schedule="delay 3s")
    assert operations.run_now("job", actor="test").status == "skipped"
    clock.advance(seconds=10)
    assert tick() == []
    engine.report(claim)

    operations.pause("job", actor="test")
    assert operations.resume("job", actor="test").next_run_at == at("00:00:13")
    manual = operations.run_now("job", actor="test")
    assert job().next_run_at is None
    clock.advance(seconds=10)
    engine.execute(manual)
    assert job().next_run_at == at("00:00:23")


def test_a_retry_belongs_to_its_cycle(clock):
    define(schedule="delay 1s", retry={"attempts": 2, "delay": "30s"})
    tick_and_execute(Status.FAILED)
    clock.advance(seconds=29)
    assert tick() == []
    clock.advance(seconds=1)
    assert [run.attempt for run in tick_and_execute()] == [2]
    assert job().next_run_at == at("00:00:31")


def test_an_outage_costs_no_missed_record(clock):
    define(schedule="delay 1s")
    clock.advance(days=3)
    tick_and_execute()
    assert statuses() == ["succeeded"]


def test_overlap_allow_is_refused(clock):
    with pytest.raises(InvalidJobError, match="never overlaps itself"):
        define(schedule="delay 1s", overlap="allow")


def test_daily_counts_follow_the_jobs_zone_and_outlive_its_history(clock):
    clock.set("2026-06-01 23:40+09:00")
    define(schedule="delay 1m", timezone="Asia/Tokyo", keep_runs=0)
    for cycle in range(32):
        tick_and_execute(Status.FAILED if cycle % 4 == 0 else Status.SUCCEEDED)
        clock.advance(minutes=1)
    pruning.prune()
    assert len(runs()) == 10
    assert (job().tally(clock.now, days_ago=1), job().tally(clock.now)) == ((20, 15, 5), (12, 9, 3))
    clock.advance(days=1)
    assert (job().tally(clock.now, days_ago=1), job().tally(clock.now)) == ((12, 9, 3), (0, 0, 0))
