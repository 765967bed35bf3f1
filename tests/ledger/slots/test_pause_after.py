"""`pause_after`: a job that keeps failing is paused, says so, and gets fresh tries after a resume."""

import pytest

from steadybeat import enqueue_many, save_job
from steadybeat.alerts.models import Alert, Incident
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger import operations
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.models import Change, Job, Origin, Status
from steadybeat.ledger.slots import backfills
from tests.support import engine
from tests.support.alerting import fail, last_summary, raised, run_once, succeed
from tests.support.clock import at
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for
from tests.support.engine import define, job


@pytest.mark.every_database
def test_only_last_attempts_count_and_no_slot_fires_after_the_pause(clock):
    clock.set("00:30")
    define(schedule="0 * * * *", pause_after=2, retry={"attempts": 2, "delay": "1m"})
    for time in ("01:00", "01:01", "02:00"):
        clock.set(time)
        engine.tick_and_execute(Status.FAILED)
    assert not job().paused
    clock.set("02:01")
    [last] = engine.tick_and_execute(Status.LOST)
    assert (job().state(), job().paused_after, job().next_run_at) == ("paused", 2, None)
    change = Change.objects.latest("id")
    assert (change.actor, change.action, change.detail) == (
        "pause_after",
        "paused",
        {"failures": 2, "run": str(last.id)},
    )
    clock.set("03:00")
    assert engine.tick() == []
    clock.set("03:30")
    assert operations.resume("job", actor="ann").next_run_at == at("04:00")
    assert engine.runs()[-1].reason == "1 slot skipped: the job was paused"


def test_each_resume_gives_fresh_tries_and_each_pause_alerts(clock):
    define("my job", pause_after=2)
    fail("my job"), succeed("my job"), fail("my job")
    assert not job("my job").paused
    fail("my job")
    assert last_summary() == (
        "It was paused after 2 failures in a row. Resume it on its page, or with \"steadybeat resume 'my job'\". "
        "Last error: boom"
    )
    client = client_for("viewer")
    assert "Paused after 2 failures in a row." in Page(client.get(f"/jobs/{job('my job').pk}/")).text
    fail("my job")
    steadybeat("resume", "my job")
    assert "Paused" not in Page(client.get(f"/jobs/{job('my job').pk}/")).text
    fail("my job")
    assert (job("my job").paused, job("my job").failure_streak) == (False, 4)
    fail("my job")
    assert (job("my job").paused_after, raised().count("paused")) == (2, 2)


def test_a_job_is_not_back_to_normal_while_it_is_still_paused(clock):
    define(pause_after=1, alerts={"failed": False})
    fail(), succeed()
    clock.advance(hours=1)
    assert (raised(), Incident.objects.get().failures) == (["paused"], 1)
    operations.resume("job", actor="ann")
    clock.advance(hours=1)
    assert raised() == ["paused", "recovered"]


def test_a_pause_by_hand_is_not_taken_for_one_after_failures(clock):
    define(pause_after=1)
    operations.pause("job", actor="ann")
    fail()
    assert (job().paused_after, "paused" in raised()) == (None, False)


@pytest.mark.every_database
@pytest.mark.parametrize("overlap", ["allow", "queue"])
def test_the_backlog_waits_for_the_resume(clock, overlap):
    define(pause_after=2, overlap=overlap)
    enqueue_many("job", [{}] * 5)
    process = engine.puller()
    ended = []
    while claims := process.exchange(ended, engine.claimant()).claims:
        ended = [engine.Ended(each, engine.Outcome(Status.FAILED)) for each in claims]
    assert engine.statuses() == ["failed"] * 2 + ["queued"] * 3
    assert engine.pull() == []
    operations.resume("job", actor="ann")
    assert len(engine.drain()) == 3
    assert (job().failure_streak, job().failures_forgiven) == (0, 0)


def test_unlimited_retries_end_with_the_pause(clock):
    define(pause_after=2, retry={"attempts": "unlimited", "delay": "1m"})
    fail()
    clock.advance(minutes=1)
    engine.tick_and_execute(Status.FAILED)
    assert (job().paused, engine.statuses()) == (True, ["failed", "failed"])


def test_a_workflow_counts_once_however_many_steps_fail(clock):
    define(executor=None, steps={"a": {"executor": "noop"}, "b": {"executor": "noop"}}, pause_after=2)
    for is_paused in (False, True):
        for step in engine.steps(engine.start_workflow(engine.run_now())).values():
            engine.execute(step, Status.FAILED)
        assert job().paused == is_paused


def test_a_backfill_counts_and_the_alert_says_how_to_end_it(clock):
    clock.set("00:10")
    define(schedule="0 * * * *", pause_after=2)
    backfills.backfill("job", at("2026-05-31 01:00"), at("2026-05-31 05:00"), actor="ann")
    engine.tick_and_execute(Status.FAILED), engine.tick_and_execute(Status.FAILED)
    assert "steadybeat cancel --job job" in Alert.objects.get(rule="paused").summary
    assert 'Cancelled 3 waiting runs of "job"' in steadybeat("cancel", "--job", "job").output


def test_a_success_at_an_older_slot_breaks_the_row(clock):
    define(schedule="0 * * * *", pause_after=2)
    clock.set("01:00")
    engine.tick_and_execute(Status.FAILED)
    backfills.backfill("job", at("2026-05-31 01:00"), at("2026-05-31 02:00"), actor="ann")
    engine.tick_and_execute(), engine.tick_and_execute(Status.FAILED)
    assert not job().paused


def test_a_row_takes_it_as_a_policy_but_is_not_paused_while_the_stock_scheduler_fires_it(clock):
    define(origin=Origin.BRIDGE, enabled=False)
    policies.set_policies("job", {"pause_after": "1"}, actor="ann")
    run_once(Status.FAILED)
    assert not job().paused
    Job.objects.update(enabled=True)
    run_once(Status.FAILED)
    assert job().paused


def test_application_code_can_set_it(db):
    save_job("job", executor="noop", schedule="manual", pause_after=3)
    assert job().spec.as_data()["pause_after"] == 3


@pytest.mark.parametrize("value", [0, -1, True, "5m", 1.5, 10**12])
def test_it_must_be_a_count(value):
    with pytest.raises(InvalidJobError, match="pause_after"):
        define(pause_after=value)
