"""A step with `poll` is one run, however often its body is called."""

import pytest

from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.executors.runtime.polling import judged
from steadybeat.ledger import operations, queries
from steadybeat.ledger.runs import finishing, logs
from steadybeat.ledger.upkeep import due
from tests.support import engine
from tests.support.waits import define, reap, start, step

POLL = {"executor": "noop", "poll": "25m", "locks": ["bank"]}


def call(run, output=None, lines=()):
    claimed = engine.claim(step(run))
    for _ in range(2):  # As after a lost reply to the commit.
        finishing.report_outcome(claimed.run, judged(Outcome(Status.SUCCEEDED, output)), lines)


@pytest.mark.every_database
def test_between_calls_it_holds_nothing_and_a_true_value_ends_it(clock):
    define(wait=POLL)
    engine.define(locks=["bank"])
    run = start()
    call(run, [])
    assert (step(run).status, step(run).cause, due.may_need_reaping()) == ("queued", "polling", False)
    assert engine.execute(engine.run_now()).status == "succeeded"
    assert not engine.claim(step(run))
    clock.advance(minutes=25)
    reap()
    assert engine.tick() == [step(run)]
    call(run, "found")
    assert (step(run).output, step(run).attempt, step(run).started_at) == ("found", 1, run.created_at)
    assert engine.statuses("flow") == ["succeeded"]


@pytest.mark.parametrize("calls", [1, 3])
def test_one_timeout_covers_all_calls_and_the_wait_for_a_worker(clock, calls):
    define(wait=POLL)
    run = start()
    for _ in range(calls):
        call(run)
        clock.advance(minutes=25)
        reap()
    clock.set("01:15")
    reap()
    assert (step(run).status, step(run).cause) == ("failed", "timeout")


def test_a_cancel_during_a_call_ends_it(db):
    define(wait=POLL)
    run = start()
    claimed = engine.claim(step(run))
    operations.cancel(run.id, actor="test")
    finishing.report_outcome(claimed.run, judged(Outcome(Status.SUCCEEDED)))
    assert engine.statuses("flow") == ["cancelled"]


def test_the_log_keeps_the_latest_calls(clock):
    define(wait=POLL | {"poll": "1s"})
    run = start()
    for number in range(12):
        call(run, lines=[logs.Line(clock.now, 20, f"{number:<10000}")] * 10)
        clock.advance(seconds=1)
        reap()
    texts = [line.text for line in queries.log_of(step(run))]
    assert (texts[0][:8], texts[-1].strip(), len(texts) < 20) == ("[log cut", "11", True)


@pytest.mark.parametrize(
    ("executor", "outcome", "goes_on"),
    [
        (None, Outcome.of_error("broken"), False),
        (None, Outcome(Status.SKIPPED, cause=Cause.CONDITION), False),
        (Command, Outcome(Status.SUCCEEDED, {"exit_code": 0}), False),
        (Command, Outcome.of_error("exit code 1", {"exit_code": 1}), True),
        (Command, Outcome.of_error("exit code 2", {"exit_code": 2}), False),
        (Http, Outcome.of_error("answered 404", {"status": 404}), True),
        (Http, Outcome.of_error("no connection"), False),
    ],
)
def test_what_counts_as_not_yet(executor, outcome, goes_on):
    assert (judged(outcome, executor).cause == "polling") == goes_on
