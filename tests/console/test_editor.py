"""Adding and editing jobs, by sending back the form as a browser would."""

import shutil
import subprocess
from typing import Literal

import pytest
from django.test import override_settings
from django.utils.translation import gettext_lazy
from pydantic import BaseModel, SecretStr

from steadybeat import Executor, save_job
from steadybeat.config import web
from steadybeat.console.editing import sections
from steadybeat.executors.jobs.limits import Limit
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.registry import registry
from steadybeat.ledger.models import Job
from tests.support import engine, periodic, servers
from tests.support.console import Page, client_for
from tests.support.editor import edit_path, save


class Handover(Executor):
    type = "charge"
    name = gettext_lazy("Handover customers")

    class Settings(BaseModel):
        account: str
        region: Literal["eu", "us"] = "eu"
        batch: int = 200
        dry_run: bool = True
        plans: list[str] = []
        key: SecretStr | None = None

    def do_execute(self, run): ...


class Shell(Handover):
    type = "shell"
    name = "Run a command"
    runs_code = True


class Unlisted(Handover):
    type = "unlisted"
    name = "Not for people"
    listed = False


@pytest.fixture
def client(db, monkeypatch):
    for executor in (Handover, Shell, Unlisted):
        monkeypatch.setitem(registry.executors, executor.type, executor)
    return client_for("admin")


def test_every_policy_has_a_field(db):
    def leaves(model, prefix=""):
        for name, field in model.model_fields.items():
            is_section = isinstance(field.default, BaseModel)
            yield from leaves(type(field.default), f"{prefix}{name}.") if is_section else [prefix + name]

    assert {field.name for section in sections.collapsible() for field in section.fields} == {
        *(set(leaves(Policy)) - {"concurrency", "rate", "poll", "steps"}),
        *(f"{limit}.{key}" for limit in ("concurrency", "rate") for key in Limit.model_fields),
        "enabled",
    }


def test_workflow_is_created_and_edited_without_showing_or_losing_a_secret(client):
    steps = "bill: {executor: charge, settings: {key: hunter2}}\nok: {approval: finance, after: bil}"
    typed = {"name": "job", "schedule": "manual", "steps": steps, "settings": "account: 1.10"}
    path = "/jobs/new/?executor=builtin:workflow"
    refused = client.post(path, Page(client.get(path)).form | typed).content.decode()
    assert "steps.ok.after: no step" in refused
    assert "steps.ok.timeout: an approval needs one" in refused
    save(client, path, typed | {"steps": steps.replace("bil}", "bill, timeout: 8h}")})
    created = engine.job().policy.steps
    assert (engine.job().settings, created["bill"].settings) == ({"account": "1.10"}, {"key": "hunter2"})
    assert b"hunter2" not in client.get(edit_path()).content

    save(client, edit_path(), {"description": "Bills"})
    assert engine.job().policy.steps == created
    shown = Page(client.get(edit_path())).form["steps"]
    save(client, edit_path(), {"steps": shown.replace("8h", "9h")})
    edited = engine.job().policy.steps
    assert (edited["bill"], edited["ok"].timeout.seconds) == (created["bill"], 9 * 3600)

    save(client, edit_path(), {"executor": "noop", "settings": ""})
    assert (engine.job().executor, engine.job().policy.steps) == ("noop", {})


def test_job_is_created_with_settings_of_the_right_types(client):
    typed = {"account": "007", "region": "us", "batch": "50", "dry_run": "false", "plans": "[2024, no]", "key": " k "}
    rest = {"name": "job", "schedule": "@daily", "retry.attempts": "3", "only_on": "monday, friday", "shards": "4"}
    save(client, "/jobs/new/?executor=charge", rest | {f"settings.{key}": text for key, text in typed.items()})
    job = engine.job()
    assert job.settings == typed | {"batch": 50, "dry_run": False, "plans": ["2024", "no"]}
    assert (job.policy.retry.attempts, job.policy.only_on, job.policy.shards) == (3, ("monday", "friday"), 4)


def test_all_errors_show_beside_their_fields_and_nothing_typed_is_lost(client):
    typed = {
        "schedule": "0 25 * * *",
        "description": "\r\nTwo\r\nlines",
        "settings.batch": "many",
        "settings.plans": "[unclosed",
        "retry.delay": "soon",
        "alerts.enabled": "false",
    }
    page = save(client, "/jobs/new/?executor=charge", typed, status=400)
    assert page.marked_fields() == {"name", "settings.account", *typed} - {"description", "alerts.enabled"}
    assert "Hour 25 is outside 0-23." in page.text
    assert page.form.items() >= typed.items()
    assert not Job.objects.exists()


def test_built_in_executor_shows_its_defaults_as_they_are_typed(client):
    page = Page(client.get("/jobs/new/?executor=http"))
    assert [attrs["placeholder"] for _, attrs in page.tags if attrs.get("name") == "settings.timeout"] == ["30s"]


def test_taken_name_is_refused(client):
    engine.define()
    page = save(client, "/jobs/new/?executor=noop", {"name": "job", "schedule": "@daily"}, status=400)
    assert page.marked_fields() == {"name"}
    assert engine.job().schedule == "manual"


def test_edit_changes_only_what_was_touched(client):
    settings = {"account": "", "plans": ["a,b", "1e3"], "key": "hunter2-hunter2", "dry_run": "yes"}
    policies = {"locks": ["a, b"], "between": "22:00-06:00", "alerts": {"channels": [], "remind_after": "off"}}
    before = engine.define("job", "every 1h", "charge", settings=settings, description="a\r\nb", **policies)
    save(client, edit_path(), {"timeout": "5m", "name": "another"})
    assert engine.job().spec.as_data() == before.spec.as_data() | {"timeout": "5m"}
    assert engine.job().next_run_at == before.next_run_at


def test_secret_is_never_shown_and_not_handed_to_another_executor(client):
    job = engine.define(executor="charge", settings={"account": "a", "key": "hunter2"})
    assert save(client, edit_path(), {"settings.key": "********new"}, status=400).marked_fields() == {"settings.key"}
    save(client, edit_path(), {"settings.key": "hunter3"})
    assert engine.job().settings["key"] == "hunter3"
    for tab in ("", "edit/", "changes/"):
        assert "hunter" not in Page(client.get(f"/jobs/{job.pk}/{tab}")).html
    assert save(client, edit_path(), {"executor": "unlisted"}, status=400).marked_fields() == {"settings.key"}
    save(client, edit_path(), {"settings.key": ""})
    assert engine.job().settings == {"account": "a"}


def test_executor_without_a_model_gets_a_plain_editor(client):
    path = "/jobs/new/?executor=noop"
    job = {"name": "job", "schedule": "manual"}
    for unfit in ("a: 1\na: 2", "[1]", "a: b: c"):
        assert save(client, path, job | {"settings": unfit}, status=400).marked_fields() == {"settings"}
    save(client, path, job | {"settings": "size: 3\r\npassword: hunter2"})
    shown = Page(client.get(edit_path())).form["settings"]
    assert "hunter2" not in shown
    save(client, edit_path(), {"settings": shown.replace("3", "4")})
    assert engine.job().settings == {"size": 4, "password": "hunter2"}


def test_two_edits_at_once_are_merged_for_review(client):
    engine.define(schedule="@daily")
    mine = Page(client.get(edit_path())).form
    save(client, edit_path(), {"timeout": "5m", "description": "theirs"})
    page = save(client, edit_path(), {"schedule": "every 1h", "description": "mine"}, form=mine, status=409)
    assert engine.job().description == "theirs"
    assert page.marked_fields() == {"description"}
    assert "Meanwhile this was saved as: theirs" in page.text
    save(client, edit_path(), {}, form=page.form)
    assert (
        engine.job().spec.as_data().items() >= {"schedule": "every 1h", "timeout": "5m", "description": "mine"}.items()
    )


def test_merging_keeps_the_settings_of_an_executor_that_the_other_editor_chose(client):
    engine.define(settings={"mine": 1})
    mine = Page(client.get(edit_path())).form
    engine.define(executor="celery:shop.sync", settings={"args": [7]})
    page = save(client, edit_path(), {"description": "mine"}, form=mine, status=409)
    save(client, edit_path(), {}, form=page.form)
    job = engine.job()
    assert (job.executor, job.settings, job.description) == ("celery:shop.sync", {"args": [7]}, "mine")


def test_executors_that_run_code_or_are_unlisted_are_not_offered(client):
    offered = Page(client.get("/jobs/new/")).text
    assert "Handover customers" in offered
    assert "Run a command" not in offered
    assert "Not for people" not in offered
    job = {"name": "job", "schedule": "manual", "settings.account": "a"}
    assert "runs code" in save(client, "/jobs/new/?executor=shell", job, status=400).text


def test_job_of_a_periodic_task_takes_policies_only(client):
    periodic.create(**periodic.every(5))
    periodic.switch()
    assert "schedule" not in Page(client.get(edit_path())).form
    save(client, edit_path(), {"retry.attempts": "3", "schedule": "manual"})
    job = engine.job()
    assert (job.policy.retry.attempts, job.policy.overlap, job.schedule) == (3, "allow", "every 5m")


def test_periodic_task_takes_limits_but_not_several_runs_in_a_process(client):
    periodic.create(**periodic.every(5))
    periodic.switch()
    assert save(client, edit_path(), {"per_process": "2"}, status=400).marked_fields() == {"per_process"}
    save(client, edit_path(), {"rate.limit": "5/s", "locks": "bank: 5", "keep_for": "1d"})
    periodic.edit(description="Edited")
    policy = engine.job().policy
    assert (policy.rate.limit, policy.locks, policy.keep_for.days) == ("5/s", {"bank": 5}, 1)


def test_limits_are_shown_as_typed_and_can_be_cleared(client):
    engine.define(executor="charge", concurrency=20)
    typed = {"concurrency.per": "account", "rate.limit": "100/m", "locks": "tenant:7, bank: 5", "parameters": "batch"}
    save(client, edit_path(), typed)
    assert engine.job().policy.lock_sizes == {"tenant:7": 1, "bank": 5}
    assert Page(client.get(edit_path())).form.items() >= (typed | {"concurrency.limit": "20"}).items()
    wrong = {"concurrency.limit": "", "rate.limit": "fast", "locks": "bank: many", "per_process": "2"}
    assert save(client, edit_path(), wrong, status=400).marked_fields() == set(wrong)
    save(client, edit_path(), dict.fromkeys([*typed, "concurrency.limit"], ""))
    assert engine.job().policy == Policy()


def test_job_of_application_code_can_be_deleted_but_not_edited(client):
    save_job("job", executor="noop", schedule="@daily")
    assert "Change it in the code that calls save_job" in Page(client.post(edit_path(), {"schedule": "manual"})).text
    client.post(f"/jobs/{engine.job().pk}/delete/")
    assert Job.objects.get().deleted


def test_preview_gives_words_and_times_or_the_error(client, clock):
    def preview(**typed):
        return Page(client.post("/jobs/new/preview/", typed)).text

    assert "Sat, Jun 6, 07:00:00 Sat, Jun 6, 09:00:00 CEST" in preview(
        schedule="0 9 * * *", timezone="Europe/Berlin", only_on="weekends"
    )
    assert preview(schedule="0 25 * * *") == "Hour 25 is outside 0-23."
    assert preview(schedule="@daily", timezone="Mars").startswith("Timezone:")
    assert preview(schedule="@daily", spread="wide").startswith("Spread")


def test_executor_is_named_in_the_viewers_language(client, tmp_path):
    (folder := tmp_path / "de/LC_MESSAGES").mkdir(parents=True)
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    entries = 'msgid "Handover customers"\nmsgstr "Kunden belasten"\nmsgid "New job"\nmsgstr "Neuer Job"\n'
    compiler = shutil.which("msgfmt") or servers.missing("gettext")
    subprocess.run([compiler, "-o", folder / "django.mo", "-"], input=header + entries, text=True, check=True)
    with override_settings(LOCALE_PATHS=[tmp_path], LANGUAGES=web.languages([tmp_path])):
        german, french = (Page(client.get("/jobs/new/", headers={"Accept-Language": code})) for code in ("de", "fr"))
    assert ("Kunden belasten" in german.text, "Neuer Job" in german.text) == (True, True)
    assert ("Handover customers" in french.text, '<html lang="en"' in french.html) == (True, True)
