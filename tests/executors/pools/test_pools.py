"""Pools and futures, in one process."""

import asyncio
import concurrent.futures
import gc
import logging
import subprocess
import sys
import threading
import time

import pytest

from steadybeat import pools
from steadybeat.executors.runtime.log_capture import capturing
from steadybeat.pools import all_of, any_of, run_async
from tests.support.bodies_in_process import Notes, context
from tests.support.waiting import wait_for

logger = logging.getLogger(__name__)
KINDS = [pools.virtual, lambda: pools.fixed(2), pools.cached, pools.scheduled]


async def doubled(number):
    await asyncio.sleep(0)
    return number * 2


def test_pools_are_created_fetched_checked_for_and_shut_down_by_name():
    pool = pools.create_pool("reports", pools.fixed(2))
    assert pools.has_pool("reports")
    assert pools.get_pool("reports") is pools.create_pool("reports", pools.fixed(2)) is pool
    assert "fixed(2)" in run_async(lambda: threading.current_thread().name, pool="reports").get()
    with pytest.raises(ValueError, match=r"is fixed\(2\) already"):
        pools.create_pool("reports")
    with pytest.raises(LookupError, match='did you mean "reports"'):
        run_async(print, pool="report")
    with pytest.raises(ValueError, match="at least 1"):
        pools.fixed(0)
    pools.shutdown_pool("reports")
    assert (pools.has_pool("reports"), pool.thread_count, pools.get_pool().kind) == (False, 0, "virtual")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_takes_any_function_and_finishes_its_calls_before_it_closes(kind):
    with kind() as pool:
        assert list(pool.map(doubled, [1, 2])) == [2, 4]
        assert pool.submit(lambda: doubled(4)).get() == 8
        assert isinstance(pool.submit(sys.exit).exception(), SystemExit)
        assert "StopIteration" in str(pool.submit(next, iter([])).exception())
        last = [pool.submit(time.sleep, 0.05), pool.submit(asyncio.sleep, 0.05), pool.submit(abs, -1)]
    assert [future.get(0) for future in last] == [None, None, 1]
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(print)


def test_thousands_of_coroutines_wait_at_once_on_one_thread():
    barrier = asyncio.Barrier(3000)

    async def meet():
        await barrier.wait()
        return threading.get_ident()

    assert len(set(all_of(run_async(meet) for _ in range(3000)).get(60))) == 1


def test_fixed_queues_while_cached_grows_and_shrinks():
    gate = threading.Event()
    barrier = threading.Barrier(10)
    with pools.fixed(2) as pool:
        futures = [pool.submit(gate.wait, 60) for _ in range(5)]
        wait_for(lambda: [future.running() for future in futures] == [True, True, False, False, False])
        assert (pool.thread_count, futures[4].cancel()) == (2, True)
        gate.set()
    assert not concurrent.futures.wait(futures, 0).not_done
    with pools.cached(idle=0.05) as pool:
        assert sorted(all_of(pool.submit(barrier.wait, 60) for _ in range(10)).get()) == list(range(10))
        wait_for(lambda: pool.thread_count == 0)
        assert pool.submit(abs, -1).get(60) == 1


def test_scheduled_calls_wait_repeat_past_failures_and_are_dropped_at_shutdown(caplog):
    began = time.monotonic()
    turns = []
    with pools.scheduled() as pool:
        distant = pool.schedule("1h", print)
        assert pool.schedule(0.1, time.monotonic).get(60) >= began + 0.1
        repetition = pool.repeat(0.01, lambda: turns.append(1) or 1 / 0)
        wait_for(lambda: len(turns) >= 3)
        repetition.cancel()
        made = pool.submit(len, turns).get()
        assert pool.schedule(0.05, len, turns).get() == made
    assert distant.cancelled()
    assert "ZeroDivisionError" in caplog.text


def test_futures_chain_combine_and_can_be_awaited():
    assert run_async(doubled, 1).then(doubled).exceptionally(print).then(lambda n: run_async(str, n)).get() == "4"
    failing = run_async(lambda: 1 / 0)
    assert failing.then(print).exceptionally(type).get() is ZeroDivisionError

    endless = run_async(asyncio.sleep, 3600)
    with pytest.raises(TimeoutError):
        endless.get(0.01)
    assert any_of(endless, run_async(doubled, 2)).get() == 4
    assert (all_of().get(), all_of(run_async(asyncio.sleep, 0.05, 1), run_async(abs, 2)).get()) == ([], [1, 2])
    both = all_of(failing, endless)
    following = endless.then(print)
    assert not both.done()
    endless.cancel()
    assert (type(both.exception()), following.cancelled()) == (ZeroDivisionError, True)

    async def awaiting():
        return await run_async(abs, -1), await run_async(doubled, 1)

    async def blocking():
        return run_async(asyncio.sleep, 1).get()

    assert asyncio.run(awaiting()) == run_async(awaiting).get() == (1, 2)
    assert isinstance(run_async(blocking).exception(), pools.DeadlockError)


@pytest.mark.parametrize("kind", KINDS)
def test_logging_reaches_the_run_that_started_a_call_and_never_a_later_one(kind):
    gate = threading.Event()
    first = Notes()
    later = Notes()

    def log(text):
        gate.wait(60)
        logger.warning(text)

    with kind() as pool:
        unowned = pool.submit(log, "nobody's")
        unowned.add_done_callback(lambda _: log("a callback"))
        with capturing(context(first)):
            owned = pool.submit(log, "in the call").then(lambda _: log("in then"))
        with capturing(context(later)):
            gate.set()
            all_of(unowned, owned, pool.submit(log, "its own")).get(60)
    assert (first, later) == (["in the call", "in then"], ["its own"])


def test_stopping_a_run_cancels_its_waiting_calls_and_coroutines():
    gate = threading.Event()
    began = threading.Event()
    unwound = threading.Event()

    async def linger():
        try:
            began.set()
            await asyncio.sleep(3600)
        finally:
            unwound.set()

    with pools.fixed(1) as pool:
        pool.submit(gate.wait, 60)
        with capturing(context(notes := Notes())):
            futures = [pool.submit(print), run_async(linger)]
            notes.cancelled = began.wait(60)
        gate.set()
    assert [future.cancelled() for future in futures] == [True, True]
    assert unwound.wait(60)


def test_a_failure_that_is_never_retrieved_is_logged_without_secrets(caplog):
    run = context(notes := Notes())
    run.mask.add("swordfish")
    with capturing(run):
        run_async(int, "seen").exception()
        run_async(int, "swordfish")
    wait_for(lambda: (gc.collect(), "********" in caplog.text)[1])
    assert len(notes) == 1
    assert all("********" in text and "'swordfish'" not in text for text in (notes[0], caplog.text))


def test_a_script_needs_no_django_and_its_calls_finish_before_it_exits():
    script = """import asyncio, sys, steadybeat.executors.builtin
from steadybeat.pools import run_async
async def late():
    await asyncio.sleep(0.1)
    print([name for name in ("django", "celery") if name in sys.modules])
run_async(late)
run_async(sys.stderr.write, "plain")"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[]\n", "plain")
