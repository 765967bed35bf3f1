import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.models import Job, LogLine, Run, Status
from steadybeat.ledger.runs import creation, logs
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import pruning
from tests.support import engine
from tests.support.engine import define, job, runs, statuses, tick_and_execute

pytestmark = pytest.mark.every_database


def cycles(clock, *outcomes):
    for status in outcomes:
        tick_and_execute(status)
        clock.advance(seconds=1)


def prune_all(clock):
    clock.advance(minutes=2)
    while pruning.prune():
        pass


@pytest.mark.parametrize(("keep", "succeeded", "failed"), [(12, 12, 2), (1, 10, 1), (0, 10, 0), ("all", 20, 2)])
def test_failures_are_kept_apart_and_the_last_ten_results_always(clock, keep, succeeded, failed):
    define(schedule="delay 1s", keep_runs=keep)
    cycles(clock, *[Status.FAILED] * 2, *[Status.SUCCEEDED] * 20)
    newest = runs()[-1]
    prune_all(clock)
    assert statuses() == ["failed"] * failed + ["succeeded"] * succeeded
    assert runs()[-1] == newest
    assert job().prune_at is None


def test_a_run_stays_a_minute_for_whoever_waits_on_it(clock):
    define(schedule="delay 1s", keep_runs=0)
    cycles(clock, *[Status.SUCCEEDED] * 15)
    Job.objects.update(prune_at=clock.now)
    pruning.prune()
    assert len(runs()) == 15
    prune_all(clock)
    assert len(runs()) == 10


def test_a_large_history_goes_in_bounded_batches_and_spares_unfinished_runs(clock):
    define(keep_runs="all")
    running = engine.claim(operations.run_now("job", actor="test")).run
    with transaction() as txn:
        locked = txn.lock_job_named("job")
        old = [creation.new_run(txn, locked, "manual", None, status="succeeded", stage="done") for _ in range(2500)]
        logs.append(txn, old[0], [logs.Line(txn.now, 20, "old")])
    define(keep_runs=300)
    clock.advance(minutes=2)
    sizes = []
    while pruning.prune():
        sizes.append(Run.objects.count())
    assert sizes == [1501, 501, 301]
    assert runs()[0] == running
    assert not LogLine.objects.exists()
