"""A workflow has one incident, whichever of its steps is in trouble, and waiting is no trouble."""

from datetime import timedelta

import pytest

from steadybeat.alerts import mutes, queries
from steadybeat.alerts.models import Alert, Incident, StepCheck
from steadybeat.executors.outcome import SUCCESS, Outcome, Status
from steadybeat.executors.runtime.polling import judged
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import EVERYTHING
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.runs import finishing, parts
from steadybeat.ledger.upkeep import reaping
from tests.support import engine
from tests.support.alerting import Sender, last_summary, raised
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for
from tests.support.engine import claim, execute, steps

BODY = {"executor": "noop"}
SIGNOFF = {"approval": "finance", "timeout": "48h"}
NAP = {"sleep": "10h"}


def start(graph, **policies):
    engine.define(executor=None, steps=graph, **policies)
    return engine.start_workflow(engine.run_now())


def fail(workflow, name):
    execute(steps(workflow)[name], Status.FAILED, reason="boom")


def fail_items(run, items):
    """Map the items and then one that succeeds."""
    claimed = claim(run)
    parts.store_new_parts(claimed, 0, [parts.NewPart("tenant", 1, item) for item in [*items, "fine"]])
    for _, part in parts.spread(claimed, SUCCESS, [], {"tenant": len(items) + 1}):
        outcome = SUCCESS if part.item == "fine" else Outcome.of_error("no ledger")
        parts.report_part(parts.claim_part(part.id, engine.claimant()), outcome, [], {}, None)
    execute(run, Status.FAILED, reason="4 of 5 parts failed")


def test_commands_and_the_console_name_the_failed_items_as_the_alert_does(db):
    run = start({"post": BODY})
    post = steps(run)["post"]
    fail_items(post, [137, {"password": "hunter2"}])
    page = Page(client_for("viewer").get(f"/runs/{run.id}/"))
    commands = [("runs", "job"), ("logs", "job"), ("logs", str(post.id))]
    for text in [page.text, *(steadybeat(*command).stdout for command in commands)]:
        assert "parts failed. Failed items: 137 (no ledger); {" in text
        assert "hunter2" not in text


@pytest.mark.every_database
def test_a_failure_is_one_incident_with_the_step_and_its_items_until_again_succeeds(clock, hook, options):
    options(CONSOLE_URL="https://jobs.example.com")
    run = start({"post": BODY, "publish": BODY | {"after": "post"}})
    post = steps(run)["post"]
    fail_items(post, [137, {"id": "<!channel>\n", "password": "hunter2"}, "x" * 999, 140])
    Sender(clock).work(10)
    [payload] = hook.payloads
    _, error, count, step_link, run_link = payload["message"].splitlines()
    assert error.startswith('Error: the step "post" failed: 4 of 5 parts failed. Failed items: 137 (no ledger); {"id"')
    assert error.endswith(f'xxx...{"x" * 38}" (no ledger); and 1 more')
    assert not any(text in error for text in ("hunter2", "<!channel>"))
    assert step_link == f"Step: https://jobs.example.com/runs/{post.id}/"
    assert run_link == f"Run: https://jobs.example.com/runs/{run.id}/"
    assert (raised(), count) == (["failed"], "Failures in a row: 1")

    run.refresh_from_db()
    again = engine.start_workflow(reruns.run_again(run, actor="test"))
    execute(steps(again)["post"])
    execute(steps(again)["publish"])
    clock.advance(minutes=1)
    assert raised() == ["failed", "recovered"]
    assert [(each.subject, each.failures, each.is_open) for each in queries.incidents(EVERYTHING)] == [
        ("job", 1, False)
    ]


@pytest.mark.every_database
def test_the_success_of_an_earlier_slot_is_no_recovery(clock):
    engine.define(executor=None, steps={"post": BODY})
    january, december = (database.now() - timedelta(days=days) for days in (1, 32))

    def close(month, status):
        run = engine.start_workflow(operations.run_now("job", actor="test", scheduled_for=month))
        execute(steps(run)["post"], status)
        clock.advance(minutes=2)
        return raised(), engine.job().last_status, engine.job().failure_streak

    assert close(january, Status.FAILED) == (["failed"], "failed", 1)
    assert close(december, Status.FAILED) == close(december, Status.SUCCEEDED) == (["failed"], "failed", 2)
    assert close(january, Status.SUCCEEDED) == (["failed", "recovered"], "succeeded", 0)


def test_a_failed_step_alerts_at_once_although_another_branch_waits(clock):
    run = start({"post": BODY, "other": BODY, "nap": NAP})
    fail(run, "post")
    fail(run, "other")
    clock.advance(seconds=5)
    assert raised() == ["failed"]
    assert last_summary() == (
        'the step "post" failed (and 1 more): boom. The run goes on with "nap" (sleeping for 10h)'
    )
    clock.advance(hours=10)
    reaping.reap()
    assert (engine.statuses(), raised(), Incident.objects.get().failures) == (["failed"], ["failed"], 1)
    assert not StepCheck.objects.exists()


@pytest.mark.parametrize(
    ("step", "policies", "soon", "later"),
    [
        ({"optional": True}, {}, [], []),
        ({"retry": {"attempts": 2, "delay": "1h"}}, {}, [], []),
        ({"retry": {"attempts": "unlimited", "delay": "1h"}}, {}, ["failed"], ["failed"]),
        ({}, {"retry": {"attempts": 2}}, [], ["failed"]),
        ({}, {"alerts": {"failed": False}}, [], []),
        ({}, {"alerts": {"enabled": False}}, [], []),
    ],
)
def test_which_failures_of_a_step_alert_before_the_workflow_ends(clock, step, policies, soon, later):
    fail(start({"post": BODY | step, "nap": NAP}, **policies), "post")
    clock.advance(seconds=5)
    assert raised() == soon
    clock.advance(minutes=5)
    assert raised() == later


def test_cancelling_a_workflow_raises_nothing(clock):
    run = start({"post": BODY, "unlock": BODY | {"after": "post", "run_if": "always"}})
    operations.cancel(run.id, actor="test")
    clock.advance(seconds=5)
    assert (steps(run)["post"].status, raised()) == ("cancelled", [])


@pytest.mark.every_database
def test_a_step_without_a_worker_makes_its_workflow_overdue(clock):
    run = start({"post": BODY | {"queue": "billing"}}, alerts={"overdue_after": "1m"})
    clock.advance(seconds=59)
    engine.tick()
    assert raised() == []
    clock.advance(seconds=2)
    assert raised() == raised("job") == ["overdue"]
    assert last_summary() == 'Step "post": Not started after 1m1s: no live worker serves its queue "billing"'
    assert Alert.objects.values_list("run_id", "step_run_id").get() == (run.id, steps(run)["post"].id)


def test_a_hung_step_is_slow(clock):
    claim(steps(start({"post": BODY}))["post"])
    clock.advance(minutes=61)
    assert (raised(), last_summary()) == (["slow"], 'Step "post": Still running after 1h1m.')


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_only_the_time_after_a_wait_counts_as_slow_or_blocking(clock, overlap):
    graph = {"nap": NAP, "post": BODY | {"after": "nap"}}
    run = start(graph, schedule="30 * * * *", overlap=overlap, alerts={"slow_after": "30m"})
    for _ in range(10):
        clock.advance(hours=1)
        engine.tick()
        assert raised() == []
    reaping.reap()
    claim(steps(run)["post"])
    clock.advance(minutes=29)
    assert "slow" not in raised()
    clock.advance(minutes=2)
    assert "slow" in raised()
    clock.advance(hours=3)
    engine.tick()
    assert "overdue" in raised()


def test_an_approval_is_announced_once_with_its_link_and_command(clock, hook, options):
    options(CONSOLE_URL="https://jobs.example.com")
    run = start({"signoff": SIGNOFF})
    Sender(clock).work()
    clock.advance(hours=30)
    assert (raised(), list(queries.incidents(EVERYTHING))) == (["approval"], [])
    [payload] = hook.payloads
    assert (payload["title"], payload["type"]) == ("[approval] job", "info")
    assert f"steadybeat approve {run.id} signoff\n" in payload["message"]
    assert payload["message"].endswith(f"Run: https://jobs.example.com/runs/{run.id}/")


def test_an_approval_pages_nobody(clock, pager):
    start({"signoff": SIGNOFF})
    Sender(clock).work()
    assert (raised(), pager()) == (["approval"], [])


def test_an_approval_that_still_waits_is_announced_when_a_mute_ends(clock, hook):
    waiting = start({"signoff": SIGNOFF}, overlap="allow")
    gone = engine.start_workflow(engine.run_now())
    mutes.mute("job", clock.now + timedelta(hours=1), actor="test")
    Sender(clock).work()
    operations.cancel(gone.id, actor="test")
    clock.advance(hours=1)
    Sender(clock).work()
    [payload] = hook.payloads
    assert str(waiting.id) in payload["message"]


def test_a_step_may_poll_for_hours(clock):
    run = start({"file": BODY | {"poll": "2h", "timeout": "9h"}})
    for _ in range(3):
        polling = claim(steps(run)["file"])
        assert raised() == []
        finishing.report_outcome(polling.run, judged(SUCCESS))
        clock.advance(hours=2)
        reaping.reap()
        engine.tick()
        assert raised() == []
    clock.advance(minutes=6)
    assert raised() == ["overdue"]
