"""How reports become runs, and which slots they count for."""

from datetime import timedelta

import pytest

from steadybeat.cli.checks.jobs import definitions
from steadybeat.ledger import queries
from steadybeat.ledger.outside.rate_limit import RateLimitedError
from tests.support import alerting, engine, outside, waits
from tests.support.clock import at
from tests.support.outside import Script, beat_at, history


def log_of(run):
    return [line.text for line in queries.log_of(run)]


@pytest.fixture
def hourly(clock):
    clock.set("00:30")
    return Script(clock)


@pytest.mark.every_database
def test_start_log_and_end_make_one_run_of_the_slot(clock, hourly):
    beat_at(clock, "01:00")
    hourly.report("start", "01:00:02")
    assert history() == ["01:00 running"]
    hourly.report("log", text="half\0way")
    hourly.report("fail", "01:04:02", "copying\r\ndisk full\n", code=3)
    [run] = engine.runs()
    assert (run.status, run.reason, run.output) == ("failed", "exit code 3: disk full", {"exit_code": 3})
    assert run.finished_at - run.started_at == timedelta(minutes=4)
    assert log_of(run) == ["half\N{SYMBOL FOR NULL}way", "copying", "disk full"]
    assert alerting.raised() == ["failed"]

    hourly.report("success", "01:30")
    hourly.report("success", "01:40")
    assert history() == ["01:00 failed", "01:00 succeeded", "succeeded"]
    job = engine.job()
    assert (job.total_triggered, job.total_succeeded, job.total_failed, job.unfinished) == (3, 2, 1, 0)


@pytest.mark.every_database
def test_silence_is_missed_and_a_late_report_recovers_the_job_and_ends_a_wait(clock, hourly):
    engine.define("next", "after job")
    waits.define(wait={"wait_for": {"job": "job"}, "timeout": "2h"})
    beat_at(clock, "01:00", "01:09:59")
    assert (history(), alerting.raised()) == (["01:00 queued"], [])
    beat_at(clock, "01:10")
    assert (history(), alerting.raised()) == (["01:00 missed"], ["overdue"])
    assert alerting.last_summary() == "no report came within 10m"
    flow = waits.start()
    assert waits.step(flow).status == "queued"

    hourly.report("success", "01:20")
    assert history() == ["01:00 missed", "01:00 succeeded"]
    assert waits.step(flow).status == "succeeded"
    assert [run.requested_for for run in engine.runs("next")] == [at("01:00")]
    clock.set("01:59")
    assert alerting.raised("job") == ["overdue", "recovered"]


@pytest.mark.parametrize(("policy", "deadline"), [({}, "01:12"), ({"timeout": "30m"}, "01:32")])
def test_a_start_without_an_end_fails_and_its_late_end_is_another_attempt(clock, policy, deadline):
    clock.set("00:30")
    script = Script(clock, **policy)
    script.report("start", "01:02", rid=1)
    engine.stay_alive(clock, 60)
    beat_at(clock, at(deadline) - timedelta(seconds=1))
    assert history() == ["01:00 running"]
    beat_at(clock, deadline)
    assert (engine.runs()[0].cause, alerting.raised()) == ("timeout", ["failed"])
    script.report("success", "02:05", rid=1)
    assert history() == ["01:00 failed", "02:00 queued", "01:00 succeeded"]
    assert engine.runs()[-1].started_at == at("01:02")


def test_a_report_that_is_a_little_early_counts_for_the_coming_slot(clock, hourly):
    hourly.report("success", "00:58")
    hourly.report("fail", "00:59:20")
    hourly.report("success", "00:59:40")
    beat_at(clock, "01:00", "01:30")
    assert history() == ["succeeded", "01:00 failed", "01:00 succeeded"]


def test_reports_need_no_beat(clock, hourly):
    clock.set("01:09")
    assert alerting.raised() == []
    for time in ("01:09", "02:30", "06:01"):
        hourly.report("success", time)
    beat_at(clock, "06:30")
    assert history() == ["01:00 succeeded", "02:00 succeeded", "03:00 missed", "06:00 succeeded"]
    assert engine.runs()[2].slot_count == 3


def test_a_slot_that_is_passed_over_within_the_grace_alerts_nobody(clock):
    clock.set("00:30")
    script = Script(clock, grace="3h")
    beat_at(clock, "01:00", "02:00")
    script.report("success", "02:01")
    assert (history(), alerting.raised()) == (["01:00 skipped", "02:00 succeeded"], [])


def test_an_interval_counts_from_the_latest_report(clock):
    script = Script(clock, "every 1h", grace="1m")
    for time in ("00:17:03", "01:17:01", "02:17:05", "03:17:00"):
        beat_at(clock, time)
        script.report()
    waits.define(wait={"wait_for": {"job": "job"}, "timeout": "2h"})
    beat_at(clock, "04:17:00")
    waiting = waits.start()
    assert waits.step(waiting).status == "queued"
    script.report("success", "04:17:30")
    assert waits.step(waiting).status == "succeeded"
    assert waits.step(waits.start()).status == "succeeded"
    beat_at(clock, "05:18:29")
    assert engine.statuses() == ["succeeded"] * 5 + ["queued"]
    beat_at(clock, "05:18:30")
    assert engine.statuses()[-1] == "missed"


def test_a_failed_slot_of_an_interval_can_be_made_up(clock):
    script = Script(clock, "every 1h")
    waits.define(wait={"wait_for": {"job": "job"}})
    script.report("fail", "01:02")
    flow = waits.start()
    script.report("success", "01:30")
    assert (history(), waits.step(flow).status) == (["01:00 failed", "01:00 succeeded"], "succeeded")


@pytest.mark.every_database
def test_runs_that_overlap_are_told_apart_by_rid_and_repeats_are_ignored(clock):
    script = Script(clock, "manual")
    for action, rid in [("start", 1), ("start", 1), ("start", 2), ("fail", 1), ("fail", 1), ("start", 1)]:
        script.report(action, rid=rid, text=action)
    assert history() == ["failed", "running"]
    assert log_of(engine.runs()[0]) == ["start", "fail"]
    script.report("success")
    script.report("success", "01:00", rid=1)  # So much later, the script has reused its id.
    assert history() == ["failed", "succeeded", "succeeded"]


def test_a_second_start_without_a_rid_is_the_same_run_until_the_next_slot(clock):
    clock.set("00:30")
    script = Script(clock, timeout="2h")
    for time in ("01:00:00", "01:00:01", "02:00"):
        script.report("start", time)
    script.report("success")
    assert history() == ["01:00 running", "02:00 succeeded"]


def test_a_log_alone_is_kept_and_changes_no_outcome(clock):
    script = Script(clock, "manual")
    script.report("log", text="hello")
    script.report("fail")
    script.report("log", text="sorry")
    assert [(run.status, log_of(run)) for run in engine.runs()] == [("skipped", ["hello"]), ("failed", ["sorry"])]


@pytest.mark.parametrize("text", ["x\n" * 49_999 + "x", "x" * 100_000], ids=["short lines", "one line"])
def test_a_full_body_is_kept_whole(hourly, text):
    hourly.report("fail", text=text)
    assert "".join(log_of(engine.runs()[0])).replace("\n", "") == text.replace("\n", "")


def test_a_flood_is_refused_but_logs_leave_room_for_the_end(clock, hourly):
    other = Script(clock, name="other")
    for _ in range(50):
        hourly.report("log")
    with pytest.raises(RateLimitedError):
        hourly.report("log")
    for _ in range(10):
        hourly.report()
    with pytest.raises(RateLimitedError) as refusal:
        hourly.report()
    other.report()
    clock.advance(seconds=refusal.value.seconds)
    hourly.report()


def test_a_job_that_runs_every_second_can_report_each_start_and_end(clock):
    script = Script(clock, "every 1s")
    for _ in range(70):
        clock.advance(seconds=1)
        script.report("start")
        script.report()
    assert engine.statuses() == ["succeeded"] * 70


def test_a_failure_after_a_success_with_the_same_rid_is_no_repeat(clock):
    script = Script(clock, "manual")
    for action in ("success", "fail", "fail"):
        script.report(action, rid=1)
    assert history() == ["succeeded", "failed"]


def test_a_job_without_a_key_is_named_as_such(clock):
    clock.set("00:30")
    outside.define()
    beat_at(clock, "01:00", "01:11")
    assert "the job has no ping URL" in alerting.last_summary()
    assert [finding.verdict for finding in definitions() if "ping-url" in finding.text] == ["warning"]
