"""A job gets its team and tags from every origin, and a retired job's history stays with its team."""

import json
from pathlib import Path

import pytest
from celery import Celery
from django.db import connection

from steadybeat import Scheduler, SchedulerError, enqueue, save_job
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger import operations, revisions
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.errors import NotAllowedError, RefusedError
from steadybeat.ledger.models import Change, Job, JobEdit, Origin, Status
from steadybeat.ledger.runs import postgres_fast_path
from steadybeat.tasks.schedulers import DeclarationWatch
from tests.support import engine, periodic
from tests.support.clock import at
from tests.support.commands import job_file, steadybeat
from tests.support.periodic import create, edit, every


@pytest.fixture(autouse=True)
def _in_a_folder(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels(name="job"):
    return engine.job(name).team, engine.job(name).tags


def apply(keys, *options, status=0):
    Path("jobs.yaml").write_text(f"jobs:\n- {{name: job, schedule: manual, {keys}}}\n")
    return steadybeat("apply", "jobs.yaml", *options, status=status).output


def test_a_file_shows_the_difference_and_an_export_applies_unchanged():
    apply("executor: noop, team: 007, tags: [no, 1.10, Zürich, no]")
    assert labels() == ("007", ("1.10", "Zürich", "no"))
    Path("jobs.yaml").write_text(steadybeat("export").stdout)
    assert steadybeat("apply", "jobs.yaml").stdout == "1 unchanged\n"
    shown = apply("executor: noop, team: finance, tags: 'eu, daily'")
    assert "team: 007 -> finance" in shown
    assert 'tags: ["1.10", "Zürich", "no"] -> ["daily", "eu"]' in shown
    assert set(Change.objects.values_list("team", flat=True)) == {"finance"}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("executor: noop, tag: eu", 'unknown key "tag"; did you mean "tags"?'),
        ("executor: noop, teams: [a]", 'unknown key "teams"; did you mean "team"?'),
        ("executor: noop, owner: a", 'unknown key "owner"; did you mean "team"?'),
        ("executor: noop, team: [a, b]", "team: must be one name, since a job has at most one team"),
        ("executor: noop, team: 'a,b'", 'team "a,b": must not hold commas'),
        (f"executor: noop, tags: [{'x' * 65}]", "must have 1 to 64 characters"),
        ("steps: {load: {executor: noop, team: a}}", "steps.load.team: a step has the team of its workflow"),
        ("steps: {load: {executor: noop, tags: a}}", "steps.load.tags: a step has the tags of its workflow"),
    ],
)
def test_a_mistake_in_a_file_is_named(keys, complaint):
    assert complaint in apply(keys, status=1)


def test_a_schedulers_team_is_the_default_of_its_tasks_and_workflows():
    class Books(Scheduler):
        name = "books"
        team = "finance"

        def configure(self):
            self.task("close").call("noop").manual().tags("eu", ["daily"]).tags("eu")
            self.task("mail").call("noop").manual().team("support")
            self.task("vacuum").call("noop").manual().team(None)
            self.workflow("audit").manual().tags("yearly").step("check").call("noop")

    books = Books()
    books.configure()
    found = [(spec.team, spec.tags) for spec in books.specs()]
    assert found == [("finance", ("daily", "eu")), ("support", ()), ("", ()), ("finance", ("yearly",))]
    books.get_task("mail").team("a,b")
    with pytest.raises(SchedulerError, match='task "mail": team "a,b": must not hold commas'):
        books.specs()


@pytest.mark.every_database
def test_a_row_keeps_its_team_through_edits_a_rename_and_its_return():
    periodic.switch()
    create(**every(1))
    shown = steadybeat("policy", "job", "team=finance", "tags=eu,daily").stdout
    assert shown.startswith("team=finance\ntags=daily,eu\noverlap=allow\n")
    edit(args="[1]", task="shop.other", name="renamed")
    periodic.row("renamed").delete()
    create("renamed", task="shop.other", **every(2))
    assert labels("renamed") == ("finance", ("daily", "eu"))
    assert set(Change.objects.exclude(job_id=None).values_list("team", flat=True)) == {"finance"}
    assert json.loads(steadybeat("policy", "renamed", "team=", "--json").stdout)["team"] is None
    assert labels("renamed") == ("", ("daily", "eu"))
    assert "must not hold commas" in steadybeat("policy", "renamed", "team=a,b", status=1).stderr


@pytest.mark.every_database
def test_an_entry_of_beat_schedule_keeps_the_team_that_it_is_given(clock):
    app = Celery("host", set_as_current=False)
    periodic.start_beat(app, job={"schedule": 60})
    steadybeat("policy", "job", "team=finance", "tags=eu")
    with pytest.raises(RefusedError, match="set its policies there"):
        policies.set_policies("job", {"team": "support", "overlap": "skip"}, actor="me")
    clock.advance(hours=1)
    periodic.start_beat(app, job={"schedule": 120})
    assert (engine.job().schedule, *labels()) == ("every 2m", "finance", ("eu",))
    create(**every(5))
    assert (engine.job().origin, *labels()) == (Origin.BRIDGE, "finance", ("eu",))


def test_a_job_of_first_use_keeps_its_team_when_it_returns():
    enqueue("noop")
    policies.set_policies("noop", {"team": "finance", "tags": ["eu"]}, actor="me")
    engine.retire("noop")
    enqueue("noop")
    assert (engine.job("noop").state(), *labels("noop")) == ("active", "finance", ("eu",))


def test_the_caller_can_refuse_a_move():
    def refuse(job, *_):
        raise NotAllowedError(job.team)

    engine.define(origin=Origin.BRIDGE, team="finance")
    with pytest.raises(NotAllowedError, match="finance"):
        policies.set_policies("job", {"team": "support"}, actor="me", permit=refuse)
    assert labels() == ("finance", ())


def by_file(team):
    return steadybeat("apply", job_file("a.yaml", "noop", team=team))


def by_scheduler(team):
    spec = parse_job({"name": "noop", "executor": "noop", "schedule": "manual", "team": team})
    watch = DeclarationWatch(periodic.beat())
    watch.declare("books", [spec])
    watch.check()


def by_save_job(team):
    assert save_job("noop", executor="noop", schedule="manual", team=team) == "created"


def by_row(_):
    create("noop", **every(1))


def by_entry(_):
    periodic.start_beat(Celery("host", set_as_current=False), noop={"schedule": 60})


def by_first_use(_):
    enqueue("noop")


@pytest.fixture
def retired():
    job = engine.define("noop", executor="probe", team="finance")
    engine.run_now("noop")
    engine.retire("noop")
    return job


@pytest.mark.every_database
@pytest.mark.parametrize("define", [by_file, by_scheduler, by_save_job, by_row, by_entry, by_first_use])
def test_history_stays_with_its_team_when_others_take_the_name(retired, define):
    define("support")
    new = engine.job("noop")
    assert (new.team, new.retired_at) == ("support" if define in (by_file, by_scheduler, by_save_job) else "", None)
    old = engine.job(f"noop (retired {retired.pk})")
    assert (old.pk, old.team, old.state(), len(engine.runs(old.name))) == (retired.pk, "finance", "retired", 1)
    assert set(Change.objects.filter(job_id=old.pk).values_list("team", flat=True)) == {"finance"}


@pytest.mark.parametrize("define", [by_file, by_scheduler, by_save_job])
def test_a_team_gets_its_own_retired_job_back(define):
    define("finance")
    retired = engine.job("noop")
    engine.retire("noop")
    define("finance")
    assert (Job.objects.get().pk, engine.job("noop").retired_at) == (retired.pk, None)


def test_apply_tells_beforehand_that_a_retired_job_is_renamed(retired):
    dry = steadybeat("apply", job_file("a.yaml", "noop", team="support"), "--dry-run")
    assert f'the team "finance", which keeps its history under the name "noop (retired {retired.pk})"' in dry.stderr
    assert engine.job("noop").pk == retired.pk
    real = by_file("support")
    assert (real.stdout, real.stderr) == (dry.stdout.replace(" (dry run: nothing was saved)", ""), dry.stderr)


@pytest.mark.parametrize("origin", [Origin.CONSOLE, Origin.BRIDGE])
def test_a_move_leaves_slots_waiting_runs_and_repeats_alone(clock, origin):
    engine.define(schedule="every 1h", origin=origin)
    engine.run_now()
    engine.tick_and_execute(Status.FAILED)
    engine.run_now()
    before = [(run.id, run.status, run.stage) for run in engine.runs()]
    clock.set("01:10")
    if origin == Origin.BRIDGE:
        policies.set_policies("job", {"team": "finance", "tags": "eu"}, actor="me")
    else:
        engine.define(schedule="every 1h", team="finance", tags="eu")
    assert (engine.job().anchor, *labels()) == (at("00:00"), "finance", ("eu",))
    assert engine.job().next_run_at <= at("01:00")
    assert [(run.id, run.status, run.stage) for run in engine.runs()] == before
    assert (JobEdit.objects.count(), revisions.of_run(engine.runs()[0])) == (0, None)


@pytest.mark.every_database
def test_a_job_with_a_team_takes_the_fast_path(db):
    engine.define(team="finance", tags=["eu"])
    operations.run_now("job", actor="me")
    [run] = engine.tick()
    claim = postgres_fast_path.try_claim(run.id, engine.claimant(), ("noop",), "job")
    assert (claim and claim.job.tags) == (("eu",) if connection.vendor == "postgresql" else None)
