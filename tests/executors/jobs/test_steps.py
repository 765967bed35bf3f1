"""What a workflow's definition must satisfy, and how its settings reach its steps."""

from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from steadybeat import Executor
from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.jobs import steps
from steadybeat.executors.jobs.export import job_as_yaml
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.schema import schema_of
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry


class Post(Executor):
    type = "post"

    class Settings(BaseModel):
        month: str
        batch: int = 10
        bank: SecretStr | None = None

    def do_execute(self, run): ...


class Anything(Executor):
    type = "any"

    def do_execute(self, run): ...


@pytest.fixture(autouse=True)
def _executors(monkeypatch):
    for executor in (Post, Anything, Command, Http):
        monkeypatch.setitem(registry.executors, executor.type, executor)
    task = SimpleNamespace(run=lambda to, month, copies=1, **more: None, typing=True, name="mail")
    monkeypatch.setattr(registry, "celery_tasks", lambda: {"mail"})
    monkeypatch.setattr(registry, "find_celery_task", {"mail": task}.get)


ANY = {"executor": "any"}
POST = {"executor": "post", "settings": {"month": "12"}}


def parse(graph, **keys):
    return parse_job({"name": "close", "schedule": "@daily", "steps": graph} | keys)


def problems(graph, **keys):
    with pytest.raises(InvalidJobError) as raised:
        parse(graph, **keys)
    assert all(problem.job == keys.get("name", "close") for problem in raised.value.problems)
    return [problem.message for problem in raised.value.problems]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (None, "steps.s: give it an executor"),
        ("post", "steps.s: must be a mapping with keys from: retry"),
        (ANY | {"sleep": "1m"}, "steps.s: has executor and sleep"),
        ({"executer": "post"}, 'unknown key "steps.s.executer"; did you mean "executor"?'),
        (ANY | {"intake": {"names": []}}, 'unknown key "steps.s.intake"'),
        ({"executor": "psot"}, 'steps.s.executor: no executor "psot"; did you mean "post"?'),
        ({"executor": "builtin:wait"}, 'steps.s.executor "builtin:wait": is internal'),
        ({"executor": "builtin:workflow"}, 'steps.s.executor "builtin:workflow": is internal'),
        ({"executor": "post"}, "steps.s.settings.month is required"),
        (ANY | {"settings": "hunter2"}, "steps.s.settings: must be a mapping"),
        (ANY | {"settings": {"a": "x" * 70_000}}, "steps.s.settings: 70,009 bytes is over the limit"),
        (POST | {"rate": {"limit": "1/s", "per": "moth"}}, 'steps.s.rate.per "moth": the executor has no such setting'),
        (ANY | {"after": "laod"}, 'steps.s.after: no step "laod"; did you mean "load"?'),
        (ANY | {"after": ["load", "load"]}, 'steps.s.after: names "load" twice'),
        (ANY | {"after": "s"}, 'steps.s.after: the steps form a cycle: "s" after "s"'),
        (ANY | {"run_if": "failed"}, "steps.s.run_if: the step would never run"),
        (ANY | {"poll": "1m"}, "steps.s.timeout: a step that polls needs one"),
        (ANY | {"poll": "1m", "timeout": "1h", "shards": 2}, "steps.s.poll: a broadcast or sharded step cannot"),
        (ANY | {"locks": "books"}, 'steps.s.locks: the workflow holds "books"'),
        ({"executor": "mail", "shards": 2}, "steps.s.executor: a plain Celery task cannot be broadcast"),
        ({"approval": "finance"}, "steps.s.timeout: an approval needs one"),
        ({"approval": "finance", "timeout": "soon"}, 'steps.s.timeout "soon": '),
        ({"wait_for": {"event": "e"}}, "steps.s.timeout: a wait needs one"),
        ({"wait_for": {}, "timeout": "1h"}, "steps.s.wait_for: must be either"),
        ({"wait_for": {"job": "close"}, "timeout": "1h"}, "steps.s.wait_for.job: the workflow would wait for its own"),
        ({"sleep": "1h", "timeout": "1m"}, "steps.s.timeout: would end the step before its sleep"),
        ({"sleep": "1h", "retry": {"attempts": 2}}, "steps.s.retry: means nothing for a step that only waits"),
    ],
)
def test_a_mistake_in_a_step_is_one_problem_with_its_path(step, message):
    [found] = problems({"load": ANY, "s": step}, locks="books")
    assert found.startswith(message)


@pytest.mark.parametrize(
    ("graph", "keys", "message"),
    [
        ({}, {}, "steps: must be a mapping with at least one step"),
        ([POST], {}, "steps: must be a mapping with at least one step"),
        (dict.fromkeys(range(1001), "never read"), {}, "steps: 1,001 is over the limit of 1,000"),
        ({"a": POST, " a": POST}, {}, "steps.a: two steps have this name"),
        ({"a/b": POST}, {}, "steps.a/b: a step's name cannot hold"),
        ({"a\tb": POST, "c": POST}, {}, "steps.a\tb"),
        ({"s" * 22: POST}, {"name": "n" * 200}, f"steps.{'s' * 22}: the names of the job and the step may have 221"),
        ({"sleep": POST | {"retyr": 1}}, {}, 'unknown key "steps.sleep.retyr"; did you mean "retry"?'),
        ({"a": POST}, {"executor": "post"}, 'executor "post": a job has either an executor or steps'),
        (None, {"executor": "builtin:workflow"}, 'executor "builtin:workflow": is internal'),
        (None, {}, "executor is required"),
        (None, ANY | {"poll": "1m"}, "poll: only a workflow's step can poll"),
        ({"a": POST}, {"shards": 2}, "shards: a workflow has no body of its own"),
        ({"a": POST}, {"per_process": 2}, "per_process: a workflow has no body of its own"),
        ({"a": POST}, {"settings": {"bacth": 1}}, 'settings.bacth: no step takes this setting; did you mean "batch"?'),
        ({"a": POST}, {"settings": {"month": "1"}}, "settings.month: each step that could take this has a value"),
        ({"a": POST, "b": POST}, {"settings": {"batch": "many"}}, "settings.batch: must be a whole number"),
        ({"a": POST}, {"parameters": "bacth"}, 'parameters "bacth": no step takes this setting'),
        ({"a": {"executor": "command"}}, {"schedule": "manual", "parameters": "shell"}, 'parameters "shell": only'),
        ({"a": POST}, {"concurrency": {"limit": 1, "per": "shop"}}, 'concurrency.per "shop": no step takes'),
        ({"a": POST, "b": ANY}, {"settings": {"bank": "x"}}, 'settings.bank: is secret, but the runs of the step "b"'),
        ({"a": {"executor": "mail"}}, {"settings": {"to": "${secret:TO}"}}, "steps.a.settings: a Celery task's arg"),
        ({"a": POST}, {"schedule": "after close"}, "schedule: a job cannot follow itself"),
        ({"a": POST}, {"schedule": "after"}, 'schedule "after": "after" takes the name of a job'),
        ({"a": POST}, {"schedule": "after x", "only_on": "monday"}, "only_on: a job that follows another has no times"),
    ],
)
def test_a_mistake_in_a_workflow_is_one_problem(graph, keys, message):
    [found] = problems(graph, **keys)
    assert found.startswith(message)


def test_an_invalid_value_hides_no_other_problem():
    graph = {
        "a": ANY | {"after": "c", "timeout": "soon"},
        "b": {"executor": "post", "after": "a"},
        "c": {"approval": "finance", "after": "b"},
    }
    found = problems(graph, overlap="never")
    paths = ["overlap", "steps.a.timeout", "steps.a.after:", "steps.c.timeout:", "steps.b.settings.month"]
    assert [message.split()[0] for message in found] == paths
    assert 'cycle: "a" after "c" after "b" after "a"' in found[2]


def test_each_step_gets_the_settings_that_it_takes_even_where_its_code_is_not_loaded(monkeypatch):
    monkeypatch.setitem(registry.default_queues, "post", "books")
    graph = {
        "post": {"executor": f"{__name__}.Post", "settings": {"batch": 1}},
        "mail": {"executor": "mail", "settings": {"args": ["ops"], "kwargs": {"copies": 2}}},
        "far": {"executor": "celery:elsewhere"},
        "any": ANY,
    }
    shared = {"month": "12", "batch": 5, "to": "all", "copies": 9}
    spec = parse(graph, settings=shared, queue="close")
    monkeypatch.setattr(registry, "executors", {})
    monkeypatch.setattr(registry, "find_celery_task", {}.get)
    assert {name: (job.executor, job.queue, job.settings) for name, job in spec.steps_as_jobs().items()} == {
        "post": ("post", "books", {"month": "12", "batch": 1}),
        "mail": ("celery:mail", "close", {"args": ["ops"], "kwargs": {"month": "12", "copies": 2}}),
        "far": ("celery:elsewhere", "close", {}),
        "any": ("any", "close", shared),
    }
    assert steps.parameters_taken(spec.steps["post"], shared) == ["month"]


def test_an_export_hides_secrets_and_applies_to_the_same_workflow(tmp_path):
    path = tmp_path / "jobs.yaml"
    path.write_text("""
jobs:
  - name: close
    schedule: after Bank  Feed
    alerts: {finish_by: 06:00}
    settings: {month: 1.10, bank: shared-secret}
    steps:
      007: {executor: post, retry: , optional: yes}
      own: {executor: post, settings: {month: 012, bank: own-secret}, after: 007, poll: 5m, timeout: 1h}
      call: {executor: http, settings: {url: "https://me:url-secret@example.com/"}}
      feed: {wait_for: {event: file}, timeout: 4h, after: [007, own], run_if: always}
""")
    [spec] = read_job_files([path])[0].specs
    assert (spec.settings["month"], spec.steps["own"].settings["month"]) == ("1.10", "012")
    assert (spec.timetable.follows, spec.timetable.describe()) == ("Bank  Feed", "After each success of Bank  Feed")
    path.write_text("jobs:\n" + job_as_yaml(spec))
    assert not any(word in path.read_text() for word in ("-secret", "builtin:", "intake"))

    [file] = read_job_files([path], stored_settings=lambda name: spec.settings, stored_steps=lambda name: spec.steps)
    assert not file.problems
    assert [again.model_dump() for again in file.specs] == [spec.model_dump()]
    lacking = {problem.field for problem in read_job_files([path])[0].problems}
    assert lacking >= {"settings.bank", "steps.own.settings.bank", "steps.call.settings.url"}


def test_the_json_schema_covers_steps_and_nothing_internal():
    schema = schema_of(JobSpec)
    assert schema["required"] == ["name", "schedule"]
    assert schema["$defs"]["StepSpec"]["properties"].keys() >= {"after", "wait_for", "poll", "executor"}
    assert "builtin:" not in str(schema)
    assert "intake" not in str(schema).lower()
