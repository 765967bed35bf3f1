"""Running again all that a filter shows, and one kept slot."""

from datetime import timedelta

import pytest

from steadybeat import enqueue_many
from steadybeat.access import accounts
from steadybeat.access.roles import Role
from steadybeat.ledger import operations
from steadybeat.ledger.bulk import repeating
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import EVERYTHING, Job, Run, Status
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.search.run_filter import RunFilter
from steadybeat.ledger.upkeep import pruning
from tests.support import engine
from tests.support.alerting import fail, succeed
from tests.support.api import Api, as_a_host
from tests.support.clock import at
from tests.support.commands import steadybeat
from tests.support.console import Page, account, client_for
from tests.support.engine import define, job


def hours(clock, *statuses):
    """Fires the next slots of an hourly job."""
    runs = []
    for status in statuses:
        clock.set(job().next_run_at)
        runs += engine.tick_and_execute(status)
    return runs


def prune(clock):
    clock.advance(minutes=20)
    Job.objects.update(prune_at=clock.now)
    while pruning.prune():
        pass


@pytest.mark.every_database
def test_each_slot_runs_once_however_many_of_its_attempts_the_filter_shows(clock):
    define(schedule="0 * * * *", retry={"attempts": 2, "delay": 0})
    for second_attempt in (Status.FAILED, Status.SUCCEEDED, Status.LOST):
        hours(clock, Status.FAILED)
        engine.tick_and_execute(second_attempt)
    command = ("again", "--status", "failed,lost", "--since", "1d")
    assert "nothing was started; --yes" in steadybeat(*command, status=1).output
    assert steadybeat(*command, "--yes").output == (
        "2 runs would be run again; 3 left out for having a later attempt\nQueued 2 runs\n"
    )
    assert "0 runs would be run again; 5 left out" in steadybeat(*command, "--yes").output
    queued = engine.runs(status="queued")
    assert [(run.scheduled_for, run.attempt) for run in queued] == [(at("00:00"), 3), (at("02:00"), 3)]


@pytest.mark.parametrize("overlap", ["skip", "replace"])
def test_manual_runs_take_turns_and_none_is_skipped_or_replaced(clock, overlap):
    define(overlap=overlap)
    fail(times=3), succeed()
    assert "Queued 3 runs" in steadybeat("again", "--job", "job", "--yes").output
    assert [len(engine.tick_and_execute()) for _ in range(4)] == [1, 1, 1, 0]


def test_the_page_starts_only_what_it_counted_and_nothing_twice(clock):
    define(), define("edited", executor="probe"), define("gone")
    fail(times=2), fail("edited"), fail("gone")
    define("edited", executor="probe", settings={"gate": "x"})
    engine.retire("gone")
    client = client_for("operator")
    path = Page(client.get("/runs/?status=failed")).link(id="again-all")
    page = Page(client.get(path))
    for words in ("2 runs would be run again.", "Refused: 2", "have changed since", "Its job is retired"):
        assert words in page.text
    assert "3 runs would be run again." in Page(client.get(f"{path}&even_if_changed=yes")).text
    fail()
    assert "Queued 2 runs." in Page(client.post(path, page.form)).text
    engine.tick_and_execute(Status.FAILED), engine.tick_and_execute(Status.FAILED)
    assert "Queued 0 runs. Run again already: 2." in Page(client.post(path, {"runs": page.form["runs"]})).text
    assert engine.statuses() == ["failed"] * 5


def test_the_role_on_each_job_decides(clock):
    runs = {team: define(team, team=team) and fail(team) for team in ("own", "watched", "hidden")}
    account("sam")
    accounts.set_role("sam", Role.OPERATOR, team="own", actor="test")
    accounts.set_role("sam", Role.VIEWER, team="watched", actor="test")
    client = client_for(user=accounts.get_user("sam"))
    plan = client.get("/api/v1/bulk/again").json()
    assert (plan["runs"], [each["job"] for each in plan["refused"]]) == ([str(runs["own"].id)], ["watched"])
    done = client.post("/api/v1/bulk/again", {"runs": [run.id for run in runs.values()]}, "application/json").json()
    assert [each["job"] for each in done["refused"]] == [None, "watched"]
    assert [run.job.name for run in Run.objects.filter(status="queued")] == ["own"]


def test_a_large_selection_goes_in_rounds(clock, monkeypatch):
    monkeypatch.setattr(repeating, "LIMIT", 2)
    define(overlap="allow")
    enqueue_many("job", [{}] * 3)
    for _ in range(3):
        engine.end_pulled(engine.pull(), Status.FAILED)
    operations.pause("job", actor="ann")
    with as_a_host():
        api = Api("operator")
        for count, beyond in ((2, 1), (1, 0)):
            plan = api.get("/bulk/again", status="failed")
            assert (len(plan["runs"]), plan["beyond_limit"]) == (count, beyond)
            assert api.post("/bulk/again", {"runs": plan["runs"]})["waiting"] == count
        api.get("/bulk/again", status="succeeded", expect=409)
        monkeypatch.setattr(repeating, "MATCH_LIMIT", 2)
        assert "more than 2 runs" in str(api.get("/bulk/again", expect=409))


@pytest.mark.parametrize("schedule", ["0 * * * *", "30 2 * * *", "every 7m", "manual", "delay 1h"])
def test_a_kept_failure_runs_again_after_pruning_and_under_any_schedule(clock, schedule):
    define(schedule="0 * * * *", keep_runs=1)
    failed, *_ = hours(clock, Status.FAILED, *[Status.SUCCEEDED] * 12)
    prune(clock)
    assert job().pruned_through > failed.scheduled_for
    define(schedule=schedule, keep_runs=1)
    repeat = reruns.run_again(Run.objects.get(pk=failed.id), actor="ann")
    assert (repeat.status, repeat.scheduled_for, repeat.attempt) == ("queued", failed.scheduled_for, 2)


@pytest.mark.every_database
def test_a_slot_whose_own_success_was_pruned_is_not_run_twice(clock):
    define(schedule="0 * * * *", keep_runs=1)
    [failed] = hours(clock, Status.FAILED)
    engine.execute(reruns.run_again(Run.objects.get(pk=failed.id), actor="ann"))
    hours(clock, *[Status.SUCCEEDED] * 12)
    prune(clock)
    assert engine.runs(scheduled_for=failed.scheduled_for) == [failed]
    with pytest.raises(RefusedError, match="a later attempt has been pruned"):
        reruns.run_again(Run.objects.get(pk=failed.id), actor="ann")


def test_a_slot_that_was_skipped_in_advance_is_offered_only_once_its_time_has_come(clock):
    clock.set("00:30")
    define(schedule="0 * * * *")
    skipped = operations.skip_next("job", actor="ann")
    client = client_for("operator")
    assert "again" not in Page(client.get(f"/runs/{skipped.id}/")).text.lower().partition("trigger")[0]
    assert "has not come yet" in steadybeat("again", skipped.id, status=1).output
    assert "has not come yet" in steadybeat("again", "--status", "skipped", "--yes", status=1).output
    clock.set(skipped.scheduled_for + timedelta(minutes=1))
    assert "Run this slot again" in Page(client.get(f"/runs/{skipped.id}/")).text


@pytest.mark.every_database
def test_a_filter_by_key_takes_that_key_exactly(clock):
    define(schedule="manual", overlap="allow")
    enqueue_many("job", [{"key": "a"}, {"key": "A"}], key=lambda settings: settings["key"])
    for _ in range(2):
        engine.end_pulled(engine.pull(), Status.FAILED)
    assert repeating.plan(RunFilter(EVERYTHING, key="a")).runs == [run for run in engine.runs() if run.key == "a"] != []
