"""What a job's definition must have in common with its executor."""

import pytest
from pydantic import BaseModel

from steadybeat import Executor
from steadybeat.executors.jobs.export import job_as_yaml
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry

JOB = {"name": "job", "executor": "sync", "schedule": "manual"}


class Sync(Executor):
    type = "sync"

    class Settings(BaseModel):
        class Login(BaseModel):
            user: str

        shop: int
        login: Login

    async def do_execute(self, run): ...


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry.executors, Sync.type, Sync)


@pytest.mark.parametrize("settings", [{}, {"shop": 3}])
def test_only_a_manual_job_may_leave_required_settings_out(settings):
    assert parse_job(JOB | {"settings": settings, "schedule": " Manual"}).settings == settings
    for schedule in ("@daily", "@startup", None):
        with pytest.raises(ValueError, match=r"settings\.login is required"):
            parse_job(JOB | {"settings": settings, "schedule": schedule})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"settings": {"shop": "x"}}, "settings.shop: must be a whole number"),
        ({"settings": {"shops": 1}}, 'unknown key "settings.shops"'),
        ({"settings": {"login": {}}}, "settings.login.user is required"),
        ({"parameters": ["shops"]}, 'no such setting; did you mean "shop"'),
        ({"executor": "noop", "per_process": 2}, 'body is async, and that of "noop" is not'),
        ({"executor": "celery:add", "per_process": 2}, "body is async, and this job runs a plain Celery task"),
        ({"per_process": 2}, 'per_process "2": has no effect while runs take turns; set overlap to "allow"'),
        ({"per_process": 2, "overlap": "allow", "shards": 2}, "has no effect with shards"),
    ],
)
def test_what_does_not_suit_the_executor_is_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        parse_job(JOB | keys)


@pytest.mark.parametrize(
    "limits",
    [
        "concurrency: {limit: 2, per: shop}, rate: {limit: 100/m, per: shop}, locks: {bank: 5, 007: 1}",
        "concurrency: 20, rate: 5/10s, locks: [bank, 007]",
    ],
)
def test_limits_survive_an_export(tmp_path, limits):
    def read(text):
        (path := tmp_path / "jobs.yaml").write_text(text)
        [file] = read_job_files([path])
        assert not file.problems
        return file.specs[0]

    keys = f"{limits}, per_process: 100, keep_for: 30d, parameters: shop"
    spec = read(f"jobs: [{{name: job, executor: sync, schedule: manual, {keys}}}]")
    assert (list(spec.lock_sizes), len(spec.limits), spec.per_process) == (["bank", "007"], 2, 100)
    assert read("jobs:\n" + job_as_yaml(spec)) == spec
