"""Retrying now what a started run waits for: its parts and its steps."""

from datetime import timedelta

import pytest

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger.models import Change
from steadybeat.ledger.runs import outbox, parts, plain_tasks
from steadybeat.ledger.runs.plain_tasks import Message
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for

pytestmark = pytest.mark.usefixtures("clock")
RETRY = {"attempts": 5, "delay": "1h"}


def spread(run):
    claim = engine.claim(run)
    parts.store_new_parts(claim, 0, [parts.NewPart("item", 1, item) for item in "abc"])
    return [each.work for each in parts.spread(claim, Outcome(Status.SUCCEEDED), [], {"item": 3})]


def end(some_parts, status=Status.FAILED):
    for part in some_parts:
        parts.report_part(parts.claim_part(part.id, engine.claimant()), Outcome(status), [], {}, None)


def refusal(run):
    return steadybeat("retry", run.id, status=1).output


@pytest.mark.every_database
def test_the_command_the_page_and_the_api_retry_only_the_parts_that_wait():
    engine.define(parts={"retry": RETRY})
    first, *others = spread(run := engine.run_now())
    operator = client_for("operator")
    assert "none of its parts waits to be retried" in refusal(run)
    assert "Retry now" not in Page(operator.get(f"/runs/{run.id}/")).text
    end([first], Status.SUCCEEDED)

    def by_api():
        with as_a_host():
            Api("operator").post(f"/runs/{run.id}/retry")

    for retry in lambda: steadybeat("retry", run.id), lambda: operator.post(f"/runs/{run.id}/retry/"), by_api:
        end(others)
        assert engine.tick() == []
        assert "Retry now" in Page(operator.get(f"/runs/{run.id}/")).text
        retry()
        assert "none of its parts" in refusal(run)
        assert set(engine.tick()) == set(others)
    assert sorted(run.parts.values_list("attempt", flat=True)) == [1, 4, 4]
    assert Change.objects.filter(action="delay ended").count() == 3


@pytest.mark.every_database
def test_a_workflow_retries_its_steps_and_their_parts_but_sleeps_on():
    steps = {
        "one": {"executor": "noop", "retry": RETRY},
        "two": {"executor": "noop", "retry": RETRY},
        "mapped": {"executor": "noop", "parts": {"retry": RETRY}},
        "nap": {"sleep": "1h"},
    }
    engine.define(executor=None, steps=steps)
    first = engine.steps(workflow := engine.start_workflow(engine.run_now()))
    for name in "one", "two":
        engine.execute(first[name], Status.FAILED)
    end(mapped := spread(first["mapped"]))
    retries = engine.steps(workflow)
    assert engine.tick() == []
    steadybeat("retry", first["one"].id)
    assert engine.tick() == [retries["one"]]
    assert "no longer waits to retry its parts or steps" in steadybeat("retry", workflow.id).output
    assert set(engine.tick()) == {retries["two"], *mapped}
    assert "none of its steps waits to be retried" in refusal(workflow)
    assert engine.steps(workflow)["nap"].due_at == first["nap"].due_at


def test_a_celery_countdown_is_refused_with_the_reason():
    engine.define(executor="celery:shop.sync")
    engine.run_now()
    [(_, run)] = outbox.take_due()
    outbox.begin_sending([run])
    outbox.mark_delayed(run, timedelta(hours=1))
    assert "a second one could run the task twice" in refusal(run)
    claim = plain_tasks.claim_task(run.task_id, Message(":0"), engine.claimant())
    own_retry = Message("retry:1", ":0", wait=timedelta(hours=1))
    plain_tasks.report(claim.run, Outcome(Status.FAILED), [], None, [own_retry], is_retried=True)
    assert "a second one could run the task twice" in refusal(run)
    assert outbox.take_due() == []
