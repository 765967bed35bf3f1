"""Pages, the API, the command and the metrics agree on whether all is clear, and on why not."""

import json
from datetime import timedelta

import pytest
from click.testing import CliRunner
from django.db import connection
from django.test.utils import CaptureQueriesContext

from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes, platform
from steadybeat.alerts.models import Alert, Delivery, Incident
from steadybeat.cli import main
from steadybeat.console.status import verdict
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.models import EVERYTHING, Hold, Job, Node, NodeKind, Origin, Part, Run, Stage
from tests.support import engine
from tests.support.alerting import check_platform, fail, last_summary, raised, succeed
from tests.support.console import PASSWORD, Page, client_for, quick_hashing
from tests.support.walk.walkers import Walker


@pytest.fixture
def client(clock):
    return client_for("admin")


def start(role=NodeKind.WORKER, *queues, name="", **facts):
    offers = engine.offers(*queues) | {"concurrency": 4} if role == NodeKind.WORKER else {}
    nodes.report_alive(node := Node(role=role, name=name or role, **offers | facts))
    return node


@pytest.fixture
def worker(clock):
    start(NodeKind.BEAT)
    return start()


def read(client, path="/"):
    return Page(client.get(path)).text


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def problems(client):
    """Their kinds and subjects, once every place has been seen to agree."""
    overview = client.get("/api/v1/overview").json()
    found = overview["problems"]
    status = command("status --json")
    assert json.loads(status.stdout) == {"all_clear": not found, "problems": found}
    text = read(client)
    assert (overview["all_clear"], "All clear" in text, status.exit_code == 0) == (not found,) * 3
    assert all(each["text"] in text for each in found if each["kind"] not in ("incident", "muted"))
    return [" ".join(filter(None, [each["kind"], each["subject"]])) for each in found]


def test_a_stopping_worker_has_no_capacity(client, worker):
    engine.define()
    assert problems(client) == []
    assert command("status").stdout == "All clear.\n\n1 job, 1 beat, 1 worker, 4 runs at a time\n"
    nodes.report_stopping(worker)
    assert problems(client) == ["no-worker"]
    assert "Workers 1 stopping No capacity" in read(client)
    assert "worker Stopping" in read(client, "/workers/")
    assert client.get("/api/v1/workers").json()["items"][0]["stopping_since"]
    secret = tokens.create("prometheus", Role.METRICS, actor="test")
    metrics = client.get("/metrics", headers={"Authorization": f"Bearer {secret}"}).text
    for line in ("all_clear 0.0", "worker_capacity 0.0", 'problems{kind="no-worker"} 1.0', "held_jobs 0.0"):
        assert f"steadybeat_{line}" in metrics
    start(name="next")
    assert problems(client) == []
    assert "1 alive 4 runs at a time · 1 stopping" in read(client)


@pytest.mark.parametrize(("replaced_after", "alerts"), [(50, []), (70, ["no-worker"])])
def test_a_stopping_worker_alerts_unless_another_comes_in_time(clock, replaced_after, alerts):
    beat = engine.stay_alive(clock, 100)
    nodes.report_stopping(old := start())
    alive = [beat, old]
    for second in range(5, 100, 5):
        clock.advance(seconds=5)
        alive += [start(name="new")] if second == replaced_after else []
        for node in alive:
            nodes.report_alive(node)
        check_platform(beat)
    assert raised() == alerts
    assert not alerts or last_summary() == 'No worker has taken work for 1m, so no run can start. Stopping: "worker".'


@pytest.mark.every_database
def test_queues_of_jobs_steps_tasks_and_waiting_runs_need_a_worker(client, worker):
    for name, queue in [("a", "billing"), ("b", "billing"), ("c", "Billing"), ("idle", "idle"), ("moved", "old")]:
        engine.define(name, queue=queue, locks=[name])
    operations.pause("idle", actor="test")
    engine.run_now("moved")
    engine.tick()
    engine.define("moved")
    engine.define("flow", executor=None, steps={"post": {"executor": "noop", "queue": "books"}, "nap": {"sleep": "1m"}})
    for queue in ("mail", "post"):
        engine.define(queue, executor="celery:send", origin=Origin.FILE, settings={"options": {"queue": queue}})
    unserved = ["Billing", "billing", "books", "mail", "old", "post"]
    assert problems(client) == [f"unserved-queue {name}" for name in unserved]
    assert "“billing”. “a” and 1 more job need it." in read(client)
    assert "“old”. 1 run waits in it." in read(client)
    assert "billing 0 workers · 2 jobs No worker" in read(client, "/workers/")
    assert [each["name"] for each in client.get("/api/v1/queues").json() if each["needs_worker"]] == unserved
    assert "No worker serves the queue “books”." in read(client, f"/jobs/{engine.job('flow').pk}/")

    other = start(NodeKind.WORKER, *unserved, name="other", executors=["noop", "celery:send"])
    assert problems(client) == []
    nodes.report_stopping(other)
    assert "Every worker of the queue “books” is stopping. “flow” needs it." in read(client)


def test_a_plain_tasks_queue_can_be_left_to_other_workers(client, worker, monkeypatch):
    engine.define(executor="celery:send", origin=Origin.FILE, queue="theirs")
    monkeypatch.setenv("STEADYBEAT_OUTSIDE_QUEUES", "theirs")
    assert problems(client) == []
    engine.define("ours", queue="theirs")
    assert problems(client) == ["unserved-queue theirs"]


def test_a_member_is_told_only_of_its_own_queues(worker):
    engine.define("tickets", team="support")
    engine.define("ledger", team="finance", queue="vault")
    engine.run_now("ledger")
    engine.tick()
    with quick_hashing():
        sam = client_for(user=accounts.create_user("sam", PASSWORD, Role.VIEWER, team="support"))
    assert "All clear" in read(sam)
    engine.define("tickets", team="support", queue="help")
    for path in ("/", "/workers/", "/api/v1/queues", "/api/v1/overview"):
        assert ("help" in sam.get(path).text, "vault" in sam.get(path).text) == (True, False), path
    assert "vault" not in command("status --team support").stdout


def test_more_jobs_take_no_more_queries(clock, worker):
    counts = []
    for names in ("a", "bcdef"):
        for name in names:
            engine.define(name, queue=name)
        with CaptureQueriesContext(connection) as queries:
            verdict.of_scope(EVERYTHING, clock.now)
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_an_executor_must_be_loaded_by_a_worker_of_its_queue(client, worker):
    job = engine.define(queue="old")
    engine.define("task", executor="celery:dropped", origin=Origin.FILE)
    start(NodeKind.WORKER, "old", name="old", executors=["probe"])
    assert problems(client) == ["missing-executor celery:dropped", "missing-executor noop"]
    assert "The executor “noop” is not loaded" in read(client, f"/jobs/{job.pk}/logs/")
    assert [each["kind"] for each in client.get("/api/v1/jobs/job").json()["problems"]] == ["missing-executor"]
    assert command("status job").stdout.startswith("The executor “noop” is not loaded by any worker that could run it.")


@pytest.mark.every_database
def test_a_run_whose_worker_is_gone_says_so_and_its_timer_stops(client, clock, worker):
    job = engine.define()
    run = engine.claim(engine.run_now()).run
    clock.advance(seconds=7)
    engine.renew_leases()
    last_report = clock.now
    assert client.get(f"/api/v1/runs/{run.id}").json()["worker_gone_since"] is None
    clock.advance(minutes=30)
    assert problems(client) == ["no-beat", "no-worker", "worker-gone"]
    for path in ("/", "/runs/", f"/runs/{run.id}/", f"/jobs/{job.pk}/", f"/jobs/{job.pk}/logs/"):
        text = read(client, path)
        assert ("Worker gone" in text, "30m 7s" in text) == (True, False), path
    assert "Took 7s" in read(client, f"/runs/{run.id}/")
    assert "1 whose worker is gone" in read(client, "/jobs/")
    assert client.get(f"/api/v1/runs/{run.id}").json()["worker_gone_since"] == last_report.isoformat()
    assert client.get("/api/v1/jobs/job").json()["worker_gone"] == 1
    assert "worker gone" in command(f"logs {run.id}").stdout
    assert "1 whose worker is gone" in command("runs job").stdout


def test_a_workflow_has_lost_its_worker_once_all_of_its_running_work_has(client, clock):
    engine.define(executor=None, steps={"a": {"executor": "noop"}, "b": {"executor": "noop"}})
    flow = engine.start_workflow(engine.run_now())
    first, mapped = (engine.claim(step).run for step in engine.steps(flow).values())
    Run.objects.filter(pk=mapped.pk).update(stage=Stage.SPREAD)
    lease_end = clock.now + timedelta(minutes=2)
    Part.objects.create(id=flow.id.int + 99, task_id=flow.id, run=mapped, stage=Stage.RUNNING, due_at=lease_end)

    def gone():
        return [bool(client.get(f"/api/v1/runs/{run.id}").json()["worker_gone_since"]) for run in (flow, first, mapped)]

    clock.advance(minutes=1)
    assert gone() == [False, True, False]
    clock.advance(minutes=1)
    assert gone() == [True, True, True]
    assert "Its worker is gone" in read(client, f"/runs/{flow.id}/")


def test_a_muted_or_recovering_incident_and_stuck_alerts_show(client, clock, worker):
    job = engine.define()
    fail()
    succeed()
    mutes.mute("job", clock.now + timedelta(hours=1), actor="ann")
    Delivery.objects.create(alert=Alert.objects.get(), channel="ops", created_at=clock.now)
    assert problems(client) == ["incident"]
    Delivery.objects.update(last_error="503")
    assert problems(client) == ["incident", "undelivered ops"]
    assert "job boom Muted Recovering" in read(client)
    text = read(client, f"/jobs/{job.pk}/")
    assert all(each in text for each in ("Recovering. Healthy since", "Muted until", "to the channel “ops”"))
    [incident] = client.get("/api/v1/incidents").json()["items"]
    assert (incident["recovering"], bool(incident["muted_until"])) == (True, True)
    assert "failed (muted, recovering)" in command("alerts").stdout


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("overdue", lambda now: Job.objects.update(next_run_at=now - timedelta(minutes=1))),
        ("invalid", lambda now: Job.objects.update(problem="no such zone")),
        ("failing", lambda now: fail()),
        ("muted", lambda now: mutes.mute(None, now + timedelta(hours=1), actor="ann")),
        ("no-beat", lambda now: Node.objects.filter(role=NodeKind.BEAT).update(stopped_at=now)),
        ("broker-down", lambda now: Node.objects.update(broker_down_since=now)),
        ("hold", lambda now: Hold.objects.create(actor="ann", since=now)),
    ],
)
def test_what_else_is_not_all_clear(client, clock, worker, kind, spoil):
    engine.define(schedule="0 9 * * *", alerts={"enabled": False})
    spoil(clock.now)
    assert problems(client) == [kind]


def test_a_job_that_is_failing_without_an_incident_is_named(client, worker):
    def texts():
        return [each["text"] for each in client.get("/api/v1/overview").json()["problems"] if each["kind"] == "failing"]

    platform.set_condition("feed", active=True, rule="feed-down", summary="No answer.")
    for name, has_alerts in (("told", True), ("quiet", False)):
        engine.define(name, alerts={"enabled": has_alerts})
        fail(name)
    assert texts() == ["“quiet” is failing without an incident."]
    engine.define("silent", alerts={"enabled": False})
    fail("silent")
    assert texts() == ["“quiet” and 1 more job are failing without an incident."]


def test_a_platform_incident_is_muted_and_resolved_everywhere(client, clock):
    def open_one():
        platform.set_condition("bank & feed", active=True, rule="feed-down", summary="No answer.")
        return Incident.objects.get(closed_at=None)

    def muted():
        return [(each["job"], each["platform"]) for each in client.get("/api/v1/mutes").json()["items"]]

    path = f"/incidents/{open_one().id}/"
    [address] = (attrs["href"] for _, attrs in Page(client.get(path)).tags if "/mute/" in attrs.get("href", ""))
    assert "Mute “bank & feed”" in read(client, address)
    page = Page(client.post(address, {"length": "2h"}, follow=True))
    assert "The platform’s “bank & feed” is muted until" in page.text  # noqa: RUF001
    assert (muted(), mutes.mute_of(None, clock.now)) == ([(None, "bank & feed")], None)
    client.post(next(attrs["action"] for _, attrs in page.tags if "unmute" in attrs.get("action", "")))
    assert muted() == []
    assert "Mute Resolve" in read(client, path)
    assert "resolved by console:admin" in Page(client.post(f"{path}resolve/", follow=True)).text

    path = f"/api/v1/incidents/{open_one().id}"
    assert client.post(f"{path}/mute", {"duration": "1h"}, "application/json").json()["platform"] == "bank & feed"
    assert (client.post(f"{path}/unmute").status_code, muted()) == (204, [])

    assert 'The platform\'s "workers" is muted' in command("mute workers --for 1h").stdout
    engine.define("workers")
    assert "had no mute" in command("unmute workers").stdout
    assert "no longer muted" in command("unmute workers --platform").stdout


@pytest.mark.parametrize("name", ["status", "upcoming", "again --yes"])
def test_a_filter_that_selects_no_job_is_refused(worker, name):
    engine.define("pay", team="finance")
    engine.define("mail", tags=["smtp"])
    for options, refusal in (
        ("--team finanse", 'no job has the team "finanse"; did you mean "finance"?'),
        ("--tag smtp --tag smpt", 'no job has the tag "smpt"; did you mean "smtp"?'),
        ("--team finance --tag smtp", 'no job has the tag "smtp" in the team "finance"'),
    ):
        result = command(f"{name} {options}")
        assert (result.exit_code, result.stdout, refusal in result.stderr) == (1, "", True)


def test_the_overview_of_a_team_or_a_tag_tells_nothing_of_hidden_ones(client, worker):
    engine.define("mail", team="support", tags=["smtp"])
    member = Walker.user("sam", support=Role.VIEWER).client
    filters = ("team=finance", "tag=bank", "team=a,b")
    unknown = [member.get(f"/api/v1/overview?{each}") for each in filters]
    assert [answer.status_code for answer in unknown] == [422] * 3
    engine.define("pay", team="finance", tags=["bank"])
    fail("pay")
    assert [member.get(f"/api/v1/overview?{each}").json() for each in filters] == [each.json() for each in unknown]
    for query, is_clear in ("team=finance", False), ("tag=bank", False), ("team=support&tag=smtp", True):
        assert client.get(f"/api/v1/overview?{query}").json()["all_clear"] is is_clear


def test_the_job_that_is_overdue_longest_is_named(clock):
    engine.define("later", "30 * * * *")
    engine.define("first", "10 * * * *")
    for time, text in ("00:20", "“first” is overdue."), ("00:40", "“first” and 1 more job are overdue."):
        clock.set(time)
        assert text in command("status").stdout


def test_an_incident_of_the_platform_counts_no_failures(client, clock):
    engine.define()
    fail()
    incident = Incident.objects.get()
    assert "Failures 1" in read(client, f"/incidents/{incident.pk}/")
    Incident.objects.update(job_id=None, failures=0)
    assert "Failures 0" not in read(client, f"/incidents/{incident.pk}/")


def test_changes_call_an_empty_description_empty(client):
    engine.define()
    engine.define(description="Pays")
    assert "description empty Pays" in read(client, "/activity/")


def test_runs_names_the_problems_that_the_jobs_page_does(client, worker):
    engine.define("fine")
    stranded = engine.define("stranded", queue="mail")
    problem = "No worker serves the queue “mail”."
    assert problem in read(client, f"/jobs/{stranded.pk}/")
    assert f"problem    {problem}" in command("runs stranded").stdout
    assert "problem" not in command("runs fine").stdout
