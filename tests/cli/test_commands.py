"""The commands, in process."""

import io
import json
import logging
import re
import sys
from pathlib import Path

import pytest
from django.contrib.auth.models import Group
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import OperationalError
from pydantic import BaseModel, Secret, SecretStr

from steadybeat import Executor
from steadybeat.cli import follow, main, paging, terminal
from steadybeat.config import web
from steadybeat.executors.outcome import Status
from steadybeat.executors.registry import registry
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import EVERYTHING, Change, Job, Origin, Run
from steadybeat.ledger.runs import logs
from tests.support import engine
from tests.support.clock import at
from tests.support.commands import steadybeat


@pytest.fixture(autouse=True)
def _in_a_folder(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_json(*arguments):
    return json.loads(steadybeat(*arguments, "--json").stdout)


def write(path, **schedules):
    jobs = [{"name": name, "executor": "noop", "schedule": schedule} for name, schedule in schedules.items()]
    Path(path).write_text(json.dumps({"jobs": jobs}))
    return path


def between_polls(monkeypatch, step):
    monkeypatch.setattr(follow, "time", type("Time", (), {"sleep": staticmethod(lambda seconds: step())}))


@pytest.mark.every_database
def test_apply_shows_changes_and_is_repeatable():
    assert "1 created (dry run" in steadybeat("apply", write("a.yaml", one="@daily"), "--dry-run").stdout
    assert not Job.objects.exists()
    steadybeat("apply", write("a.yaml", one="@daily", two="manual"))
    assert steadybeat("apply", "a.yaml").stdout == "2 unchanged\n"

    result = steadybeat("apply", write("a.yaml", one="every 5m", three="manual"), "--prune")

    assert result.stdout.splitlines() == [
        "updated    one",
        "             schedule: @daily -> every 5m",
        "created    three",
        "retired    two",
        "1 created, 1 updated, 1 retired",
    ]
    assert [job["name"] for job in as_json("jobs")] == ["one", "three"]
    assert len(as_json("jobs", "--all")) == 3
    assert Change.objects.first().actor.startswith("cli:")


@pytest.mark.every_database
def test_apply_warns_of_an_approval_by_an_unknown_group():
    steps = {name: {"approval": name, "timeout": "1h"} for name in ("finance", "robots", "finanse")}
    Path("jobs.yaml").write_text(json.dumps({"jobs": [{"name": "close", "schedule": "manual", "steps": steps}]}))
    Group.objects.create(name="finance")
    steadybeat("token", "create", "bot", "--group", "robots")
    assert re.findall('approval names "(.*?)"', steadybeat("apply", "jobs.yaml").stderr) == ["finanse"]


def test_apply_saves_nothing_unless_every_file_is_valid():
    engine.define("coded", origin=Origin.CODE)
    files = write("a.yaml", fine="manual"), write("b.yaml", bad="61 * * * *", past="at 2001-01-01", coded="@daily")

    errors = steadybeat("apply", *files, status=1).stderr.splitlines()

    assert sorted(line.split(":")[0] for line in errors) == [f'b.yaml, job "{n}"' for n in ("bad", "coded", "past")]
    assert Job.objects.count() == 1


def test_pruning_spares_other_files_and_a_job_that_moves():
    steadybeat("apply", write("a.yaml", mover="manual"), write("b.yaml"), write("c.yaml", other="manual"))
    operations.run_now("mover", actor="test")

    steadybeat("apply", write("a.yaml"), write("b.yaml", mover="manual"), "--prune")

    assert (engine.job("mover").owner, engine.statuses("mover")) == ("b.yaml", ["queued"])
    assert engine.job("other").state() == "active"


@pytest.mark.every_database
def test_export_applies_back_unchanged_and_keeps_secrets(monkeypatch):
    class Guarded(Executor):
        type = "guarded"

        class Settings(BaseModel):
            token: SecretStr
            pin: Secret[int]

    monkeypatch.setitem(registry.executors, "guarded", Guarded)
    assert steadybeat("export").stdout == "jobs: []\n"
    secrets = {"token": "hunter2", "pin": 918273}
    engine.define("secret", "*/5 * * * *", "guarded", origin=Origin.FILE, settings=secrets)
    engine.define("console", "@daily", between="00:00-06:00", retry={"attempts": 3}, timezone="Asia/Tokyo")
    engine.define("coded", origin=Origin.CODE)
    steadybeat("apply", write("a.yaml", filed="manual"))

    Path("out.yaml").write_text(exported := steadybeat("export").stdout)

    assert not any(str(secret) in exported for secret in secrets.values())
    assert steadybeat("apply", "out.yaml").stdout.endswith("\n3 unchanged\n")
    assert engine.job("secret").settings == secrets


@pytest.mark.every_database
def test_pages_hold_every_row_once():
    for name in ("a", "B", "b", "c", "é"):
        engine.define(name)
    assert list(paging.in_pages(queries.jobs(EVERYTHING), "-name", size=2)) == list(
        queries.jobs(EVERYTHING).order_by("-name")
    )
    assert list(paging.in_pages(queries.jobs(EVERYTHING), "name", size=2)) == list(
        queries.jobs(EVERYTHING).order_by("name")
    )


def test_jobs_and_runs_show_counts_and_the_last_ten_results(clock):
    clock.set("23:48:30")
    engine.define("job", "* * * * *")
    for minute in range(12):
        clock.advance(seconds=60 if minute else 30)
        engine.tick_and_execute(Status.FAILED if minute == 11 else Status.SUCCEEDED)
    levels = [{"name": "rows", "total": 1200, "succeeded": 1198, "failed": 2}]
    Run.objects.filter(status="failed").update(reason="out of paper", levels=levels)
    operations.run_now("job", actor="test")

    assert steadybeat("jobs").stdout.splitlines()[1].split()[-4:] == ["2/0/1", "11/11/0", "1", "waiting"]
    assert [run["status"] for run in as_json("runs", "job")] == ["queued", "failed", *["succeeded"] * 9]
    assert [len(as_json("runs", "job", "--limit", limit)) for limit in (2, 500)] == [2, 13]
    shown = steadybeat("runs", "job").stdout
    assert "yesterday  11 triggered, 11 succeeded, 0 failed" in shown
    assert "rows: 1,198 of 1,200 parts succeeded, 2 failed; out of paper" in shown


@pytest.mark.parametrize("columns", [40, 60, 200])
def test_a_narrow_terminal_truncates_nothing(columns, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    row = ["x" * 36, "succeeded", "2026-06-01 00:00:00 UTC", "a remark " * 6]

    terminal.print_table(["run", "outcome", "for"], [row])

    shown = terminal.click.unstyle(capsys.readouterr().out)
    assert all(cell in shown for cell in row[:3])
    assert shown.count("remark") == 6
    assert max(map(len, shown.splitlines())) <= columns


def test_control_characters_in_users_text_are_escaped(clock):
    text = "[bold]\x1b]0;title\x07\x9b2J\rover"
    engine.define("[red]job")
    run = operations.run_now("[red]job", actor="test")
    engine.tick()
    claim = engine.claim(run)
    logs.write_notes(run.id, [logs.Line(clock.now, logging.WARNING, text)], None)
    engine.report(claim, Status.FAILED, output=text, reason=text)

    shown = steadybeat("logs", run.id).stdout + steadybeat("runs", "[red]job").stdout

    assert shown.replace("\n", "").isprintable()
    assert shown.count(r"[bold]\x1b]0;title\x07\x9b2J\rover") == 4
    assert [line["text"] for line in as_json("logs", run.id)["log"]] == [text]


def test_following_a_log_shows_each_line_once_and_then_the_outcome(clock, monkeypatch):
    engine.define()
    run = operations.run_now("job", actor="test")
    assert 'no run of "job" has started yet' in steadybeat("logs", "job", status=1).stderr
    engine.tick()
    claim = engine.claim(run)
    texts = ["first", "second"]

    def work():
        logs.write_notes(run.id, [logs.Line(clock.now, logging.INFO, texts.pop(0))], None)
        if not texts:
            engine.report(claim, output="done")

    between_polls(monkeypatch, work)

    followed = steadybeat("logs", "job", "-f").stdout
    assert [line.split()[-1] for line in followed.splitlines()[1:-1]] == ["first", "second", "done"]
    assert followed == steadybeat("logs", run.id).stdout


def test_apply_loads_the_modules_that_it_is_given(monkeypatch):
    monkeypatch.setattr(registry, "executors", dict(registry.executors))
    monkeypatch.setattr(sys, "path", sys.path[:])
    source = "import steadybeat\nclass Own(steadybeat.Executor):\n    type = 'own'\n    do_execute = print"
    Path("applied_jobs.py").write_text(source)
    Path("a.yaml").write_text("jobs: [{name: job, executor: own, schedule: manual}]")

    steadybeat("apply", "applied_jobs.py", status=2)
    steadybeat("apply", "applied_jobs.py", "a.yaml")

    assert engine.job().executor == "own"


def test_the_manual_has_a_row_for_every_command():
    page = (Path(__file__).parents[2] / "docs/reference/command-line.md").read_text()
    cells = " ".join(line.split(" | ")[0] for line in page.splitlines() if line.startswith("| `"))
    assert set(main.list_commands(None)) <= set(re.findall(r"`([a-z-]+)", cells))


def test_preview_takes_a_schedule_or_a_job():
    after = ("--after", "2027-01-01", "--count", 2)
    assert as_json("preview", "0 2 * * *", "--timezone", "Europe/Berlin", *after) == [
        "2027-01-01T02:00:00+01:00",
        "2027-01-02T02:00:00+01:00",
    ]
    job = engine.define("close", "0 18 * * *", only_on="last business day", spread="5m")
    assert as_json("preview", "close", "--count", 1) == [job.next_run_at.isoformat()]
    assert "hour 25 is outside 0-23" in steadybeat("preview", "0 25 * * *", status=1).stderr
    assert 'did you mean "close"?' in steadybeat("preview", "clsoe", status=1).stderr


def test_preview_takes_schedules_of_other_schedulers():
    tokyo = ("preview", "CRON_TZ=Asia/Tokyo 0 9 * * *", "--after", "2027-01-01 08:00", "--count", 1)
    assert as_json(*tokyo) == ["2027-01-01T09:00:00+09:00"]
    assert "remove one of the two" in steadybeat(*tokyo, "--timezone", "UTC", status=1).stderr
    spring = ("preview", "TZ=Europe/Berlin 30 2 * * *", "--after", "2027-03-28", "--count", 1)
    assert as_json(*spring, "--gap", "skip") == ["2027-03-29T02:30:00+02:00"]
    engine.define("nightly", "H H * * *")
    after = ("--after", "2030-01-01")
    assert as_json("preview", "H H * * *", "--name", "nightly", *after) == as_json("preview", "nightly", *after)
    assert "only an example" in steadybeat("preview", "H H * * *").stdout
    assert 'write "0 0 * * *"' in steadybeat("preview", "daily", status=1).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("mute job --for soon", '--for "soon": not a duration'),
        ("mute job --until soon", '--until "soon": not a date'),
        ("preview job --after soon", '--after "soon": not a date'),
        ("backfill job --from 2026-01-01 --to soon", '--to "soon": not a date'),
        ("token create new --expires-in soon", '--expires-in "soon": not a duration'),
        ("token create new --expires-in 0", "--expires-in must be longer than zero"),
    ],
)
def test_a_bad_time_is_refused_with_the_name_of_its_option(command, message):
    engine.define()
    assert message in steadybeat(*command.split(), status=1).stderr


def test_a_skip_that_names_its_slot_is_safe_to_repeat(clock):
    engine.define("daily", "0 12 * * *", timezone="Asia/Tokyo")
    steadybeat("skip", "daily", "--slot", "2026-06-01 12:00")
    assert "nothing was skipped" in steadybeat("skip", "daily", "--slot", "2026-06-01 12:00", status=1).stderr
    assert "not a date" in steadybeat("skip", "daily", "--slot", "", status=1).stderr
    clock.advance(microseconds=123456)
    engine.define("interval", "every 1h", initial_delay="5m")
    steadybeat("skip", "interval", "--slot", as_json("jobs", "--search=interval")[0]["next_run_at"])
    assert engine.statuses("daily") == engine.statuses("interval") == ["skipped"]


def test_pause_resume_skip_run_and_cancel(clock):
    clock.set("00:10")
    engine.define("job", "@hourly")
    steadybeat("pause", "job")
    assert engine.job().paused
    assert "next run 2026-06-01 01:00:00 UTC" in steadybeat("resume", "job").stdout
    assert "next run 2026-06-01 02:00:00 UTC" in steadybeat("skip", "job").stdout
    assert "no beat and no worker is alive" in steadybeat("run", "job").stderr
    assert "skipped: the previous run had not finished" in steadybeat("run", "job", "--wait", status=1).stdout
    [queued] = engine.runs(status="queued")
    steadybeat("cancel", queued.id)
    assert "has already ended: cancelled" in steadybeat("cancel", queued.id, status=1).stderr
    assert 'did you mean "pause"?' in steadybeat("puase", "job", status=2).stderr


@pytest.mark.parametrize(("last", "status"), [(Status.SUCCEEDED, 0), (Status.FAILED, 1)])
def test_waiting_follows_retries_through_an_outage(last, status, monkeypatch):
    engine.define(retry={"attempts": 2, "delay": 0})
    outcomes = [Status.FAILED, last]
    outages = [OperationalError("gone")] * 2
    get_run = queries.get_run

    def get_run_after_outages(run_id):
        if outages:
            raise outages.pop()
        return get_run(run_id)

    monkeypatch.setattr(queries, "get_run", get_run_after_outages)
    between_polls(monkeypatch, lambda: engine.tick_and_execute(outcomes.pop(0)))

    assert "Attempt 2 is run" in steadybeat("run", "job", "--wait", status=status).stdout
    assert engine.statuses() == ["failed", last]


@pytest.mark.every_database
def test_backfill_waits_for_its_slots_and_their_retries(clock, monkeypatch):
    engine.define("job", "0 9 * * *", timezone="Asia/Tokyo", retry={"attempts": 2, "delay": 0})
    operations.pause("job", actor="test")
    backfill = ("backfill", "job", "--from", "2026-05-01", "--to", "2026-05-03")
    failing_attempts = {1: 1, 2: 2, 3: 0}

    def work():
        for run in engine.tick():
            fails = run.attempt <= failing_attempts[run.scheduled_for.day]
            engine.execute(run, Status.FAILED if fails else Status.SUCCEEDED)

    between_polls(monkeypatch, work)

    assert "1 of 3 slots did not succeed" in steadybeat(*backfill, status=1).stderr

    assert steadybeat(*backfill, "--dry-run").stdout.splitlines()[:-1] == ["2026-05-02 09:00:00 JST"]
    Job.objects.update(pruned_through=at("2026-05-10 00:00"))
    assert "--force" in steadybeat(*backfill, status=1).stderr
    steadybeat(*backfill, "--force", "--no-wait")
    assert [run.scheduled_for for run in engine.runs(status="queued")] == [at("2026-05-02 00:00")]


def test_check_reports_each_fault(monkeypatch):
    engine.define("fine")
    steadybeat("check")
    for name in ("flagged", "orphan", "plain"):
        engine.define(name)
    Job.objects.filter(name="flagged").update(problem="unreadable")
    Job.objects.filter(name="orphan").update(executor="nop")
    Job.objects.filter(name="plain").update(executor="celery:shop.gone")
    fault = checks.Error("see redis://:hunter2@localhost", id="test.E001")
    monkeypatch.setattr(checks.registry.registry, "registered_checks", set())
    checks.register(lambda **options: [fault])

    shown = steadybeat("check", status=1).stdout

    assert 'job "flagged" is set aside: unreadable' in shown
    assert 'job "orphan": no executor "nop"; did you mean "noop"?' in shown
    assert 'job "plain": no Celery task "shop.gone"' in shown
    assert "see redis://:********@localhost (test.E001)" in shown


@pytest.mark.parametrize(
    "option",
    [
        "LOG_LEVEL",
        "LOG_FORMAT",
        "LOG_RUN_OUTPUT",
        "PROXY_COUNT",
        "SECRET_KEY",
        "ALLOW_CONSOLE_COMMANDS",
        "METRICS_JOB_LIMIT",
        "FLOWER_MAX_TASKS",
        "PROBE_PORT",
    ],
)
def test_check_fails_on_an_option_that_would_stop_a_process(option, monkeypatch):
    monkeypatch.setenv(f"STEADYBEAT_{option}", "wrong")
    monkeypatch.setattr(web, "secret_key", web.secret_key.__wrapped__)

    assert re.search(f"failed +options +STEADYBEAT_{option} ", steadybeat("check", status=1).stdout)


def test_call_command_offers_the_commands():
    engine.define()
    call_command("steadybeat", "jobs", "--json", stdout=(output := io.StringIO()))
    assert json.loads(output.getvalue())[0]["name"] == "job"
    with pytest.raises(CommandError, match='no job named "other"'):
        call_command("steadybeat", "pause", "other")


def test_apply_calls_an_emptied_description_empty_and_a_dropped_policy_the_default():
    def apply(described, **fields):
        steps = {"one": {"executor": "noop", **described}}
        job = {"name": "job", "schedule": "manual", "steps": steps, **described, **fields}
        Path("a.yaml").write_text(json.dumps({"jobs": [job]}))
        return {line.strip() for line in steadybeat("apply", "a.yaml").stdout.splitlines()}

    apply({"description": "Pays"}, team="finance", overlap="queue")
    assert apply({}) >= {
        "description: Pays -> (empty)",
        "steps.one.description: Pays -> (empty)",
        "team: finance -> (empty)",
        "overlap: queue -> (default)",
    }
