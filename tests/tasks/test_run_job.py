"""`run_job`, with the test playing the worker."""

import asyncio
import threading

import pytest
from django.db import transaction

from steadybeat.executors.outcome import Status
from steadybeat.executors.runtime.log_capture import capturing
from steadybeat.ledger.errors import NotFoundError
from steadybeat.pools import DeadlockError, RunFailedError, all_of, any_of, run_async, run_job
from tests.support import engine
from tests.support.bodies_in_process import context


@pytest.mark.every_database
def test_the_future_follows_retries_to_the_last_attempt(db):
    engine.define(retry={"attempts": 2, "delay": 0})
    recovering = run_job("job")
    with pytest.raises(RunFailedError, match='"job" ended as skipped: the previous run had not finished'):
        run_job("job").get(60)
    engine.tick_and_execute(Status.FAILED)
    with pytest.raises(TimeoutError):
        recovering.get(0.3)
    engine.execute(*engine.tick(), output={"n": 1})
    assert recovering.get(60) == {"n": 1}

    doomed = run_job("job")
    for reason in ("first", "second"):
        engine.execute(*engine.tick(), Status.FAILED, reason=reason)
    assert [doomed.exception(60).run[key] for key in ("attempt", "reason")] == [2, "second"]


def test_many_futures_share_one_thread_and_async_code_may_ask_too(db):
    async def ask():
        return await run_job("job", idempotency_key="same")

    engine.define(overlap="allow")
    futures = [run_job("job", idempotency_key="same")]
    threads = threading.active_count()
    futures += [run_job("job") for _ in range(30)]
    assert threading.active_count() <= threads
    for number, run in enumerate(sorted(engine.tick(), key=lambda run: run.id)):
        engine.execute(run, output=number)
    assert all_of(futures).get(60) == list(range(31))
    assert asyncio.run(ask()) == run_async(ask).get(60) == 0


def test_what_cannot_start_is_refused_at_once(db):
    engine.define()
    with pytest.raises(NotFoundError, match='did you mean "job"'):
        run_job("jbo")
    with transaction.atomic(), pytest.raises(DeadlockError, match="after the transaction"):
        run_job("job")


def test_blocking_inside_a_run_is_refused_by_every_route_but_the_job_runs(db):
    async def awaiting(future):
        return await future

    engine.define(overlap="allow")
    with capturing(context()):
        future = run_job("job")
        local = run_async(asyncio.sleep, 3600)
        chained = future.then(str)
        for block in (
            future.get,
            future.exception,
            chained.exceptionally(str).get,
            all_of(local, future).get,
            any_of(local, chained).get,
            run_async(future.get).get,
            run_async(str).then(lambda _: future).get,
            lambda: asyncio.run(awaiting(future)),
        ):
            with pytest.raises(DeadlockError, match=r"run\.map"):
                block()
        local.cancel()
    engine.execute(*engine.tick(), output=5)
    assert chained.get(60) == "5"
