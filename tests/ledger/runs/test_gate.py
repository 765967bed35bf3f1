"""What keeps a run from starting: locks, a deleted namesake, a policy that cannot be read."""

import json
import threading
import uuid
from dataclasses import replace

import pytest
from django.db import connections

from steadybeat.executors.outcome import Outcome
from steadybeat.ledger import operations
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.limits.needs import Need
from steadybeat.ledger.models import Job, Node, NodeKind, Place, Run, Status
from steadybeat.ledger.runs import places
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import batches, pruning, reaping, unreadable
from tests.support import engine, periodic
from tests.support.alerting import raised
from tests.support.engine import claim, define, follow_edits, job, report, run_now, runs, statuses, tick
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("claim_path")]


def blocked(name):
    run = run_now(name)
    assert claim(run) is None
    return run


def test_a_freed_lock_is_kept_for_its_oldest_waiter_however_long_that_takes_to_start(clock):
    define(locks=["a"], overlap="allow")
    holding, first = claim(run_now()), blocked("job")
    report(holding)
    later = [blocked("job") for _ in range(3)]
    assert [run.id for _ in range(4) for run in engine.tick_and_execute()] == [run.id for run in (first, *later)]
    assert not Place.objects.exists()


def test_waiters_go_by_age_whichever_reached_a_worker_first(clock):
    define(locks=["a"], overlap="allow")
    holding, waiters = claim(run_now()), [run_now() for _ in range(3)]
    assert not any(map(claim, reversed(waiters)))
    report(holding)
    assert [run.id for _ in range(3) for run in engine.tick_and_execute()] == [run.id for run in waiters]


def test_a_run_that_needs_two_locks_starts_when_both_are_free_and_says_which_it_lacks(clock):
    for name, locks in (("a", ["a"]), ("b", ["b"]), ("both", ["a", "b"])):
        define(name, locks=locks)
    with_a, with_b, both = claim(run_now("a")), claim(run_now("b")), blocked("both")
    report(with_a)
    assert (tick(), runs("both")[0].reason) == ([], 'waiting for the lock "b"')
    behind = blocked("a")
    operations.cancel(both.id, actor="test")
    assert [run.id for run in tick()] == [behind.id]
    report(with_b)
    assert tick() == []


def test_a_name_with_several_places_admits_that_many(clock):
    define(overlap="allow")
    waiting, granted = [run_now() for _ in range(5)], []
    for run in waiting:
        with transaction() as txn:
            granted.append(places.request(txn, txn.lock_run(run.job_id, run.id)[1], [Need("bank", 2)]))
    assert granted == [True, True, False, False, False]
    operations.cancel(waiting[0].id, actor="test")
    assert [run.stage for run in runs()] == ["done", "unsent", "unsent", "blocked", "blocked"]


def test_a_waiter_that_was_locked_when_its_place_came_free_still_gets_it(clock, vendor):
    if vendor == "sqlite":
        pytest.skip("has one writer at a time")
    define("holder", locks=["a"]), define("waiter", locks=["a"])
    holding, waiter = claim(run_now("holder")), blocked("waiter")
    with transaction() as txn:
        txn.lock_run(waiter.job_id, waiter.id)
        finisher = threading.Thread(target=lambda: (report(holding), connections.close_all()))
        finisher.start()
        finisher.join()
    assert statuses("holder") == ["succeeded"]
    blocked("holder")
    reaping.reap()
    assert [run.id for run in tick()] == [waiter.id]


def test_runs_that_no_worker_can_take_give_their_lock_to_the_others(clock):
    define("holder", locks=["a"]), define("other", locks=["a"])
    define("stranded", locks=["a"], overlap="allow", queue="gone")
    holding = claim(run_now("holder"))
    blocked("stranded"), blocked("stranded"), blocked("other")
    report(holding)
    assert [run.queue for run in tick()] == ["gone"]
    engine.stay_alive(clock, 21, Node(role=NodeKind.WORKER, name="worker", queues=["default"]))
    reaping.reap()
    assert claim(runs("other")[0])
    assert claim(runs("stranded")[0]) is None


def test_a_worker_that_lacks_the_executor_does_not_sit_on_the_lock(clock):
    define(locks=["a"], overlap="allow")
    holding, first, second = claim(run_now()), blocked("job"), blocked("job")
    report(holding)
    assert engine.claim(first, lacks='executor "noop"') is None
    assert claim(second)


def test_waiters_follow_an_edit_of_the_locks(clock):
    define("holder", locks=["a"]), define(locks=["a"])
    claim(run_now("holder")), blocked("job")
    define(locks=["b"])
    follow_edits()
    assert [run.status for run in engine.tick_and_execute()] == ["succeeded"]


@pytest.mark.parametrize(
    ("policy", "is_taken"),
    [({"locks": ["a"]}, True), ({"locks": ["a"], "queue": "other"}, False), ({"locks": ["a"], "expires": "1s"}, False)],
)
def test_the_process_that_frees_a_lock_takes_the_next_run_if_that_may_start_there(clock, policy, is_taken):
    define("holder", locks=["a"]), define(**policy)
    holding, waiter = claim(run_now("holder")), blocked("job")
    clock.advance(seconds=1)
    successor = replace(engine.claimant(), task_id=uuid.uuid4())
    following, parcels = next_run.report_run(holding, Outcome(Status.SUCCEEDED), [], None, successor)
    assert (statuses(), [run.id for _, run in parcels]) == (
        (["running"], []) if is_taken else (["queued"], [waiter.id])
    )
    again, _ = next_run.report_run(holding, Outcome(Status.SUCCEEDED), [], None, successor)
    assert [each and each.run.id for each in (following, again)] == [waiter.id if is_taken else None] * 2


@pytest.mark.parametrize("ending", ["reports", "is lost"])
def test_a_job_made_again_waits_for_the_run_of_its_deleted_namesake(clock, ending):
    define()
    old = claim(run_now())
    for _ in range(2):
        operations.delete("job", actor="test")
        define()
        blocked("job")
    assert "an earlier run under this name" in runs()[0].reason
    if ending == "reports":
        report(old)
    else:
        engine.stay_alive(clock, 21)
        reaping.reap()
    assert [run.status for run in engine.tick_and_execute()] == ["succeeded"]
    assert not job().follows_deleted
    assert not Place.objects.exists()


UNREADABLE = [
    '{"keep_runs":"all","overlap":"a newer rule"}',
    '{"keep_runs":"for a year"}',
    '{"keep_runs":"all","a_newer_limit":1}',
    '{"keep_runs":"all","retry":{"jitter":true}}',
    '{"keep_runs":"all"',
    "[]",
]


@pytest.mark.parametrize("stored", UNREADABLE)
def test_nothing_is_pruned_or_started_on_a_policy_that_cannot_be_read(clock, stored):
    define(keep_runs=0, overlap="allow")
    for _ in range(12):
        engine.execute(run_now())
    waiting = run_now()
    Job.objects.update(policy_json=stored)
    clock.advance(minutes=2)
    pruning.prune()
    assert (len(runs()), job().state(), raised()) == (13, "invalid", ["invalid"])
    assert claim(waiting) is None
    assert "cannot read its stored policy" in runs()[-1].reason
    with pytest.raises(RefusedError, match="cannot read"):
        run_now()

    define(keep_runs=0, overlap="allow")
    follow_edits()
    assert [run.id for run in engine.tick_and_execute()] == [waiting.id]


def test_a_beat_flags_what_it_cannot_read_and_a_newer_one_takes_the_flag_off(clock):
    readable = define(schedule="@hourly", locks=["a"]).policy_json
    Job.objects.update(policy_json=json.dumps({"locks": ["a"], "a_newer_limit": 1}))
    unreadable.review_policies()
    assert "(a_newer_limit); save the job again" in job().problem
    Job.objects.update(policy_json=readable)
    unreadable.review_policies()
    assert (job().state(), bool(job().next_run_at)) == ("active", True)


def test_a_mended_policy_needs_no_beat_for_a_manual_run(clock):
    define()
    Job.objects.update(policy_json="{")
    unreadable.review_policies()
    Job.objects.update(policy_json="{}")
    assert claim(run_now())
    assert not job().problem


def test_editing_a_periodic_task_does_not_write_a_guess_over_its_policy(clock):
    periodic.create(**periodic.every(5))
    Job.objects.update(policy_json=UNREADABLE[1])
    periodic.edit(description="edited")
    assert (job().description, job().policy_json, job().state()) == ("edited", UNREADABLE[1], "invalid")
    with pytest.raises(RefusedError, match="every key at once"):
        policies.set_policies("job", {"timeout": "1m"}, actor="test")
    assert not policies.set_policies("job", dict.fromkeys(policies.settable_on(job())), actor="test").problem


def test_one_run_that_cannot_be_ended_does_not_keep_the_others(clock):
    for name in ("damaged", "sound"):
        define(name)
        claim(run_now(name))
    with connections["default"].cursor() as cursor:
        cursor.execute(f"UPDATE {Run._meta.db_table} SET progress = '{{' WHERE job_id = %s", [job("damaged").pk])
    engine.stay_alive(clock, 21)
    reaping.reap()
    assert statuses("sound") == ["lost"]


def test_a_job_whose_row_is_locked_does_not_keep_the_reaper_from_the_others(clock, vendor):
    if vendor == "sqlite":
        pytest.skip("has one writer at a time")
    for name in ("busy", "free"):
        define(name)
        claim(run_now(name))
    seen = []

    def look_at_both():
        batches.for_each_run(Run.objects.order_by("id"), lambda txn, job, run: seen.append(job.name))
        connections.close_all()

    reaper = threading.Thread(target=look_at_both)
    with transaction() as txn:
        txn.lock_job(job("busy").pk)
        reaper.start()
        wait_for(lambda: seen)
    reaper.join()
    assert seen == ["free", "busy"]
