"""Jobs that are made on first use: their policies, their adoption, and their return."""

import json

import pytest
from pydantic import BaseModel

from steadybeat import Executor, delete_job, enqueue, save_job
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry
from steadybeat.ledger.jobs.from_code import DeclaredJobs
from tests.support import periodic
from tests.support.api import Api, as_a_host, job_path
from tests.support.commands import job_file, steadybeat
from tests.support.console import Page, client_for
from tests.support.engine import drain, job, statuses

SYNC = {"name": "sync", "executor": "sync", "schedule": "manual"}


class Sync(Executor):
    type = "sync"

    class Settings(BaseModel):
        shop: int

    async def do_execute(self, run): ...


@pytest.fixture(autouse=True)
def used(db, monkeypatch, tmp_path):
    """With one finished run, and one that waits."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry.executors, Sync.type, Sync)
    enqueue(Sync, {"shop": 1})
    drain()
    enqueue(Sync, {"shop": 2})


def edit(changes):
    client = client_for("admin")
    path = f"/jobs/{job('sync').pk}/edit/"
    Page(client.post(path, Page(client.get(path)).form | changes), 302)


def call_api(method, path, body=None, **options):
    with as_a_host():
        return Api("admin").call(method, path, body, **options)


def apply(*names, **fields):
    return steadybeat("apply", "--prune", job_file("jobs.yaml", *names, executor="sync", schedule="manual", **fields))


ADOPTIONS = [
    ("file", lambda: apply("sync", overlap="allow")),
    ("application", lambda: save_job(**SYNC)),
    ("code", lambda: DeclaredJobs(periodic.beat(), "Shop", [parse_job(SYNC)]).sync()),
    ("console", lambda: edit({"description": "Keeps a shop in step"})),
    ("console", lambda: call_api("POST", "/jobs", SYNC, expect=201)),
    ("console", lambda: call_api("PATCH", job_path("sync"), {"version": 1, "timeout": "1m"})),
]


@pytest.mark.parametrize(("origin", "adopt"), ADOPTIONS)
def test_any_origin_adopts_it_with_its_history_and_its_waiting_runs(origin, adopt):
    adopt()
    assert job("sync").origin == origin
    enqueue(Sync, {"shop": 3})
    assert [run.parameters["shop"] for run in drain()] == [2, 3]
    assert statuses("sync") == ["succeeded"] * 3


def test_the_api_gives_limits_back_as_it_took_them():
    keys = {"concurrency": 20, "rate": {"limit": "100/m", "per": "shop"}, "locks": {"bank": 5}, "per_process": 100}
    keys |= {"keep_for": "30d", "parameters": ["shop"]}
    saved = call_api("PUT", job_path("sync"), SYNC | keys | {"version": 1})
    assert saved["definition"].items() >= keys.items()


def test_its_runs_cannot_be_made_to_take_turns_while_it_has_per_process():
    steadybeat("policy", "sync", "per_process=10")
    assert "has no effect while runs take turns" in steadybeat("policy", "sync", "overlap=queue", status=1).output


def test_its_waiting_runs_are_not_given_to_another_executor():
    with pytest.raises(ValueError, match='made when "sync" was first enqueued; keep that executor'):
        save_job(**SYNC | {"executor": "noop"})


def test_it_takes_policies_from_the_command_the_api_and_the_editor_and_keeps_its_origin():
    assert job("sync").is_as_first_made
    steadybeat("policy", "sync", "concurrency=2", "locks=mail", "per_process=10", "parameters=shop", "queue=slow")
    shown = steadybeat("policy", "sync", "concurrency.per=shop", "locks.bank=5").stdout.splitlines()
    assert {"concurrency.limit=2", "concurrency.per=shop", "locks.mail=1", "locks.bank=5", "queue=slow"} < set(shown)
    assert steadybeat("policy", "sync", *shown).stdout.splitlines() == shown
    assert 'did you mean "shop"' in steadybeat("policy", "sync", "concurrency.per=shops", status=1).output
    call_api("POST", job_path("sync", "/policies"), {"rate": "100/m", "locks": None})
    edit({"keep_for": "30d"})
    policies = {"overlap": "allow", "concurrency": {"limit": 2, "per": "shop"}, "rate": "100/m", "keep_for": "30d"}
    policies |= {"per_process": 10, "parameters": ["shop"], "queue": "slow"}
    assert (job("sync").origin, json.loads(job("sync").policy_json)) == ("first-use", policies)
    assert not job("sync").is_as_first_made


def test_export_says_that_it_is_left_out_and_gives_a_file_that_adopts_it(tmp_path):
    assert 'left out 1 job of the origin "first-use"' in steadybeat("export").stderr
    (tmp_path / "jobs.yaml").write_text(steadybeat("export", "--origin", "first-use").stdout)
    steadybeat("apply", "jobs.yaml")
    assert job("sync").origin == "file"


@pytest.mark.parametrize(
    "delete", [lambda: delete_job("sync"), lambda: call_api("DELETE", job_path("sync"), expect=204)]
)
def test_once_deleted_it_is_made_again(delete):
    delete()
    enqueue(Sync, {"shop": 3})
    assert [run.parameters["shop"] for run in drain()] == [3]


@pytest.mark.parametrize("target", [Sync, "sync"])
def test_once_dropped_from_its_file_it_comes_back_with_its_history(target):
    apply("sync", timeout="1m")
    apply()
    enqueue(target, {"shop": 3})
    drain()
    assert statuses("sync") == ["succeeded", "cancelled", "succeeded"]
    assert (job("sync").origin, job("sync").policy.timeout) == ("first-use", None)
