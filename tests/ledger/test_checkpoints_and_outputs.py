"""What the ledger keeps for `run.checkpoint` and `run.outputs`."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from steadybeat.errors import CheckpointError, IncompleteOutputError
from steadybeat.executors.history import Saved
from steadybeat.executors.outcome import Status, storable_value
from steadybeat.ledger import checkpoints
from steadybeat.ledger.models import Checkpoint, Run
from steadybeat.ledger.upkeep import pruning
from steadybeat.ledger.workflows.outputs import StoredOutputs
from steadybeat.tasks.execution.active_run import ActiveRun
from tests.support import engine


def key_of(claim):
    return claim.run.idempotency_key(claim.job)


@pytest.mark.every_database
def test_a_lost_run_may_finish_a_checkpoint_but_start_none_and_the_first_result_stays(clock):
    engine.define(retry={"attempts": 2, "delay": "0s"})
    lost = engine.claim(engine.run_now())
    engine.report(lost, Status.LOST)
    retry = engine.claim(engine.runs()[1])
    with pytest.raises(CheckpointError, match="declared lost"):
        checkpoints.find(lost, key_of(lost), "charge")
    assert checkpoints.find(retry, key_of(retry), "charge") is None
    first = Saved({"id": "é"}, True)
    assert checkpoints.save(lost, key_of(lost), "charge", first) == first
    assert checkpoints.save(retry, key_of(retry), "charge", Saved(2)) == first
    assert checkpoints.find(retry, key_of(retry), "Charge") is None


@pytest.mark.every_database
@pytest.mark.parametrize("schedule", ["manual", "0 1 1 1 *"])
def test_a_checkpoint_is_pruned_with_the_last_attempt(clock, schedule):
    job = engine.define(schedule=schedule, retry={"attempts": 2, "delay": "2d"}, keep_for="1d")
    clock.set(job.next_run_at or clock.now)
    first = engine.claim(engine.tick()[0] if job.next_run_at else engine.run_now())
    checkpoints.save(first, key_of(first), "charge", Saved(1))
    engine.report(first, Status.FAILED)

    def prune():
        clock.advance(days=3)
        while pruning.prune():
            pass

    prune()
    [retry] = engine.runs()
    claim = engine.claim(retry)
    assert checkpoints.find(claim, key_of(claim), "charge") == Saved(1)
    engine.report(claim)
    prune()
    assert (Run.objects.count(), Checkpoint.objects.count()) == (0, 0)


def test_a_checkpoint_does_not_wait_for_its_own_transaction_on_sqlite(db):
    engine.define()
    run = ActiveRun(engine.claim(engine.run_now())).run
    with transaction.atomic(), pytest.raises(CheckpointError, match="outside atomic"):
        run.checkpoint("charge", pytest.fail)


@pytest.mark.every_database
def test_a_distant_ancestor_takes_no_more_queries_than_a_parent(db):
    chain = {f"s{n}": {"executor": "noop", "after": [f"s{n - 1}"][:n]} for n in range(12)}
    engine.define(executor=None, steps=chain)
    workflow = engine.start_workflow(engine.run_now())
    for n in range(11):
        engine.execute(engine.steps(workflow)[f"s{n}"], output={"n": n})
    for n in (0, 10):
        outputs = StoredOutputs(engine.steps(workflow)["s11"])
        with CaptureQueriesContext(connection) as queries:
            assert outputs.read([f"s{n}"]) == {f"s{n}": {"n": n}}
        assert len(queries) == 2


@pytest.mark.parametrize("output", [["x" * 300_000], "x" * 300_000], ids=["list", "text"])
def test_a_follower_never_gets_a_cut_output(db, output):
    engine.define()
    claim = engine.claim(engine.run_now())
    claim.run.follows = {"job": "feed", "output": storable_value(output)}
    with pytest.raises(IncompleteOutputError, match='"feed" was not stored whole'):
        ActiveRun(claim).run.outputs.get("feed")
