"""A job that names an unknown alert channel is refused, wherever the alert URLs are known."""

import pytest

from steadybeat.alerts.models import Incident
from steadybeat.console.editing.form import JobForm
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger import nodes
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.jobs import channel_names
from steadybeat.ledger.models import Job, Node, NodeKind, Origin
from steadybeat.tasks.schedulers import DeclarationWatch
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.commands import job_file, steadybeat

COMPLAINT = 'has no channel "dbaa"; did you mean "dba"?'
TYPO = {"channels": ["dbaa"]}


@pytest.fixture(autouse=True)
def _in_a_folder(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start_beat(*channels):
    """Only the beat has the URLs."""
    nodes.report_alive(beat := Node(role=NodeKind.BEAT, name="beat"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEADYBEAT_ALERT_URLS", " ".join(f"{name}=json://localhost" for name in channels))
        channel_names.record(beat)
    return beat


def apply(channel, *options, status=0):
    return steadybeat("apply", job_file("a.yaml", channel, alerts={"channels": [channel]}), *options, status=status)


@pytest.mark.every_database
def test_files_the_api_and_the_console_refuse_it():
    start_beat("dba", "dba")
    assert COMPLAINT in apply("dbaa", status=1).stderr
    assert COMPLAINT in apply("dbaa", "--dry-run", status=1).stderr
    apply("dba-2")
    job = {"name": "job", "executor": "noop", "schedule": "manual"}
    with as_a_host():
        api = Api("admin")
        assert COMPLAINT in api.post("/jobs", job | {"alerts": TYPO}, expect=422)["detail"]
        api.post("/jobs", job | {"alerts": {"channels": ["dba"]}}, expect=201)
        for method in ("PUT", "PATCH"):
            assert (
                COMPLAINT in api.call(method, "/jobs/job", job | {"version": 1, "alerts": TYPO}, expect=422)["detail"]
            )
    form = JobForm(Author("test"), engine.job(), {"version": "1", "alerts.channels": "dbaa"})
    assert form.save() is None
    assert COMPLAINT in form.errors["alerts.channels"][0]


def test_the_policies_of_a_periodic_task_refuse_it():
    start_beat("dba")
    engine.define(origin=Origin.BRIDGE)
    assert COMPLAINT in steadybeat("policy", "job", "alerts.channels=dbaa", status=1).stderr
    with as_a_host():
        assert COMPLAINT in Api("admin").post("/jobs/job/policies", {"alerts": TYPO}, expect=422)["detail"]
    assert JobForm(Author("test"), engine.job(), {"version": "1", "alerts.channels": "dbaa"}).save() is None
    steadybeat("policy", "job", "alerts.channels=dba")


def test_the_channels_are_those_of_this_process_and_the_live_beats_or_else_the_last_beats(clock, monkeypatch):
    apply("anything")
    start_beat("old")
    start_beat("new")
    apply("old")
    clock.advance(seconds=3600)
    apply("new")
    apply("next", status=1)
    monkeypatch.setenv("STEADYBEAT_ALERT_URLS", "next=json://localhost")
    apply("next")
    start_beat("latest")
    assert channel_names.KnownChannels().names == ["latest", "next"]


def test_a_name_that_is_stored_already_stops_nothing_but_fails_the_check():
    apply("dbaa")
    assert "warning  channels" in steadybeat("check").stdout
    start_beat("dba")
    assert COMPLAINT in steadybeat("apply", job_file("a.yaml", "dbaa", alerts=TYPO, timeout="1m")).stderr
    assert f'job "dbaa": STEADYBEAT_ALERT_URLS {COMPLAINT}' in steadybeat("check", status=1).stdout


def test_a_typo_in_code_costs_only_that_change_and_raises_an_alert(clock):
    def spec(name, **fields):
        return parse_job({"name": name, "executor": "noop", "schedule": "@daily", **fields})

    engine.define("released", origin=Origin.CODE, alerts=TYPO)
    engine.define("edited", origin=Origin.CODE)
    Job.objects.update(owner="shop")
    watch = DeclarationWatch(beat := start_beat("dba"))
    watch.declare("shop", [spec("fine"), *(spec(name, alerts=TYPO) for name in ("released", "edited", "new"))])
    watch.check()

    live = dict(Job.objects.filter(retired_at=None).values_list("name", "schedule"))
    assert live == {"fine": "@daily", "released": "@daily", "edited": "manual"}
    summary = Incident.objects.get(closed_at=None).summary
    assert all(part in summary for part in (COMPLAINT, '"edited"', '"new"'))

    engine.stay_alive(clock, 30, beat)
    start_beat("dbaa")
    watch.check()
    assert engine.job("new").state() == "active"
    assert not Incident.objects.filter(closed_at=None).exists()
