"""What commands, the API and the counts show of workflows."""

import json
import logging
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from steadybeat.cli import follow
from steadybeat.executors.outcome import Status
from steadybeat.ledger import shapes, workload
from steadybeat.ledger.models import EVERYTHING, Change
from steadybeat.ledger.runs import logs
from steadybeat.ledger.search.across_jobs import AcrossJobs
from steadybeat.ledger.upkeep import reaping, rollups
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.commands import steadybeat
from tests.support.engine import claim, execute, report, steps

GRAPH = {
    "load": {"executor": "noop"},
    "post": {"executor": "noop", "after": "load", "retry": {"attempts": 2, "delay": "0s"}},
    "nap": {"sleep": "1h", "after": "post"},
    "publish": {"executor": "noop", "after": "nap"},
}


@pytest.fixture
def run(clock):
    engine.define(executor=None, steps=GRAPH, overlap="allow")
    return engine.start_workflow(engine.run_now())


def reach_the_nap(run):
    execute(steps(run)["load"])
    execute(steps(run)["post"], Status.FAILED, reason="boom")
    execute(steps(run)["post"])


@pytest.mark.every_database
def test_commands_and_the_api_list_the_same_steps(run):
    reach_the_nap(run)
    [listed] = json.loads(steadybeat("runs", "job", "--json").stdout)
    ids = [str(each.id) for each in steps(run).values()]
    assert [(step["name"], step["status"], step["id"], step["attempt"]) for step in listed["steps"]] == [
        ("load", "succeeded", ids[0], 1),
        ("post", "succeeded", ids[1], 2),
        ("nap", "queued", ids[2], 1),
        ("publish", "pending", None, None),
    ]
    with as_a_host():
        api = Api("viewer")
        assert api.get("/runs")["items"] == api.get("/overview")["running"] == [listed]
        assert api.get(f"/runs/{run.id}")["steps"] == listed["steps"]
        post = api.get(f"/runs/{ids[1]}")
    assert [post[key] for key in ("job", "workflow", "workflow_run", "step")] == [
        "job/post",
        "job",
        str(run.id),
        "post",
    ]
    table = steadybeat("runs", "job").stdout
    counts = "steps: 2 succeeded, 1 queued (nap), 1 pending"
    assert counts in table
    assert steadybeat("logs", "job").stdout.endswith(f"[nap] sleeping for 1h\n{counts}\nrunning\n")
    assert f"nap      queued     {ids[2]}  0s    sleeping for 1h" in table


def test_a_list_takes_three_queries_however_many_workflows_and_steps_it_has(run):
    runs = [run, *(engine.start_workflow(engine.run_now()) for _ in range(3))]
    listed = [*engine.runs(), *(steps(each)["load"] for each in runs)]
    job = engine.job()
    with CaptureQueriesContext(connection) as queries:
        data = shapes.runs_data(listed, job)
    assert (len(queries), [len(each["steps"]) for each in data]) == (3, [4] * 4 + [0] * 4)


@pytest.mark.every_database
def test_following_a_workflow_tells_each_steps_story_once_and_in_order(run, clock, monkeypatch):
    def note(text):
        logs.write_notes(steps(run)["load"].id, [logs.Line(clock.now, logging.INFO, text)], None)

    def story():
        loading = claim(steps(run)["load"])
        yield note("reading\x1b[2J")
        yield note("read")
        report(loading)
        execute(steps(run)["post"], Status.FAILED, reason="boom")
        yield execute(steps(run)["post"])
        clock.advance(hours=1)
        reaping.reap()
        yield execute(steps(run)["publish"])

    acts = story()
    monkeypatch.setattr(follow, "time", SimpleNamespace(sleep=lambda _: next(acts)))
    followed = [line[10:].partition(" (run ")[0] for line in steadybeat("logs", run.id, "-f").stdout.splitlines()[1:-1]]
    assert followed == [
        *("[load] started", r"[load] reading\x1b[2J", "[load] read", "[load] succeeded after 0s"),
        *("[post] started", "[post] ERROR failed after 0s: boom"),
        *("[post] started, attempt 2", "[post] succeeded after 0s"),
        *("[nap] sleeping for 1h", "[nap] succeeded after 1h", "[publish] started", "[publish] succeeded after 0s"),
    ]
    log = json.loads(steadybeat("logs", run.id, "--json").stdout)["log"]
    assert [line["step"] for line in log] == [line[1 : line.index("]")] for line in followed]
    assert log[8]["text"] == "slept"


def test_a_step_goes_by_its_label(run):
    load = steps(run)["load"]
    assert steadybeat("logs", load.id).stdout.startswith("job/load, attempt 1")
    assert steadybeat("cancel", load.id).stdout == f'Cancelled run {load.id} of "job/load"\n'
    assert not Change.objects.filter(job_name__contains="\t").exists()


@pytest.mark.every_database
def test_counts_and_lists_of_all_runs_have_the_workflow_and_not_its_steps(run, clock):
    reach_the_nap(run)
    assert workload.total(EVERYTHING, clock.now) == workload.workload_of(engine.job(), clock.now) == (1, 0, 0, 0)
    assert AcrossJobs(EVERYTHING).first_of_each_job(Status.FAILED, 5) == {}
    clock.advance(hours=1)
    reaping.reap()
    execute(steps(run)["publish"])
    assert rollups.totals().outcomes == rollups.outcomes_by_hour(EVERYTHING, clock.now, 1)[0][1] == {"succeeded": 1}
    with as_a_host():
        page = Api("viewer").get("/runs", status="succeeded", limit=1)
    assert ([each["id"] for each in page["items"]], page["next_cursor"]) == ([str(run.id)], None)
