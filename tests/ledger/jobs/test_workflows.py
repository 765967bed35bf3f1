"""Saving workflows from each origin: the jobs that they name, their secrets, and their runs' parameters."""

import json
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from steadybeat import Executor, enqueue, save_job
from steadybeat.alerts.models import Incident
from steadybeat.cli.checks import jobs as job_checks
from steadybeat.cli.checks import queues as queue_checks
from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.outcome import Status
from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes, operations, queries, revisions
from steadybeat.ledger.jobs import from_files
from steadybeat.ledger.models import EVERYTHING, Change, Node, NodeKind, Origin, Revision
from steadybeat.ledger.on_demand import parameter_rules, reruns, run_details
from steadybeat.tasks import project
from steadybeat.tasks.schedulers import DeclarationWatch
from steadybeat.tasks.worker.job_queues import named_queues
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.console import client_for


class Post(Executor):
    type = "post"

    class Settings(BaseModel):
        month: int = 1
        note: str = ""
        bank: SecretStr | None = None

    def do_execute(self, run): ...


@pytest.fixture(autouse=True)
def _executors(db, monkeypatch):
    for executor in (Post, Command, Http):
        monkeypatch.setitem(registry.executors, executor.type, executor)


def define(steps, name="job", **keys):
    return engine.define(name, executor=None, steps=steps, **keys)


def waiting_for(job):
    return {"feed": {"wait_for": {"job": job}, "timeout": "1h"}}


def apply(tmp_path, *jobs):
    path = tmp_path / "jobs.yaml"
    path.write_text(json.dumps({"jobs": [{"schedule": "manual"} | job for job in jobs]}))
    return from_files.apply(read_job_files([path]), actor="test", pruning=from_files.Pruning.OR_REFUSE)


def test_a_named_job_must_be_stored_or_come_with_it(tmp_path):
    close = {"name": "close", "steps": waiting_for("bank-feed")}
    with pytest.raises(InvalidJobError, match=r'steps\.feed\.wait_for\.job: no job "bank-feed"; did you mean "bank-f'):
        apply(tmp_path, close, {"name": "bank-fed", "executor": "noop"})
    with pytest.raises(InvalidJobError) as raised:
        apply(tmp_path, close, {"name": "bank-feed", "executor": "nop"})
    assert [problem.field for problem in raised.value.problems] == ["executor"]
    apply(tmp_path, close, {"name": "bank-feed", "executor": "noop"})
    with pytest.raises(InvalidJobError, match='schedule: no job "bank-feed"'):
        apply(tmp_path, close, {"name": "thank", "executor": "noop", "schedule": "after bank-feed"})

    apply(tmp_path, close | {"description": "It named that job before"})
    assert [str(finding.text) for finding in job_checks.definitions() if "no job" in finding.text] == [
        'job "close": steps.feed.wait_for.job: no job "bank-feed"; '
        "define it first, or load its scheduler with STEADYBEAT_MODULES"
    ]


@pytest.mark.every_database
def test_a_loop_is_refused_across_origins():
    engine.define("a")
    save_job("b", executor="noop", schedule="after a")
    assert (engine.job("b").state(), engine.job("b").next_run_at) == ("active", None)
    assert queries.jobs(EVERYTHING, state="active").count() == 2
    with pytest.raises(InvalidJobError, match='loop: "a" after "b" after "a"'):
        engine.define("a", "after b")
    with pytest.raises(InvalidJobError, match='"b" runs only after this workflow'):
        engine.define("a", "@daily", None, steps=waiting_for("b"))
    with pytest.raises(InvalidJobError, match='no job "c"'):
        save_job("b", steps=waiting_for("c"), schedule="manual")


def test_a_beat_holds_back_a_job_until_the_one_that_it_names_has_come(clock, tmp_path):
    beat = Node(role=NodeKind.BEAT, name="beat")
    nodes.report_alive(beat)
    watch = DeclarationWatch(beat)
    jobs = [{"name": "s.close", "steps": waiting_for("feed")}, {"name": "s.other", "executor": "noop"}]
    watch.declare("s", [parse_job(job | {"schedule": "manual"}) for job in jobs])
    watch.check()
    assert [job.name for job in queries.jobs(EVERYTHING)] == ["s.other"]
    assert 'no job "feed"' in Incident.objects.get(subject__contains="unknown-job").summary

    thank = {"name": "thank", "executor": "noop", "schedule": "after s.close"}
    apply(tmp_path, {"name": "feed", "executor": "noop"}, thank)
    engine.stay_alive(clock, nodes.lease().total_seconds(), beat)
    watch.check()
    assert engine.job("s.close").is_workflow


def test_check_and_job_queues_see_steps(monkeypatch):
    define({"a": {"executor": "post", "queue": "billing"}})
    assert named_queues() == {"billing"}
    assert any('the queue "billing"' in finding.text for finding in queue_checks.findings(project.celery_app()))
    monkeypatch.delitem(registry.executors, "post")
    assert any('step "job/a": no executor "post"' in finding.text for finding in job_checks.definitions())


def test_save_job_takes_classes_and_models_in_steps():
    class Local(Post):
        type = "local"

    steps = {"a": {"executor": Local, "settings": Post.Settings(bank="x")}}
    assert [save_job("job", steps=steps, schedule="manual") for _ in range(2)] == ["created", "unchanged"]
    assert engine.job().policy.steps["a"].settings == {"bank": "x"}


def test_the_console_cannot_run_code_or_read_secrets_through_a_step():
    steps = {
        "a": {"executor": "command", "settings": {"shell": "id"}},
        "b": {"executor": "post", "settings": {"note": "${secret:A}"}},
        "c": {"executor": "celery:x", "settings": {"options": {"link": "y"}}},
    }
    with pytest.raises(InvalidJobError) as raised:
        define(steps, settings={"bank": "${secret:B}"})
    fields = ["settings.bank", "steps.a.executor", "steps.b.settings.note", "steps.c.settings.options.link"]
    assert [problem.field for problem in raised.value.problems] == fields


def test_an_edit_of_a_step_is_a_revision_and_shows_no_secret():
    def graph(secret):
        return {"a": {"executor": "post"}, "b": {"executor": "post", "settings": {"bank": secret}}}

    job = define(graph("hunter1"), settings={"bank": "hunter2"})
    run = engine.start_workflow(operations.run_now("job", actor="test", settings={"bank": "hunter3"}))
    for step in engine.steps(run).values():
        engine.execute(step, Status.FAILED)
    run.refresh_from_db()
    define(graph("hunter4") | {"c": graph("hunter5")["b"]}, settings={"bank": "hunter2"})
    with pytest.raises(reruns.JobChangedError):
        reruns.run_again(run, actor="test")
    assert revisions.changes_since(revisions.of_run(run), engine.job()) == ["steps.c"]

    client = client_for("admin")
    runs = [run, *engine.steps(run).values()]
    paths = [f"/jobs/{job.pk}/{tab}" for tab in ("", "edit/", "run/")] + [f"/runs/{each.id}/" for each in runs]
    pages = [client.get(path) for path in paths]
    assert {page.status_code for page in pages} == {200}
    shown = [page.content for page in pages] + [run_details.run_detail(each, each.job) for each in runs]
    assert "hunter" not in str([*shown, *Change.objects.values(), *Revision.objects.values()])
    assert "steps.b.settings.bank" in Change.objects.get(action="updated").detail["differences"]


@as_a_host()
def test_the_api_keeps_a_secret_only_where_it_goes_no_further():
    api = Api("admin")

    def patch(steps):
        return api.send("PATCH", "/jobs/job", {"version": engine.job().version, "steps": steps})

    headers = {"Authorization": "Bearer hunter2"}
    call = {"executor": "http", "settings": {"url": "https://bank.example/"}}
    define(
        {"shared": call, "own": {"executor": "http", "settings": call["settings"] | {"headers": headers}}},
        settings={"headers": headers},
    )
    shown = api.get("/jobs/job")["definition"]
    assert "hunter2" not in str(shown)
    steps = shown["steps"]
    assert patch(steps | {"rest": {"sleep": "1m"}}).status_code == 200
    assert engine.job().settings["headers"] == engine.job().policy.steps["own"].settings["headers"] == headers

    elsewhere = {"url": "https://other.example/"}
    moved = {"executor": "http", "settings": steps["own"]["settings"] | elsewhere}
    for edit, field in [
        ({"own": moved}, "steps.own.settings.headers.Authorization"),
        ({"copy": steps["own"]}, "steps.copy.settings.headers.Authorization"),
        ({"new": {"executor": "http", "settings": elsewhere}}, "settings.headers.Authorization"),
        ({"new": {"executor": "noop"}}, "settings.headers.Authorization"),
    ]:
        assert [error["field"] for error in patch(steps | edit).json()["errors"]] == [field]


def test_parameters_are_checked_against_the_steps_that_take_them(monkeypatch):
    task = SimpleNamespace(run=lambda month=0: None, typing=True, name="mail")
    monkeypatch.setattr(registry, "find_celery_task", {"mail": task}.get)
    steps = {
        "a": {"executor": "post"},
        "b": {"executor": "celery:mail"},
        "c": {"executor": "command", "settings": {"shell": "id"}},
    }
    define(steps, origin=Origin.FILE)
    for given, message in [
        ({"month": "May"}, 'settings.month: must be a whole number.*for the step "a"'),
        ({"moth": 5}, 'settings.moth: no step takes this setting; did you mean "month"'),
        ({"env": {"PATH": "."}}, "settings.env: only steps that run code take this"),
        ({"note": SecretStr("hunter2")}, "settings.note: holds a secret that the console would show"),
    ]:
        with pytest.raises(InvalidJobError, match=message):
            operations.run_now("job", actor="test", settings=given)
        with pytest.raises(InvalidJobError, match=message):
            enqueue("job", given)
    run = engine.start_workflow(operations.run_now("job", actor="test", settings={"month": 5, "note": "${secret:A}"}))
    assert {name: step.parameters for name, step in engine.steps(run).items()} == {
        "a": {"month": 5, "note": "${secret:A}"},
        "b": {"kwargs": {"month": 5}},
        "c": None,
    }


def test_a_parameter_cannot_send_a_steps_secret_elsewhere():
    steps = {"a": {"executor": "http", "settings": {"headers": {"Authorization": "Bearer hunter2"}}}}
    job = define(steps, settings={"url": "https://bank.example/a"}, parameters="url")
    parameter_rules.check(job, {"url": "https://bank.example/b"}, is_admin=False)
    with pytest.raises(parameter_rules.NotAllowedError, match=r'in "job/a", the job has secrets'):
        parameter_rules.check(job, {"url": "https://other.example/"}, is_admin=True)
    with pytest.raises(parameter_rules.NotAllowedError, match="is not in the parameters"):
        parameter_rules.check(job, {"method": "PUT"}, is_admin=False)
