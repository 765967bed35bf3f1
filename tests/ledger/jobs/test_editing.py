"""Changes count from now, and disturb nothing else."""

import pytest

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger import operations, queries
from steadybeat.ledger.errors import NotFoundError, RefusedError, StaleEditError
from steadybeat.ledger.jobs import saving
from steadybeat.ledger.models import Change, Job, Origin, Run
from steadybeat.ledger.upkeep import pruning
from tests.support import engine
from tests.support.clock import at
from tests.support.engine import define, job, runs, statuses, tick, tick_and_execute

pytestmark = pytest.mark.every_database


def spec(name, schedule="0 5 * * *", **fields):
    return parse_job({"name": name, "executor": "noop", "schedule": schedule, **fields})


def apply(*specs, owner="jobs.yaml", **options):
    changes = saving.save_jobs(specs, origin=Origin.FILE, owner=owner, actor="test", **options)
    return {change.name: change.action for change in changes}


def test_editing_does_not_repeat_one_off_jobs_that_are_running(clock):
    for name in ("first", "second"):
        define(name, "at 2026-06-01 17:04:10")
    clock.set("17:04:10")
    claims = [engine.claim(run) for run in tick()]
    clock.set("17:04:17")
    define("other", "@daily", description="edited")
    define("first", "at 2026-06-01 17:04:10", description="edited")
    assert tick() == []
    [engine.report(claim) for claim in claims]
    assert tick() == []
    assert statuses("first") == statuses("second") == ["succeeded"]


def test_saving_another_job_just_before_a_first_slot_does_not_lose_it(clock):
    define(schedule="0 17 * * *")
    clock.set("16:59:58")
    define("unrelated")
    clock.set("17:00:00.2")
    assert [run.scheduled_for for run in tick()] == [at("17:00")]


def test_a_pause_misses_nothing_and_resuming_goes_on_from_now(clock):
    clock.set("2026-06-05 17:59")
    define(schedule="*/5 * * * *")
    operations.pause("job", actor="operator")
    clock.set("2026-06-08 09:02")
    assert tick() == []
    assert operations.resume("job", actor="operator").next_run_at == at("2026-06-08 09:05")
    assert [run.status for run in runs()] == ["skipped"]
    assert list(Change.objects.order_by("id").values_list("action", flat=True)) == ["created", "paused", "resumed"]


@pytest.mark.parametrize("route", ["pause", "definition"])
def test_switching_on_after_the_slot_waits_for_the_next(clock, route):
    def switch(on):
        if route == "pause":
            (operations.resume if on else operations.pause)("job", actor="test")
        else:
            define(schedule="0 17 * * *", enabled=on)

    define(schedule="0 17 * * *")
    clock.set("17:00")
    tick_and_execute()
    clock.set("2026-06-02 16:00")
    switch(on=False)
    clock.set("2026-06-02 17:10")
    switch(on=True)
    assert tick() == []
    assert (job().next_run_at, job().last_run_at) == (at("2026-06-03 17:00"), at("17:00"))


def test_a_new_schedule_does_not_fire_at_once(clock):
    define(schedule="30 13 * * *")
    clock.set("12:20")
    assert define(schedule="0 16 * * *").next_run_at == at("16:00")
    assert tick() == []


def test_slots_already_due_are_accounted_for_before_a_change(clock):
    define("edited", "0 1 * * *")
    define("paused", "0 1 * * *")
    clock.set("01:30")
    define("edited", "0 16 * * *")
    operations.pause("paused", actor="test")
    assert [(run.status, run.scheduled_for) for run in runs("edited")] == [("queued", at("01:00"))]
    assert [(run.status, run.scheduled_for) for run in runs("paused")] == [("missed", at("01:00"))]


def test_nothing_but_a_new_schedule_moves_an_interval(clock):
    clock.set("01:00")
    define(schedule="every 24h")
    clock.set("11:30")
    engine.execute(operations.run_now("job", actor="test"))
    define(schedule="Every 24 Hours", timeout="1m", end="2027-01-01", timezone="Asia/Tokyo")
    operations.pause("job", actor="test")
    operations.resume("job", actor="test")
    assert job().next_run_at == at("2026-06-02 01:00")


def test_run_now_obeys_the_overlap_rule_and_works_while_paused(clock):
    define()
    operations.pause("job", actor="test")
    assert [operations.run_now("job", actor="test").status for _ in range(2)] == ["queued", "skipped"]
    define(overlap="allow")
    assert operations.run_now("job", actor="test").status == "queued"


def test_run_now_with_the_same_key_gives_the_same_run(clock):
    define(overlap="allow")
    first, again, other = (operations.run_now("job", actor="test", idempotency_key=key) for key in "aab")
    assert first.id == again.id != other.id


@pytest.mark.parametrize("schedule", ["0 0 31 2 *", "at 2026-05-31 09:00"])
def test_a_set_with_a_job_that_can_never_fire_is_refused_whole(clock, schedule):
    with pytest.raises(InvalidJobError, match='job "never": schedule'):
        apply(spec("fine"), spec("never", schedule))
    assert not Job.objects.exists()


def test_applying_is_repeatable(clock):
    once = spec("once", "at 2026-06-01 09:00", settings={"big": 1e23, "text": "é"}, retry={"attempts": 2})
    apply(once)
    clock.set("10:00")
    assert apply(once) == {"once": "unchanged"}


def test_pruning_retires_only_that_files_jobs_and_keeps_their_history(clock):
    apply(spec("stays"), spec("goes"))
    apply(spec("elsewhere"), owner="other.yaml")
    engine.execute(operations.run_now("goes", actor="test"))
    operations.run_now("goes", actor="test")
    assert apply(spec("stays"), prune=True) == {"stays": "unchanged", "goes": "retired"}
    assert (job("goes").state(), statuses("goes")) == ("retired", ["succeeded", "cancelled"])
    with pytest.raises(RefusedError, match="retired"):
        operations.run_now("goes", actor="test")
    assert apply(spec("goes")) == {"goes": "created"}
    assert job("goes").state() == "active"


def test_names_that_differ_in_case_or_accent_are_different_jobs(clock):
    assert set(apply(spec("Resume"), spec("resume"), spec("résumé")).values()) == {"created"}
    assert job("resume").name == "resume"


def test_a_job_is_edited_only_at_its_origin(clock):
    apply(spec("job"))
    with pytest.raises(InvalidJobError, match=r"defined in the file jobs\.yaml"):
        define(schedule="@hourly")
    with pytest.raises(RefusedError, match="remove it there"):
        operations.delete("job", actor="test")


def test_two_editors_do_not_overwrite_each_other(clock):
    saving.save_console_job(spec("job"), actor="test", version=None)
    saving.save_console_job(spec("job", "@hourly"), actor="first", version=1)
    with pytest.raises(StaleEditError):
        saving.save_console_job(spec("job", "@weekly"), actor="second", version=1)
    with pytest.raises(InvalidJobError, match="exists already"):
        saving.save_console_job(spec("job", "@weekly"), actor="third", version=None)
    assert job().spec.schedule == spec("job", "@hourly").schedule


def test_deleting_frees_the_name_at_once_and_the_rows_later(clock):
    define()
    running = engine.claim(operations.run_now("job", actor="test"))
    operations.delete("job", actor="test")
    with pytest.raises(NotFoundError):
        queries.get_job("job")
    define()
    pruning.prune()
    engine.report(running)
    clock.advance(minutes=1)
    pruning.prune()
    assert (Job.objects.count(), Run.objects.count()) == (1, 0)


def test_skipping_affects_the_next_slot_only_even_across_a_pause(clock):
    clock.set("00:30")
    define(schedule="@hourly")
    assert operations.skip_next("job", actor="operator").scheduled_for == at("01:00")
    operations.pause("job", actor="operator")
    assert operations.resume("job", actor="operator").next_run_at == at("02:00")
    clock.set("02:00")
    tick()
    assert [(run.status, run.reason) for run in runs()] == [("skipped", "skipped by operator"), ("queued", "")]
