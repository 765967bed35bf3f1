"""Cancelling a job's waiting runs or a backfill at once, and ending a delay."""

import pytest

from steadybeat import enqueue, enqueue_many
from steadybeat.ledger.bulk import cancelling
from steadybeat.ledger.enqueued import withdrawing
from steadybeat.ledger.models import Change, Status
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.slots import backfills
from tests.support import engine
from tests.support.alerting import fail
from tests.support.api import Api, as_a_host
from tests.support.clock import at
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for
from tests.support.engine import define, job


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, clock):
    clock.set("00:10")
    monkeypatch.setattr(withdrawing, "BATCH", 3)
    monkeypatch.setattr(finishing, "CANCELS_AT_ONCE", 2)


def backfill(day):
    return backfills.backfill("job", at(f"2026-05-{day} 01:00"), at(f"2026-05-{day} 05:00"), actor="ann").runs


@pytest.mark.every_database
def test_every_kind_of_waiting_run_goes_and_the_running_one_stays(clock):
    define(schedule="0 * * * *", overlap="queue")
    define("other")
    enqueue("other")
    engine.claim(engine.run_now())
    engine.run_now()
    backfill(30)
    enqueue_many("job", [{}] * 7)
    enqueue("job", delay="1h", key="k")
    assert steadybeat("cancel", "--job", "job", "--dry-run").output == 'Would cancel 14 waiting runs of "job"\n'
    output = steadybeat("cancel", "--job", "job").output
    assert output == 'Cancelled 14 waiting runs of "job"; 1 running will go on, unless you add --running\n'
    assert (engine.statuses(), engine.statuses("other")) == (["running"] + ["cancelled"] * 14, ["queued"])
    assert (job().unfinished, job().held, job().replays) == (1, 0, 0)
    assert Change.objects.latest("id").detail == {"waiting": 14, "running": 0}
    assert enqueue("job", key="k").status == "queued"
    assert (
        '1 waiting run of "job"; asked 1 running to stop\n' in steadybeat("cancel", "--job", "job", "--running").output
    )
    assert engine.runs()[0].cancel_at


@pytest.mark.every_database
def test_one_backfill_goes_with_its_retries_and_the_other_stays(clock):
    define(schedule="0 * * * *", retry={"attempts": 2})
    first = backfill(29)
    clock.advance(seconds=1)
    second = backfill(30)
    engine.tick_and_execute(Status.FAILED)
    assert "Cancelled 5 waiting backfill runs" in steadybeat("cancel", first[3].id, "--backfill").output
    assert engine.runs(status="queued") == second
    assert engine.tick() == second[:1]
    manual = engine.run_now()
    assert "not part of a backfill" in steadybeat("cancel", manual.id, "--backfill", status=1).output
    with as_a_host():
        assert Api("operator").post("/jobs/job/cancel", {"backfill": True})["cancelled"] == 5
    assert engine.runs(status="queued") == [manual]


def test_stopping_a_running_workflow_cancels_its_steps(clock):
    define(executor=None, steps={"a": {"executor": "noop"}})
    engine.start_workflow(engine.run_now())
    assert cancelling.cancel(cancelling.Selection(job()), actor="ann").still_running == 1
    assert cancelling.cancel(cancelling.Selection(job()), actor="ann", running=True).asked_to_stop == 1
    assert engine.statuses() == ["cancelled"]


def test_a_page_that_runs_out_of_time_says_how_many_are_left(clock, monkeypatch):
    path = f"/jobs/{define().pk}/cancel/"
    enqueue_many("job", [{}] * 8)
    client = client_for("operator")
    assert "8 runs are waiting." in Page(client.get(path)).text
    with monkeypatch.context() as hurry:
        hurry.setattr(cancelling, "SECONDS_IN_A_REQUEST", 0)
        text = Page(client.post(path, follow=True)).text
    assert "Cancelled 3 waiting runs. 5 still wait" in text
    assert "5 runs are waiting." in text
    assert "Cancelled 5 waiting runs." in Page(client.post(path, follow=True)).text


@pytest.mark.every_database
def test_retry_now_ends_the_back_off_once(clock):
    define(retry={"attempts": 3, "delay": "1h"})
    failed = fail()
    assert engine.tick() == []
    retry = engine.runs()[-1]
    assert f'Run {retry.id} of "job" is due now.' in steadybeat("retry", failed.id).output
    assert "is due already" in steadybeat("retry", retry.id, status=1).output
    assert engine.tick_and_execute(Status.FAILED) == [retry]
    last = engine.runs()[-1]
    client = client_for("operator")
    assert "Retry now" in Page(client.get(f"/runs/{last.id}/")).text
    assert "Retry now" not in Page(client.post(f"/runs/{last.id}/retry/", follow=True)).text
    assert engine.tick_and_execute() == [last]
    assert "has already ended: succeeded" in steadybeat("retry", failed.id, status=1).output
    assert Change.objects.filter(action="delay ended").count() == 2


def test_a_delayed_run_starts_now_unless_its_job_is_paused(clock):
    define()
    run = enqueue("job", delay="3d")
    steadybeat("pause", "job")
    with as_a_host():
        Api("viewer").post(f"/runs/{run.id}/retry", expect=403)
        assert "until its job is resumed" in str(Api("operator").post(f"/runs/{run.id}/retry"))
    assert engine.drain() == []
    steadybeat("resume", "job")
    assert [str(each.id) for each in engine.drain()] == [str(run.id)]
