"""What operators' actions, edits, policies and alert rules mean for an outside job."""

import pytest

import steadybeat
from steadybeat.console.status import verdict
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger import operations
from steadybeat.ledger.bulk import repeating
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import EVERYTHING, Change, Job, PingKey, Place, Run
from steadybeat.ledger.on_demand import delays, reruns
from steadybeat.ledger.outside import keys
from steadybeat.ledger.search.run_filter import RunFilter
from steadybeat.ledger.slots import backfills, pauses
from steadybeat.ledger.upkeep import pruning
from tests.support import alerting, commands, engine, outside, waits
from tests.support.clock import at
from tests.support.outside import Script, beat_at, history


@pytest.fixture
def script(clock):
    """Its slot of 01:00 waits for a report."""
    clock.set("00:30")
    script = Script(clock)
    beat_at(clock, "01:00")
    return script


def test_nothing_can_start_it(script):
    with pytest.raises(RefusedError, match="waiting for a report"):
        delays.retry_now(engine.runs()[0].id, actor="test")
    script.report("fail")
    for ask in (
        engine.run_now,
        lambda: steadybeat.enqueue("job"),
        lambda: reruns.run_again(engine.runs()[0], actor="test"),
        lambda: backfills.backfill("job", at("00:00"), at("01:00"), actor="test"),
    ):
        with pytest.raises(RefusedError, match="is an outside job"):
            ask()
    assert history() == ["01:00 failed"]
    plan = repeating.plan(RunFilter(EVERYTHING))
    assert (plan.runs, len(plan.refused)) == ([], 1)


def test_no_worker_is_missed_until_some_job_needs_one(script, clock):
    def kinds():
        return [problem.kind for problem in verdict.of_scope(EVERYTHING, database.now()).problems]

    assert "no-worker" not in kinds()
    engine.define("inside")
    assert "no-worker" in kinds()


@pytest.mark.parametrize(
    "fields",
    [
        {"retry": {"attempts": 3}},
        {"shards": 2},
        {"concurrency": 1},
        {"locks": ["db"]},
        {"queue": "slow"},
        {"overlap": "replace"},
        {"schedule": "delay 5s"},
        {"schedule": "after other"},
        {"schedule": "@startup"},
    ],
    ids=str,
)
def test_what_needs_steadybeat_to_start_it_is_refused(db, fields):
    with pytest.raises(InvalidJobError, match=f"{next(iter(fields))}.*does not start an outside job"):
        outside.define(**fields)


def test_it_cannot_be_a_step(db):
    outside.define()
    with pytest.raises(InvalidJobError, match="wait_for"):
        waits.define(backup={"executor": "external"})


def test_a_paused_job_is_not_missed_and_its_reports_are_recorded(clock, script):
    operations.pause("job", actor="test")
    beat_at(clock, "01:10", "03:30")
    pauses.skip_due_slots()
    script.report()
    assert (history(), alerting.raised()) == (["01:00 skipped", "02:00 skipped", "succeeded"], [])


def test_silence_during_a_hold_alerts_nobody_and_reports_count(clock, script):
    holding.hold(actor="test")
    beat_at(clock, "01:10")
    script.report("success", "02:01")
    clock.set("03:30")
    holding.release(actor="test")
    beat_at(clock, "03:30")
    assert (history(), alerting.raised()) == (["01:00 missed", "02:00 succeeded", "03:00 missed"], [])


def test_a_hold_that_ends_within_the_grace_excuses_nothing(clock, script):
    holding.hold(actor="test")
    clock.set("01:02")
    holding.release(actor="test")
    beat_at(clock, "01:10")
    assert alerting.raised() == ["overdue"]


def test_disabling_ends_the_wait_and_reports_are_recorded(clock, script):
    outside.define(enabled=False)
    beat_at(clock, "03:30")
    script.report()
    assert (history(), alerting.raised()) == (["01:00 skipped", "succeeded"], [])


def test_a_new_grace_applies_to_the_slot_that_waits(clock, script):
    outside.define(grace="20m")
    beat_at(clock, "01:19")
    assert history() == ["01:00 queued"]
    beat_at(clock, "01:20")
    assert history() == ["01:00 missed"]


def test_skipping_and_cancelling_expect_no_report(clock, script):
    script.report("start")
    assert operations.cancel(engine.runs()[0].id, actor="test").status == "cancelled"
    operations.skip_next("job", actor="test")
    beat_at(clock, "02:30")
    assert (history(), alerting.raised()) == (["01:00 cancelled", "02:00 skipped"], [])


@pytest.mark.every_database
def test_deleting_ends_its_runs_and_its_key(script):
    script.report("start")
    operations.delete("job", actor="test")
    outside.define()
    with pytest.raises(NotFoundError):
        script.report()
    assert [run.status for run in Run.objects.all()] == ["cancelled"]
    assert (PingKey.objects.count(), Place.objects.count()) == (0, 0)


@pytest.mark.parametrize("change", [lambda: engine.retire("job"), lambda: engine.define(schedule="0 * * * *")])
def test_the_key_works_only_while_the_job_is_an_outside_job(script, change):
    script.report("start")
    change()
    with pytest.raises(NotFoundError):
        script.report()
    outside.define()
    script.report()
    assert engine.statuses() == ["cancelled", "succeeded"]


def test_waiting_runs_of_a_job_that_moves_outside_reach_no_worker(clock):
    engine.define()
    engine.run_now()
    steadybeat.enqueue("job")
    outside.define("manual")
    engine.follow_edits()
    assert {(run.status, run.cause) for run in engine.runs()} == {("cancelled", "executor-changed")}


def test_alert_rules_and_pause_after_apply(clock):
    clock.set("00:30")
    script = Script(clock, grace="2h", pause_after=1, alerts={"slow_after": "5m", "finish_by": "01:30"})
    script.report("start", "01:00")
    clock.set("01:06")
    assert alerting.raised() == ["slow"]
    clock.set("01:31")
    assert alerting.raised() == ["slow", "late"]
    script.report("fail")
    assert engine.job().paused


def test_workers_are_missed_only_once_some_job_needs_one(clock):
    outside.define()
    beat = engine.stay_alive(clock, 70)
    alerting.check_platform(beat)
    assert alerting.raised() == []
    engine.define("inside")
    alerting.check_platform(beat)
    assert alerting.raised() == ["no-worker"]


def test_a_run_that_reports_only_its_end_is_announced_and_shown_by_logs(clock):
    script = Script(clock, "manual", alerts={"on_success": True})
    script.report(text="12 tables dumped")
    assert (alerting.raised(), alerting.last_summary()) == (["succeeded"], "It has succeeded.")
    assert "12 tables dumped" in commands.steadybeat("logs", "job").stdout


def test_its_runs_are_pruned(clock):
    script = Script(clock, "manual", keep_for="1h")
    script.report(text="done")
    clock.set("02:00")
    while pruning.prune():
        pass
    assert (engine.runs(), Job.objects.count()) == ([], 1)


def test_ping_url_makes_rotates_and_revokes_a_key_that_is_stored_hashed(clock, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_CONSOLE_URL", "https://jobs.example.test/ops/")
    script = Script(clock)
    assert "--rotate" in commands.steadybeat("ping-url", "job", status=1).stderr
    start, _, key = commands.steadybeat("ping-url", "job", "--rotate").stdout.split()[0].rpartition("/")
    assert start == "https://jobs.example.test/ops/ping"
    with pytest.raises(NotFoundError):
        script.report()
    script.key = key
    script.report()
    assert key not in str([*PingKey.objects.values(), *Change.objects.values()])

    outside.define(name="other")
    assert "in use" in commands.steadybeat("ping-url", "other", "--key", key.upper(), status=1).stderr
    assert "must be a UUID" in commands.steadybeat("ping-url", "other", "--key", "", status=1).stderr
    commands.steadybeat("ping-url", "job", "--revoke")
    assert keys.of_job(engine.job()) is None
    commands.steadybeat("ping-url", "other", "--key", key)
    script.report()
    assert history("other") == ["00:00 succeeded"]
    actions = Change.objects.filter(job_name="job").order_by("id").values_list("action", flat=True)
    assert list(actions)[1:] == ["ping URL created", "ping URL rotated", "ping URL revoked"]
    engine.define("inside")
    assert "not an outside job" in commands.steadybeat("ping-url", "inside", status=1).stderr
