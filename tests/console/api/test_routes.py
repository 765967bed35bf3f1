"""What each route of the API does."""

import json
from datetime import datetime, timedelta

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from pydantic import BaseModel, SecretStr

from steadybeat import Executor
from steadybeat.alerts.models import Alert, Delivery
from steadybeat.executors.registry import registry
from steadybeat.executors.secrets import MASK
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Change, Job, Node, Origin, Status
from steadybeat.ledger.runs import logs, parts
from tests.support import engine
from tests.support.api import Api, as_a_host, job_path
from tests.support.clock import at
from tests.support.engine import define

HOURLY = {"name": "job", "executor": "noop", "schedule": "30 * * * *"}


class Vault(Executor):
    type = "vault"
    name = "Open the vault"

    class Settings(BaseModel):
        class Login(BaseModel):
            user: str
            word: SecretStr

        url: str = ""
        logins: list[Login] = []
        api_key: str = "default-s3cret"

    def do_execute(self, run):
        return None


@pytest.fixture
def api(clock, monkeypatch):
    monkeypatch.setitem(registry.executors, "vault", Vault)
    with as_a_host():
        yield Api("admin")


def fields(failure):
    return [error["field"] for error in failure["errors"]]


def fail(name):
    return engine.execute(operations.run_now(name, actor="test"), Status.FAILED, reason="boom")


def test_a_job_is_created_edited_run_and_deleted_and_each_change_names_the_token(api):
    job = api.post("/jobs", HOURLY | {"retry": {"attempts": 3}}, expect=201)
    assert (job["state"], job["next_run_at"]) == ("active", "2026-06-01T00:30:00+00:00")
    assert len(job["next_slots"]) == 10
    job = api.call("PUT", "/jobs/job", job["definition"] | {"timeout": "5m", "version": 1})
    assert (job["definition"]["retry"], job["definition"]["timeout"]) == ({"attempts": 3}, "5m")
    job = api.call("PATCH", "/jobs/job", {"timeout": None, "description": "new", "version": 2})
    assert (job["description"], "timeout" in job["definition"], "retry" in job["definition"]) == ("new", False, True)
    assert api.post("/jobs/job/skip")["status"] == "skipped"
    assert api.post("/jobs/job/pause")["paused"]
    assert api.post("/jobs/job/resume")["next_run_at"] == "2026-06-01T01:30:00+00:00"
    assert api.post("/jobs/job/mute", {"duration": "2h"})["until"] == "2026-06-01T02:00:00+00:00"
    assert [mute["job"] for mute in api.everything("/mutes")] == [api.get("/jobs/job")["mute"]["job"]] == ["job"]
    api.post("/jobs/job/unmute", expect=204)
    run = api.post("/jobs/job/run")
    assert api.post(f"/runs/{run['id']}/cancel")["reason"] == "cancelled by token:admin"
    api.call("DELETE", "/jobs/job", expect=204)
    api.get("/jobs/job", expect=404)
    api.get(f"/runs/{run['id']}", expect=404)
    assert api.everything("/runs") == []
    changes = api.everything("/changes", job="job")[::-1]
    assert {change["actor"] for change in changes} == {"token:admin"}
    assert " ".join(change["action"] for change in changes) == (
        "created updated updated skipped paused resumed muted unmuted ran cancelled deleted"
    )


def test_all_mistakes_are_reported_by_field(api):
    mistakes = {"schedule": "0 25 * * *", "executor": "probe", "settings": {"seconds": "x"}, "retyr": 1}
    assert set(fields(api.post("/jobs", HOURLY | mistakes, expect=422))) == {"retyr", "schedule", "settings.seconds"}
    api.post("/jobs", HOURLY, expect=201)
    assert fields(api.post("/jobs", HOURLY | {"description": "other"}, expect=422)) == ["name"]
    assert engine.job().description == ""
    window = {"start": "2026-05-01T00:00:00Z", "end": "2026-05-02T00:00:00", "dryrun": True}
    assert fields(api.post("/jobs/job/backfill", window, expect=422)) == ["end", "dryrun"]
    assert fields(api.get("/jobs", limit=201, expect=422)) == ["limit"]
    assert fields(api.post("/preview", {"schedule": "0 0 31 2 *"}, expect=422)) == ["schedule"]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b'{"a": NaN}', 400), (b'{"name": "\\ud800"}', 400), (b"[" * 9999, 400), (b"[]", 422), (b"", 422)],
    ids=["cut short", "NaN", "lone surrogate", "deep", "no object", "empty"],
)
def test_a_body_that_cannot_be_stored_is_refused(api, body, status):
    assert api.post("/jobs", body, expect=status)["detail"]


def test_oversized_bodies_unknown_paths_and_outages_get_errors_in_the_same_form(api, monkeypatch):
    assert "limit" in api.post("/jobs", HOURLY | {"description": "x" * 2**20}, expect=413)["detail"]
    assert api.get("/nothing", expect=404)["errors"] == api.call("PUT", "/jobs", expect=405)["errors"] == []

    def unreachable():
        raise OperationalError("db.internal refused the connection")

    monkeypatch.setattr(database, "now", unreachable)
    assert "db.internal" not in api.get("/jobs", expect=503)["detail"]


def test_an_edit_needs_the_current_version_and_the_jobs_own_origin(api):
    define()
    api.call("PATCH", "/jobs/job", {"description": "first", "version": 1})
    api.call("PATCH", "/jobs/job", {"description": "second", "version": 1}, expect=409)
    assert fields(api.call("PUT", "/jobs/job", HOURLY, expect=422)) == ["version"]
    assert fields(api.call("PATCH", "/jobs/job", {"name": "other", "version": 2}, expect=422)) == ["name"]
    assert engine.job().description == "first"
    define("filed", origin=Origin.FILE)
    assert "the file" in api.call("PATCH", "/jobs/filed", {"version": 1}, expect=409)["detail"]


def test_policies_are_set_on_the_job_of_a_periodic_task_only(api):
    define()
    api.post("/jobs/job/policies", {"timeout": "5m"}, expect=409)
    Job.objects.update(origin=Origin.BRIDGE)
    assert api.post("/jobs/job/policies", {"timeout": "5m", "version": 1})["definition"]["timeout"] == "5m"
    api.post("/jobs/job/policies", {"timeout": "6m", "version": 1}, expect=409)
    assert fields(api.post("/jobs/job/policies", {"schedule": "@daily"}, expect=422)) == ["schedule"]


def test_any_name_works_in_a_path(api):
    names = ["a", "a/run", "a/run/pause", "/a//b/", "a b.c", "50%?#&", "a/../b", "日次", ".", "..", "%2F"]
    for name in names:
        api.post("/jobs", HOURLY | {"name": name}, expect=201)
    for name in names:
        sent = f"{name} " if name in (".", "..") else name
        assert api.get(job_path(sent))["name"] == name
        assert api.post(job_path(sent, "/run"))["job"] == name
        assert [run["job"] for run in api.everything("/runs", job=name)] == [name]
        assert api.call("PATCH", job_path(sent), {"description": "x", "version": 1})["name"] == name
    api.call("DELETE", job_path("a/run"), expect=204)
    assert sorted(job["name"] for job in api.everything("/jobs", limit=1)) == sorted(set(names) - {"a/run"})


def test_an_idempotency_key_gives_one_run_also_in_bulk(api):
    define(overlap="allow")
    define("other")
    key = {"Idempotency-Key": "invoice 7"}
    first = api.post("/jobs/job/run", headers=key)
    assert api.post("/jobs/job/run", headers=key)["id"] == first["id"] != api.post("/jobs/job/run")["id"]
    same, unknown, new = api.post("/bulk", {"action": "run", "jobs": ["job", "nope", "other", "job"]}, headers=key)
    assert (same["run"]["id"], unknown["error"], new["run"]["status"]) == (first["id"], 'no job named "nope"', "queued")
    api.post("/bulk", {"action": "pause", "jobs": ["job", "other"]})
    assert (len(engine.runs()), Job.objects.filter(paused=True).count()) == (2, 2)


@pytest.mark.every_database
def test_a_failed_slot_runs_again_as_that_slot_once_however_often_it_is_asked(api, clock):
    define(schedule="@hourly")
    clock.set("01:00")
    [failed] = engine.tick_and_execute(Status.FAILED)
    again = api.post(f"/runs/{failed.id}/again")
    assert (again["scheduled_for"], again["attempt"]) == ("2026-06-01T01:00:00+00:00", 2)
    engine.tick_and_execute(Status.FAILED)
    assert api.post(f"/runs/{failed.id}/again")["id"] == again["id"]
    third = api.post(f"/runs/{again['id']}/again")
    engine.tick_and_execute()
    assert api.post(f"/runs/{third['id']}/again")["trigger"] == "manual"


def test_a_skip_that_names_its_slot_is_safe_to_repeat(api, clock):
    clock.advance(microseconds=123456)
    define(schedule="every 1h", initial_delay="5m")
    slot = api.get("/jobs/job")["next_run_at"]
    assert api.post("/jobs/job/skip", slot=slot)["scheduled_for"] == slot
    assert "nothing was skipped" in api.post("/jobs/job/skip", slot=slot, expect=409)["detail"]
    for malformed in ("", "soon", slot.removesuffix("+00:00")):
        assert fields(api.post("/jobs/job/skip", slot=malformed, expect=422)) == ["slot"]
    assert engine.statuses() == ["skipped"]


def test_a_date_is_a_whole_day_of_a_backfill_in_the_jobs_zone(api):
    define(schedule="0 0,23 * * *", timezone="Asia/Tokyo")
    day = {"start": "2026-05-30", "end": "2026-05-30", "dry_run": True}
    slots = api.post("/jobs/job/backfill", day)["slots"]
    assert [datetime.fromisoformat(slot) for slot in slots] == [
        datetime.fromisoformat(f"2026-05-30T{hour}:00+09:00") for hour in ("00", "23")
    ]
    for wrong in "2026-02-30", "0001-01-01", "2026-05-30T00:00:00":
        assert fields(api.post("/jobs/job/backfill", day | {"end": wrong}, expect=422)) == ["end"]


def test_backfill_and_preview(api):
    define(schedule="@hourly")
    window = {"start": "2026-05-31T10:00:00Z", "end": "2026-05-31T12:00:00Z"}
    plan = api.post("/jobs/job/backfill", window | {"dry_run": True})
    assert (len(plan["slots"]), plan["runs"], engine.runs()) == (3, [], [])
    assert api.post("/jobs/job/backfill", window)["runs"] == [str(run.id) for run in engine.runs()]
    preview = api.post("/preview", {"schedule": "0 9 * * *", "timezone": "Asia/Tokyo", "only_on": "sat", "count": 2})
    assert preview["slots"] == ["2026-06-06T09:00:00+09:00", "2026-06-13T09:00:00+09:00"]


def test_schedule_may_name_its_zone(api):
    schedule = {"schedule": "CRON_TZ=Europe/Berlin 30 2 * * *", "clock_change": {"gap": "skip"}}
    preview = api.post("/preview", schedule | {"after": "2027-03-27T12:00:00Z", "count": 1})
    assert (preview["timezone"], preview["slots"]) == ("Europe/Berlin", ["2027-03-29T02:30:00+02:00"])
    assert fields(api.post("/preview", schedule | {"timezone": "UTC"}, expect=422)) == ["schedule"]
    define(timezone="Asia/Tokyo", origin=Origin.CONSOLE)
    assert api.send("PATCH", "/jobs/job", schedule | {"version": engine.job().version}).status_code == 200
    assert (engine.job().timezone, engine.job().policy.clock_change.gap) == ("Europe/Berlin", "skip")


def test_a_run_shows_its_log_parts_and_attempts(api):
    define(retry={"attempts": 2})
    claim = engine.claim(operations.run_now("job", actor="test"))
    run = f"/runs/{claim.run.id}"
    lines = [logs.Line(at("00:00"), 20, text) for text in "abc"]
    logs.write_notes(claim.run.id, lines, {"done": 1, "total": 4, "message": "busy"})
    parts.store_new_parts(claim, 0, [parts.NewPart("page", 1, number) for number in range(3)])
    assert api.get(run)["progress"] == {"done": 1, "total": 4, "message": "busy"}
    assert [part["item"] for part in api.everything(f"{run}/parts", limit=2)] == [0, 1, 2]
    head = api.get(f"{run}/log", limit=2)
    assert [line["text"] for line in head["items"]] == ["a", "b"]
    assert (head["has_more"], head["run_finished"]) == (True, False)
    engine.report(claim, Status.FAILED, reason="boom")
    tail = api.get(f"{run}/log", after=head["items"][-1]["id"])
    assert ([line["text"] for line in tail["items"]], tail["has_more"], tail["run_finished"]) == (["c"], False, True)
    assert [attempt["status"] for attempt in api.everything(f"{run}/attempts", limit=1)] == ["failed", "queued"]


def test_the_overview_leads_to_an_incident_and_its_deliveries(api, clock):
    define("broken", alerts={"enabled": True})
    define("busy")
    define("soon", "@hourly")
    fail("broken")
    Delivery.objects.create(alert=Alert.objects.get(), channel="ops", last_error="HTTP 500", created_at=clock.now)
    engine.claim(operations.run_now("busy", actor="test"))
    nodes.report_alive(Node(role="worker", name="gone"))
    clock.advance(minutes=1)
    nodes.report_alive(Node(role="beat", name="beat"), queue_depths={"default": 3})
    overview = api.get("/overview")
    assert overview["platform"].items() >= {"beats": 1, "workers": 0, "broker_up": True}.items()
    assert overview["hours"][-1] == {"start": "2026-06-01T00:00:00+00:00", "outcomes": {"failed": 1}}
    assert ([run["job"] for run in overview["running"]], overview["next_up"][0]["name"]) == (["busy"], "soon")
    [incident] = overview["open_incidents"]
    assert api.get(f"/incidents/{incident['id']}")["alerts"][0]["deliveries"][0]["last_error"] == "HTTP 500"
    assert api.everything("/incidents", open=False) == api.everything("/incidents", job="busy") == []
    assert [node["alive"] for path in ("/workers", "/beats") for node in api.everything(path)] == [False, True]
    api.post(f"/incidents/{incident['id']}/resolve")
    assert api.get("/overview")["open_incidents"] == []


def test_a_failed_slot_of_a_job_that_no_longer_has_slots_runs_again_by_hand(api, clock):
    define(schedule="every 1h")
    clock.advance(hours=1)
    [failed] = engine.tick_and_execute(Status.FAILED)
    define(schedule="@startup")
    assert api.post(f"/runs/{failed.id}/again")["trigger"] == "manual"


def test_secrets_are_never_returned_and_survive_an_edit(api):
    settings = {"url": "https://bob:s3cret-1@db/x", "logins": [{"user": "ann", "word": "s3cret-2"}]}
    call = {"kwargs": {"password": "s3cret-3", "to": "ann"}}
    answers = [
        job := api.post("/jobs", HOURLY | {"executor": "vault", "settings": settings}, expect=201),
        api.post("/jobs", HOURLY | {"name": "task", "executor": "celery:mail", "settings": call}, expect=201),
        api.call("PUT", "/jobs/job", job["definition"] | {"description": "edited", "version": 1}),
        api.call("PATCH", "/jobs/task", {"description": "edited", "version": 1}),
        api.post("/jobs", HOURLY | {"executor": "vault", "settings": {"logins": "s3cret-4"}}, expect=422),
        # Another executor would show them, and another host would be sent them.
        api.call("PATCH", "/jobs/job", {"executor": "noop", "version": 2}, expect=422),
        api.call("PATCH", "/jobs/job", {"settings": {"url": f"https://bob:{MASK}@x"}, "version": 2}, expect=422),
        *map(api.get, ("/jobs", "/jobs/job", "/jobs/task", "/changes", "/overview", "/executors", "/openapi.json")),
    ]
    assert "s3cret" not in json.dumps(answers)
    assert job["definition"]["settings"]["logins"] == [{"user": "ann", "word": MASK}]
    assert (engine.job().settings, engine.job("task").settings) == (settings, call)
    [vault] = [executor for executor in api.get("/executors") if executor["type"] == "vault"]
    assert (vault["name"], vault["settings_schema"]["properties"]["url"]["default"]) == ("Open the vault", "")


@pytest.mark.every_database
def test_paging_neither_repeats_nor_skips_while_rows_come_and_go(api):
    for name in "bdfhj":
        define(name)
        engine.execute(operations.run_now(name, actor="test"), Status.FAILED if name == "d" else Status.SUCCEEDED)
    jobs = api.get("/jobs", limit=2)
    runs = api.get("/runs", limit=2)
    define("a")
    fail("a")
    operations.delete("f", actor="test")
    assert [job["name"] for job in jobs["items"] + api.get("/jobs", cursor=jobs["next_cursor"])["items"]] == [*"bdhj"]
    assert [run["job"] for run in runs["items"] + api.get("/runs", cursor=runs["next_cursor"])["items"]] == [*"jhdb"]
    assert [run["job"] for run in api.everything("/runs", status="succeeded", limit=1)] == [*"jhb"]
    assert [run["job"] for run in api.everything("/runs", status="failed", limit=1)] == [*"ad"]
    assert len(api.everything("/changes", limit=3)) == Change.objects.count()
    for path in ("/runs", "/changes", "/incidents"):
        api.get(path, cursor=jobs["next_cursor"], expect=400)


def test_the_number_of_queries_does_not_grow_with_the_data(api, clock):
    paths = ["jobs", "jobs/0", "runs", "runs?job=0", "incidents", "alerts", "mutes", "changes", "workers", "overview"]

    def add(name):
        define(name, "every 1h", alerts={"enabled": True})
        fail(name)
        fail("0")
        if name != "0":
            engine.claim(operations.run_now(name, actor="test"))
        api.post(job_path(name, "/mute"), {"until": (clock.now + timedelta(hours=1)).isoformat()})
        nodes.report_alive(Node(role="worker", name=name))

    def counts():
        for path in paths:
            with CaptureQueriesContext(connection) as queries:
                api.get(f"/{path}")
            yield path, len(queries)

    add("0")
    add("1")
    few = dict(counts())
    for number in range(2, 12):
        add(str(number))
    assert dict(counts()) == few
    assert few["jobs"] <= 7  # Three of them count the running, waiting and delayed runs.
    assert few["jobs/0"] <= 11  # Four more find its problems.
    assert max(count for path, count in few.items() if path not in ("overview", "jobs", "jobs/0")) <= 4
