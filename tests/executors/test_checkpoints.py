"""`run.checkpoint`, as a body uses it."""

import asyncio
from datetime import date
from functools import partial

import pytest
from pydantic import SecretStr

from steadybeat import Executor, Scheduler
from steadybeat.testing import run_executor


def last_of_two_attempts(body):
    class Shop(Scheduler):
        name = "shop"

        def configure(self):
            self.task("task").call(body).manual().retry(attempts=2)

    shop = Shop()
    shop.configure()
    return shop.get_task("task").run(retry=True)


def calling(function):
    class Calls(Executor):
        type = "calls"

        def do_execute(self, run):
            return run.checkpoint("charge", function)

    return Calls


def test_every_attempt_gets_the_first_result_in_the_same_form():
    results = []

    def body(run):
        results.append(run.checkpoint("charge", lambda: (date(2027, 1, run.attempt), {1: None})))
        results.append(run.checkpoint("nothing", lambda: results.append("called")))
        raise ConnectionError

    last_of_two_attempts(body)
    stored = ["2027-01-01", {"1": None}]
    assert results == [stored, "called", None, stored, None]


@pytest.mark.parametrize("wrap", [partial, lambda function, value: lambda: function(value)])
def test_an_async_function_is_awaited_on_every_attempt(wrap):
    async def charge(attempt):
        await asyncio.sleep(0)
        return attempt

    async def body(run):
        charged = await run.checkpoint("charge", wrap(charge, run.attempt))
        return run.errored() if run.attempt == 1 else [charged, run.checkpoint("plain", lambda: 5)]

    assert last_of_two_attempts(body).output == [1, 5]


def test_a_function_that_raises_is_called_again():
    assert last_of_two_attempts(lambda run: run.checkpoint("share", lambda: 1 / (run.attempt - 1))).output == 1


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ("x" * 300_000, "over the limit of 256 KB"),
        ([object()], "an object of the type object"),
        (iter([1]), "list_iterator"),
        (float("nan"), "the number nan"),
        ("a\0", "a NUL character"),
        (b"\xff", "not UTF-8"),
        (SecretStr("hunter2"), "SecretStr"),
        ("Bearer correct-horse", "the value of ${secret:TOKEN}"),
    ],
    ids=range(8),
)
def test_a_result_that_cannot_be_stored_whole_is_refused(result, problem, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SECRET_TOKEN", "correct-horse")
    reason = run_executor(calling(lambda: result), {"token": "${secret:TOKEN}"}).reason
    assert 'CheckpointError: the result of the checkpoint "charge"' in reason
    assert problem in reason


def test_a_result_in_place_of_the_function_is_refused():
    assert "without calling it" in run_executor(calling(5)).reason


def test_a_test_can_give_an_earlier_attempts_checkpoints():
    assert run_executor(calling(lambda: 1 / 0), checkpoints={"charge": "ch_1"}).output == "ch_1"
