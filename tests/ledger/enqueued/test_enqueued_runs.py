"""Enqueued runs in the ledger, with beat and worker played by hand."""

from datetime import timedelta

import pytest
from django.db import connection, transaction

from steadybeat import cancel_enqueued, enqueue, enqueue_many
from steadybeat.executors.outcome import Outcome
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.models import Job, Place, Run, Status
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.upkeep import edits, reaping
from tests.support import engine
from tests.support.engine import claim, define, drain, end_pulled, job, pull, report, runs, statuses, tick

pytestmark = pytest.mark.every_database


def numbers(started):
    return [run.parameters["n"] for run in started]


def test_a_rollback_leaves_nothing_nor_does_that_of_a_savepoint(db):
    define()
    with transaction.atomic():
        enqueue("job", {"n": 1})
        with transaction.atomic():
            enqueue("job", {"n": 2}, key="k")
            enqueue_many("job", [{"n": 3}])
            transaction.set_rollback(True)
        enqueue("job", {"n": 4}, key="k")
    with transaction.atomic():
        enqueue("job", {"n": 5})
        assert cancel_enqueued("job", key="k") == 1
        transaction.set_rollback(True)
    assert numbers(drain()) == [1, 4]


def test_the_callers_transaction_gets_no_idle_timeout(db):
    if connection.vendor != "postgresql":
        pytest.skip("only PostgreSQL sets one for a transaction")
    with transaction.atomic(), connection.cursor() as cursor:
        enqueue("noop", key="k")
        cursor.execute("SHOW idle_in_transaction_session_timeout")
        assert cursor.fetchone() == ("0",)


@pytest.mark.parametrize("overlap", ["allow", "skip"])
def test_runs_go_by_priority_then_by_age_and_are_counted(db, overlap):
    define(overlap=overlap)
    for n, priority in enumerate([0, -100, 100, 0, 1]):
        enqueue("job", {"n": n}, priority=priority)
    assert numbers(drain()) == [2, 4, 0, 3, 1]
    ended = job()
    assert (ended.total_triggered, ended.total_succeeded, ended.finished_kept) == (5, 5, 5)
    assert (ended.unfinished, ended.replays, ended.last_status) == (0, 0, "succeeded")


def test_jobs_take_turns_and_other_queues_are_left_alone(db):
    for name, queue in [("a", None), ("b", None), ("c", "other")]:
        define(name, overlap="allow", queue=queue)
    enqueue_many("a", [{"n": "a"}] * 4)
    enqueue_many("c", [{"n": "c"}])
    enqueue_many("b", [{"n": "b"}] * 2)
    assert "".join(numbers(drain())) == "ababaa"
    assert numbers(drain("other")) == ["c"]


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace"])
def test_runs_that_may_not_overlap_take_turns_with_slots_and_none_is_skipped(clock, overlap):
    define(schedule="every 1m", overlap=overlap)
    engine.tick_and_execute()
    enqueue_many("job", [{"n": 1}, {"n": 2}, {"n": 3}])
    [first] = pull(room=5)
    assert pull() == []
    clock.advance(minutes=1)
    assert tick() == []
    assert [engine.execute(run).trigger for run in end_pulled([first])] == ["schedule"]
    assert numbers(engine.tick_and_execute()) == [2]
    assert numbers(drain()) == [3]
    assert set(statuses()) == {"succeeded"}


def test_a_change_to_taking_turns_waits_for_the_runs_under_way(db):
    define(overlap="allow")
    enqueue_many("job", [{"n": 1}, {"n": 2}, {"n": 3}])
    running = pull(room=2)
    define(overlap="queue")
    assert pull() == []
    assert end_pulled(running[:1]) == []
    assert numbers(end_pulled(running[1:])) == [3]


def test_a_delayed_run_starts_at_its_time(clock):
    define()
    enqueue("job", {"n": 1}, delay="3d")
    enqueue("job", {"n": 2}, at=clock.now + timedelta(days=1))
    enqueue("job", {"n": 3}, at=clock.now - timedelta(days=1))
    assert numbers(drain()) == [3]
    clock.advance(days=3, microseconds=-1)
    assert numbers(drain()) == [2]
    clock.advance(microseconds=1)
    assert numbers(drain()) == [1]


@pytest.mark.parametrize("overlap", ["allow", "skip"])
def test_one_run_waits_for_a_key_and_runs_of_a_key_never_overlap(db, overlap):
    define(overlap=overlap)
    first = enqueue("job", {"n": 1}, key="k")
    assert enqueue("job", {"n": 2}, key="k") == first
    running = pull()
    second = enqueue("job", {"n": 3}, key="k")
    assert second != first
    assert pull() == []
    assert enqueue("job", {"n": 4}, key="k") == second
    assert numbers(map(engine.execute, end_pulled(running))) == [3]
    assert numbers(runs()) == [1, 3]
    assert not Place.objects.exists()


def test_a_run_that_waits_for_its_key_does_not_hold_up_other_keys(db):
    define(overlap="allow")
    enqueue("job", {"n": 1}, key="k")
    pull()
    enqueue_many("job", [{"n": "k"}, {"n": "K"}, {"n": "k"}, {"n": "k "}], key=lambda each: each["n"])
    assert numbers(drain()) == ["K", "k "]


def test_debounce_replaces_the_settings_and_postpones_up_to_ten_times(clock):
    define(overlap="allow")
    began = clock.now
    for n in range(15):
        enqueue("job", {"n": n}, key="k", debounce="30s")
        assert drain() == []
        clock.advance(seconds=20)
    assert clock.now - began == timedelta(minutes=5)
    assert numbers(drain()) == [14]


def test_a_call_without_debounce_leaves_a_debounced_run_as_it_is(clock):
    define(overlap="allow")
    enqueue("job", {"n": 1}, key="k", delay="5s")
    enqueue("job", {"n": 2}, key="k", debounce="30s")
    enqueue("job", {"n": 3}, key="k")
    clock.advance(seconds=29)
    assert drain() == []
    clock.advance(seconds=1)
    assert numbers(drain()) == [2]


def test_debounce_also_postpones_a_run_that_waits_at_the_gate(clock):
    define(overlap="allow")
    enqueue("job", {"n": 1}, key="k")
    running = pull()
    enqueue("job", {"n": 2}, key="k")
    pull()
    enqueue("job", {"n": 3}, key="k", debounce="30s")
    assert [claim(run) for run in end_pulled(running)] == [None]
    clock.advance(seconds=30)
    assert numbers(drain()) == [3]


@pytest.mark.parametrize("overlap", ["allow", "skip"])
def test_cancelling_ends_what_waits_at_any_stage_and_frees_the_key(clock, overlap):
    define(overlap=overlap, retry={"attempts": 2, "delay": "1m"})
    enqueue("job", {"n": 1}, key="retry")
    end_pulled(pull(), Status.FAILED)
    enqueue("job", {"n": 2}, key="gate")
    running = pull()
    enqueue("job", {"n": 3}, key="gate")
    pull()
    enqueue("job", {"n": 4}, key="delayed", delay="1m")
    enqueue("job", {"n": 5}, key="pending")
    keys = ["retry", "gate", "delayed", "pending"]
    assert [cancel_enqueued("job", key=key) for key in keys * 2] == [1] * 4 + [0] * 4
    enqueue("job", {"n": 6}, key="gate")
    reaping.reap()
    end_pulled(running)
    clock.advance(minutes=2)
    assert numbers(drain()) == [6]
    sweeping.Sweeper().sweep()
    assert [run.cause for run in runs(status="cancelled")] == ["application"] * 4
    assert (job().total_triggered, job().finished_kept, job().unfinished) == (7, 7, 0)


def test_a_retry_keeps_its_parameters_priority_and_idempotency_key(clock):
    define(overlap="allow", retry={"attempts": 2, "delay": "1m"})
    handle = enqueue("job", {"n": 1}, priority=3)
    end_pulled(pull(), Status.FAILED)
    assert (drain(), handle.status) == ([], "queued")
    clock.advance(minutes=1)
    [retry] = drain()
    assert (retry.parameters, retry.enqueue_priority, retry.attempt) == ({"n": 1}, 3, 2)
    assert (retry.idempotency_key(job()), handle.status) == (handle.id, "succeeded")


def test_runs_wait_while_their_job_is_paused_even_after_leaving_their_line(db):
    define()
    enqueue_many("job", [{"n": 1}, {"n": 2}, {"n": 3}])
    running = pull()
    pull()
    operations.pause("job", actor="test")
    assert [claim(run) for run in end_pulled(running)] == [None]
    assert (drain(), job().unfinished) == ([], 0)
    operations.resume("job", actor="test")
    assert numbers(drain()) == [2, 3]


def test_an_expired_run_is_missed_and_the_next_one_starts(clock):
    define(overlap="allow", expires="1m")
    enqueue("job", {"n": 1})
    enqueue("job", {"n": 2}, delay="2m")
    clock.advance(minutes=2)
    assert numbers(drain()) == [2]
    assert statuses() == ["missed", "succeeded"]


def test_retiring_a_job_cancels_its_runs_even_those_that_commit_later(db):
    define(overlap="allow")
    enqueue("job", delay="1h")
    engine.retire("job")
    assert statuses() == ["cancelled"]
    define(overlap="allow")
    enqueue("job")
    Job.objects.update(retired_at=job().created_at)
    assert drain() == []
    sweeping.Sweeper().sweep()
    assert statuses() == ["cancelled"] * 2


def test_a_retired_jobs_backlog_is_cancelled_in_bulk_and_counted_and_later_runs_are_spared(clock, monkeypatch):
    monkeypatch.setattr(finishing, "CANCELS_AT_ONCE", 1)
    define()
    enqueue_many("job", [{"n": 1}] * 6)
    enqueue("job", {"n": 2}, key="k", delay="1h")
    running = pull()
    pull()
    engine.retire("job")
    clock.advance(seconds=1)
    define()
    enqueue("job", {"n": 3})
    edits.apply_to_waiting_runs(lambda job: ("default", "default"))
    assert [run.cause for run in runs(status="cancelled")] == ["retired"] * 6
    engine.follow_edits()
    enqueue("job", {"n": 4}, key="k")
    end_pulled(running)
    assert sorted(numbers(drain())) == [3, 4]
    assert (job().total_triggered, job().finished_kept, job().unfinished, job().withdrawn_at) == (9, 9, 0, None)


def test_runs_whose_job_has_vanished_are_cancelled_and_give_up_their_places(clock):
    define(overlap="allow", locks=["bank"])
    enqueue_many("job", [{}] * 3)
    enqueue("job", key="k", delay="1s")
    running = pull()
    pull()
    end_pulled(running)  # This grants the lock to the second, which is now in the outbox.
    Job.objects.all()._raw_delete(connection.alias)
    clock.advance(seconds=5)
    assert (tick(), sweeping.line_up_due_runs()) == ([], [])
    sweeping.Sweeper().sweep()
    assert [(run.cause, run.line, run.key_digest) for run in Run.objects.exclude(status="succeeded")] == [
        ("deleted", None, None)
    ] * 3
    assert not Place.objects.exists()


def test_a_success_ends_the_streak_of_failures(db):
    define(overlap="allow")
    enqueue_many("job", [{}] * 4)
    first, second, third, fourth = pull(room=4)
    end_pulled([first, second], Status.FAILED)
    engine.puller().exchange([Ended(third, Outcome(Status.SUCCEEDED))], None)
    report(fourth, Status.FAILED)
    assert (job().failure_streak, job().total_succeeded, job().total_failed) == (1, 1, 3)


def test_an_exchange_that_is_repeated_returns_the_same_claim(db):
    define(overlap="allow")
    enqueue_many("job", [{"n": 1}, {"n": 2}, {"n": 3}])
    process = engine.puller()
    ended = [Ended(each, Outcome(Status.SUCCEEDED)) for each in pull()]
    claimant = engine.claimant(task_id=ended[0].claim.run.id)
    for _ in range(2):
        assert numbers(each.run for each in process.exchange(ended, claimant).claims) == [2]
    process.update_counts()
    assert (statuses(), job().total_succeeded) == (["succeeded", "running", "queued"], 1)


def test_beat_admits_plain_tasks_by_priority_and_only_a_window_of_them(db, monkeypatch):
    monkeypatch.setattr(sweeping, "PLAIN_WINDOW", 2)
    define(executor="celery:shop.task", overlap="allow")
    enqueue("job", {"args": ["low"]})
    enqueue_many("job", [{"args": [n]} for n in range(3)], priority=1)
    sweeper = sweeping.Sweeper()
    first, second = (run for _, run in sweeper.sweep().outgoing)
    assert (drain(), sweeper.sweep().outgoing) == ([], [])
    engine.execute(first)
    assert [run.parameters["args"] for _, run in sweeper.sweep().outgoing] == [[2], ["low"]]
    assert (second.parameters, Run.objects.filter(stage="pending").count()) == ({"args": [1]}, 0)


def test_plain_tasks_that_take_turns_go_by_priority(db):
    define(executor="celery:shop.task")
    priorities = [0, -5, 9, 9, 50, -50, 100, 20]
    for priority in priorities:
        enqueue("job", priority=priority)
    sweeper = sweeping.Sweeper()
    started = []
    for _ in priorities:
        outgoing = [run for _ in range(3) for _, run in sweeper.sweep().outgoing]
        [run] = outgoing or tick()
        started.append(engine.execute(run).enqueue_priority)
    assert started == sorted(priorities, reverse=True)
