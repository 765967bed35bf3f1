"""A zone in the schedule, `H` and `clock_change`, from a job's definition to its runs."""

import pytest

from steadybeat import Scheduler, save_job
from steadybeat.executors.jobs.export import job_as_yaml
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.tasks.sentry import monitors
from tests.support.clock import at
from tests.support.engine import define, job, runs, tick, tick_and_execute

TOKYO = "CRON_TZ=Asia/Tokyo 0 9 * * *"
BERLIN = {"schedule": "30 2 * * *", "timezone": "Europe/Berlin"}


def read(tmp_path, text):
    (path := tmp_path / "jobs.yaml").write_text(text)
    return read_job_files([path], default_timezone="Europe/Paris")[0]


def test_zone_in_the_schedule_replaces_any_default_but_not_the_jobs_own(tmp_path):
    file = read(
        tmp_path,
        f"""
        x-shared: &shared {{timezone: America/Lima, executor: noop}}
        jobs:
          - {{name: plain, executor: noop, schedule: {TOKYO}}}
          - {{<<: *shared, name: merged, schedule: {TOKYO}}}
          - {{<<: *shared, name: same, schedule: {TOKYO}, timezone: asia/tokyo}}
          - {{<<: *shared, name: other, schedule: {TOKYO}, timezone: UTC}}
        """,
    )
    assert [(spec.schedule, spec.timezone) for spec in file.specs] == [("0 9 * * *", "Asia/Tokyo")] * 3
    [problem] = file.problems
    assert (problem.job, problem.field) == ("other", "schedule")
    assert "names the zone Asia/Tokyo, but the timezone is UTC" in problem.message


def test_export_keeps_the_meaning(tmp_path):
    text = "jobs: [{name: a, executor: noop, schedule: TZ=Asia/Tokyo H H * * *, clock_change: {fold: Both}}]"
    [spec] = read(tmp_path, text).specs
    assert (spec.schedule, spec.as_data()["clock_change"]) == ("H H * * *", {"fold": "both"})
    assert read(tmp_path, "jobs:\n" + job_as_yaml(spec)).specs == [spec]


def test_scheduler_takes_them():
    class Reports(Scheduler):
        name = "reports"
        timezone = "Europe/Paris"

    task = Reports().task("a").cron("TZ=Europe/Berlin 30 2 * * *").clock_change(gap="skip").clock_change(fold="both")
    assert str(task.next_runs(1, after="2027-03-28")[0]) == "2027-03-29 02:30:00+02:00"
    assert [slot.day for slot in task.next_runs(2, after="2027-10-31")] == [31, 31]
    with pytest.raises(ValueError, match="remove one of the two"):
        task.in_timezone("UTC").next_runs()


def test_saved_job_is_in_the_zone_that_its_schedule_names(clock):
    assert save_job("job", executor="noop", schedule=TOKYO) == "created"
    assert save_job("job", executor="noop", schedule="0 9 * * *", timezone="Asia/Tokyo") == "unchanged"
    assert job().zone.key == "Asia/Tokyo"


def test_edit_of_the_rule_plans_the_next_slot_and_both_passes_run(clock):
    clock.set("2026-10-24 12:00")
    define(**BERLIN, clock_change={"fold": "second"})
    assert job().next_run_at == at("2026-10-25 01:30")
    define(**BERLIN, clock_change={"fold": "both"})
    for slot in "2026-10-25 00:30", "2026-10-25 01:30":
        clock.set(slot)
        assert [run.scheduled_for for run in tick_and_execute()] == [at(slot)]
    assert job().next_run_at == at("2026-10-26 01:30")


def test_skipped_gap_is_not_caught_up(clock):
    clock.set("2027-03-26 12:00")
    define(**BERLIN, clock_change={"gap": "skip"}, misfire="all")
    clock.set("2027-03-29 12:00")
    tick()
    assert sorted(run.scheduled_for for run in runs()) == [at("2027-03-27 01:30"), at("2027-03-29 00:30")]


@pytest.mark.parametrize(
    ("schedule", "rule", "is_monitored"),
    [
        ("30 2 * * *", {"gap": "run", "fold": "both"}, True),
        ("30 9 * * *", {"gap": "skip", "fold": "second"}, True),
        ("30 2 * * *", {"gap": "skip"}, False),
        ("30 2 * * *", {"fold": "second"}, False),
        ("30 * * * *", {"fold": "first"}, False),
    ],
)
def test_sentry_expects_no_slot_that_the_rule_drops(clock, schedule, rule, is_monitored):
    defined = define(**BERLIN | {"schedule": schedule}, clock_change=rule, alerts={"sentry_monitor": True})
    assert bool(monitors.config_of(defined)) == is_monitored
