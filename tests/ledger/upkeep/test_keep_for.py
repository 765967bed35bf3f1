"""Runs that are kept by age."""

from datetime import timedelta

import pytest

from steadybeat import cancel_enqueued, enqueue, enqueue_many
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.models import CountDelta, Job, Run, Status
from steadybeat.ledger.upkeep import pruning, rollups
from tests.support import engine
from tests.support.engine import define, drain, job, runs, statuses

pytestmark = pytest.mark.every_database


def prune_after(clock, **duration):
    clock.advance(**duration)
    while pruning.prune():
        pass


def run_by_hand(times):
    for _ in range(times):
        engine.execute(engine.run_now())


def test_enqueued_runs_stay_a_week_from_their_end_and_leave_the_other_history_alone(clock, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 8)
    define(overlap="allow", keep_runs=11)
    run_by_hand(12)
    late = enqueue("job", delay="5d").id
    never = enqueue("job", delay="300d").id
    enqueue_many("job", [{}] * 20)
    drain()
    prune_after(clock, days=5)
    assert (len(runs(trigger="manual")), len(runs(trigger="enqueued"))) == (11, 22)
    drain()
    prune_after(clock, days=2)
    assert [str(run.id) for run in runs(trigger="enqueued")] == [str(late), str(never)]
    prune_after(clock, days=5)
    assert [str(run.id) for run in runs(trigger="enqueued")] == [str(never)]
    assert (len(runs(trigger="manual")), job().prune_at) == (11, None)
    assert rollups.totals().outcomes == {"succeeded": 33}


@pytest.mark.parametrize(
    ("policy", "after_an_hour", "after_a_month"),
    [({"keep_for": "1d"}, 13, 0), ({"keep_for": "1d", "keep_runs": 10}, 11, 0), ({"keep_runs": "all"}, 13, 13)],
)
def test_keep_for_and_keep_runs_combine(clock, policy, after_an_hour, after_a_month):
    define(**policy)
    run_by_hand(12)
    enqueue("job")
    drain()
    prune_after(clock, hours=1)
    assert len(runs()) == after_an_hour
    prune_after(clock, days=30)
    assert len(runs()) == after_a_month


def test_an_edit_of_keep_for_applies_to_a_quiet_job(clock):
    define("job", "0 0 1 1 *")
    run_by_hand(1)
    operations.skip_next("job", actor="test")
    define("job", "0 0 1 1 *", keep_for="2h")
    prune_after(clock, hours=1)
    assert statuses() == ["succeeded", "skipped"]
    prune_after(clock, hours=1)
    assert statuses() == ["skipped"]
    assert job().prune_at > clock.now + timedelta(days=100)


def test_a_deleted_job_goes_with_its_counts_and_with_runs_that_were_committed_late(clock):
    define(overlap="allow")
    enqueue("job", key="k")
    cancel_enqueued("job", key="k")
    enqueue("job")
    enqueue("job", delay="300d")
    uncommitted = runs(status=Status.QUEUED)
    operations.delete("job", actor="test")
    uncommitted[1].save()
    for _ in range(3):
        prune_after(clock, minutes=1)
    assert [model.objects.count() for model in (Job, Run, CountDelta)] == [0, 0, 0]

    define("other")
    kept = enqueue("other", delay="1d").id
    Run.objects.bulk_create(uncommitted)
    sweeping.Sweeper().sweep()
    clock.advance(minutes=1)
    rollups.advance()
    pruning.prune_records()
    assert [str(run.id) for run in Run.objects.all()] == [str(kept)]
