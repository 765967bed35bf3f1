"""The project's tests. `by_pytest.py` and `by_django.py` run each inside a transaction, and some without one."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import TestCase

import steadybeat
from steadybeat import Executor, enqueue, run_job
from steadybeat.errors import DeadlockError, InvalidJobError, NotFoundError, RunFailedError
from steadybeat.ledger import operations
from steadybeat.testing import capture_enqueued, start_workflow
from tests.hosts.tested_host.jobs import Receipt, Shop
from tests.hosts.tested_host.models import Order
from tests.hosts.tested_host.tasks import charge, tally


def outputs(results):
    return [result.output if result.status == "succeeded" else result.reason for result in results]


def runs_are_listed_and_go_by_priority_with_what_they_enqueue(enqueued):
    first = enqueue(Receipt, {"order": 1, "then": 2}, key=1)
    enqueue(charge, {"args": ["a"], "kwargs": {"on": datetime(2030, 1, 1, tzinfo=UTC)}}, priority=2)
    enqueue(Receipt, {"order": 3}, priority=5)
    assert enqueue(Receipt, {"order": 9}, key=1) == first
    entry = enqueued.waiting[0]
    assert (entry.id, entry.job, entry.settings, entry.key) == (first.id, "receipt", {"order": 1, "then": 2}, "1")
    assert ([each.priority for each in enqueued.waiting], first.status) == ([0, 2, 5], "queued")
    results = enqueued.run()
    assert outputs(results) == [3, [0, 2030], 1, 2]
    assert [result.notes for result in results[:2]] == [["receipt 3"], ["charging a"]]
    assert (first.status, first.get(), enqueued.waiting) == ("succeeded", 1, [])


def what_is_invalid_rolled_back_or_cancelled_does_not_run(enqueued):
    with pytest.raises(InvalidJobError, match="order"):
        enqueue(Receipt, {"order": "many"})
    with transaction.atomic():
        kept = enqueue(Receipt, {"order": 1})
        with transaction.atomic():
            undone = enqueue("shop.names")
            transaction.set_rollback(True)
        for too_early in (kept.get, enqueued.run):
            with pytest.raises(DeadlockError):
                too_early()
    cancelled = enqueue(Receipt, {"order": 2}, key="k", delay="1h")
    assert steadybeat.cancel_enqueued(Receipt, key="k") == 1
    assert outputs(enqueued.run(delayed=True)) == [1]
    with pytest.raises(NotFoundError):
        undone.get()
    with pytest.raises(RunFailedError, match="cancelled"):
        cancelled.get()
    enqueue(Receipt, {"order": 3})
    enqueued.clear()
    assert enqueued.run() == []


def delays_and_debounce_go_by_the_time_that_the_test_lets_pass(enqueued):
    enqueue(Receipt, {"order": 1}, delay="3d")
    assert [each.delay for each in enqueued.waiting] == [timedelta(days=3)]
    assert enqueued.run() == enqueued.run(advance="2d") == []
    for order in (2, 3):
        enqueue(Receipt, {"order": order}, key="shop", debounce="1h")
        assert enqueued.run(advance="40m") == []
    assert outputs(enqueued.run(advance="1d")) == [3, 1]


def retries_are_attempts_of_their_own_after_their_delays(enqueued):
    flaky = enqueue("shop.flaky")
    enqueue(charge, {"args": ["a", 1]}, priority=-1)
    hopeless = enqueue(charge, {"args": ["b", 9]}, priority=-1)
    assert outputs(enqueued.run()) == ["ConnectionError: not yet", *["ConnectionError: no bank"] * 2]
    assert [each.attempt for each in enqueued.waiting] == [2, 2, 2]
    assert outputs(enqueued.run(advance=90)) == [[0, None], "ConnectionError: no bank"]
    with pytest.raises(TimeoutError):
        flaky.get(timeout=600)
    assert (hopeless.status, flaky.get(), enqueued.waiting) == ("failed", 3, [])


def djangos_tasks_run_and_have_their_results(enqueued):
    Order.objects.create(name="mine")
    result = tally.using(priority=3, run_after=datetime.now(UTC) + timedelta(hours=1)).enqueue("mine")
    assert [(each.job, each.priority) for each in enqueued.waiting] == [(tally.module_path, 3)]
    assert enqueued.run() == []
    assert [each.notes for each in enqueued.run(advance="1h")] == [["tallying"]]
    result.refresh()
    assert result.return_value == [result.id, 1]


def a_rate_holds_runs_back(enqueued):
    steadybeat.enqueue_many("shop.limited", [{}] * 5)
    assert [len(enqueued.run()), len(enqueued.run(advance=70)), len(enqueued.run(delayed=True))] == [2, 2, 1]


def bodies_share_the_tests_rows_and_a_failed_query_spoils_nothing(enqueued):
    for name in ("a", "a", "b"):
        enqueue("shop.create", {"name": name})
    results = enqueued.run()
    assert [(result.status, result.notes) for result in results[1:]] == [
        ("failed", ["failed among 1"]),
        ("succeeded", []),
    ]
    enqueue("shop.count")
    assert outputs(enqueued.run()) == [2, ["a", "b"]]


def a_job_that_never_stops_fails_the_test(enqueued):
    class Endless(Executor):
        type = "endless"

        def do_execute(self, run):
            enqueue(Endless, delay="1h")

    enqueue(Endless)
    assert len(enqueued.run(advance="150m")) == 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("steadybeat.tasks.testing.worker.FOLLOW_UP_LIMIT", 3)
        with pytest.raises(RuntimeError, match="endless"):
            enqueued.run(delayed=True)


def waiting_for_a_run_executes_it_even_without_the_kit():
    async def from_async_code():
        run = await steadybeat.aenqueue(Receipt, {"order": 4})
        return await run.aget(timeout=5), await run_job("shop.names")

    Order.objects.create(name="mine")
    with TestCase.captureOnCommitCallbacks(execute=True):
        unawaited = enqueue(Receipt, {"order": 1})
    assert unawaited.status == "queued"
    assert steadybeat.all_of(run_job("shop.names"), run_job("shop.flaky")).get() == [["mine"], 3]
    assert async_to_sync(from_async_code)() == (4, ["mine"])
    operations.pause("receipt", actor="test")
    with pytest.raises(DeadlockError, match="paused"):
        enqueue(Receipt, {"order": 1}).get()
    run_job("shop.names")


def a_workflow_runs_on_the_tests_rows(enqueued):
    with start_workflow(Shop, "restock") as flow:
        assert (list(flow.waiting), Order.objects.get().name) == (["signoff"], "tea")
        flow.approve("signoff")
        assert flow.result.output == {"count": [1, True]}
    assert (Order.objects.count(), enqueued.waiting) == (3, [])
    Order.objects.all().delete()
    restock = enqueue("shop.restock")
    assert [result.job for result in enqueued.run()] == ["shop.restock/create"]
    assert [run.job for run in enqueued.waiting] == ["shop.restock/signoff"]
    enqueued.run(advance="1h")
    assert (restock.status, enqueued.waiting) == ("failed", [])


WITH_KIT = [
    runs_are_listed_and_go_by_priority_with_what_they_enqueue,
    what_is_invalid_rolled_back_or_cancelled_does_not_run,
    delays_and_debounce_go_by_the_time_that_the_test_lets_pass,
    retries_are_attempts_of_their_own_after_their_delays,
    djangos_tasks_run_and_have_their_results,
    a_rate_holds_runs_back,
    a_workflow_runs_on_the_tests_rows,
    bodies_share_the_tests_rows_and_a_failed_query_spoils_nothing,
    a_job_that_never_stops_fails_the_test,
]
ALL = [*WITH_KIT, waiting_for_a_run_executes_it_even_without_the_kit]
WITH_COMMITS = [*ALL[:2], a_workflow_runs_on_the_tests_rows, ALL[-1]]


def play(scenario):
    threads = set(threading.enumerate())
    if scenario in WITH_KIT:
        with capture_enqueued() as enqueued:
            scenario(enqueued)
    else:
        scenario()
    assert set(threading.enumerate()) <= threads
