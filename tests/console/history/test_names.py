"""History follows the job, not its name."""

from datetime import timedelta
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from steadybeat import save_job
from steadybeat.alerts import mutes
from steadybeat.alerts.models import Incident
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Change
from tests.support import alerting, engine, periodic
from tests.support.api import Api
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for


@pytest.fixture(autouse=True)
def _in_a_folder(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def apply(path="jobs.yaml", keys="executor: noop, schedule: manual"):
    Path(path).write_text(f"jobs: [{{name: job, {keys}}}]" if keys else "jobs: []")
    steadybeat("apply", path, "--prune")


@pytest.fixture
def retired():
    apply()
    alerting.fail()
    operations.pause("job", actor="ann")
    mutes.mute("job", database.now() + timedelta(days=1), actor="ann")
    apply(keys="")
    return engine.job()


def actions(api, name="job"):
    return [change["action"] for change in api.everything("/changes", job=name)]


TAKERS = {
    "console": lambda api: api.post("/jobs", {"name": "job", "executor": "noop", "schedule": "manual"}, expect=201),
    "save_job": lambda _: save_job("job", executor="noop", schedule="manual"),
    "row": lambda _: (periodic.switch(), periodic.create(**periodic.every(1))),
    "another file": lambda _: apply("other.yaml", "executor: noop, schedule: every 1h"),
    "another executor": lambda _: apply(keys="executor: probe, schedule: manual"),
}


@pytest.mark.parametrize("taker", TAKERS)
def test_a_new_job_inherits_nothing_from_a_retired_one(retired, taker):
    TAKERS[taker](api := Api("admin"))
    new = engine.job()
    assert (new.state(), mutes.mute_of(new, database.now()), engine.runs()) == ("active", None, [])
    assert (Incident.objects.get().job_id, actions(api)) == (retired.pk, ["created"])
    assert actions(api, f"job (retired {retired.pk})") == ["renamed", "retired", "muted", "paused", "ran", "created"]


@pytest.mark.parametrize(("path", "schedule"), [("jobs.yaml", "every 1h"), ("other.yaml", "manual")])
def test_a_job_comes_back_to_its_file_or_moves_unchanged(retired, path, schedule):
    apply(path, f"executor: noop, schedule: {schedule}")
    assert (engine.job().pk, engine.job().state(), engine.statuses()) == (retired.pk, "paused", ["failed"])


@pytest.mark.every_database
def test_a_deleted_jobs_changes_are_found_by_its_name_until_another_takes_it(retired):
    operations.delete("job", actor="ann")
    assert actions(api := Api("viewer"))[0] == "deleted"
    apply()
    assert actions(api) == ["created"]


def test_a_renamed_row_keeps_its_changes():
    periodic.switch()
    periodic.create(**periodic.every(1))
    operations.pause("job", actor="ann")
    periodic.edit(name="renamed")
    periodic.create(**periodic.every(1))
    assert actions(api := Api("viewer"), "renamed") == ["updated", "renamed", "paused", "created"]
    assert actions(api) == ["created"]
    activity = Page(client_for("viewer").get("/ops/jobs/activity/"))
    assert activity.html.count(f'href="/ops/jobs/jobs/{engine.job("renamed").pk}/"') == 4


def test_an_upgrade_finds_the_changes_of_rows_that_were_renamed(clock):
    periodic.switch()
    for name in ("a", "b"):
        periodic.create(name, **periodic.every(1))
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        clock.advance(minutes=1)
        periodic.edit(old, name=new)
    linked = list(Change.objects.order_by("id").values_list("job_id"))
    Change.objects.update(job_id=None)
    import_module("steadybeat.migrations.0006_teams").link_changes_to_jobs(apps, SimpleNamespace(connection=connection))
    assert list(Change.objects.order_by("id").values_list("job_id")) == linked
