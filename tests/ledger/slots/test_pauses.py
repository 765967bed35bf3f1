"""The slots of a pause are accounted for."""

import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.slots import pauses
from tests.support.alerting import last_summary, raised
from tests.support.clock import at
from tests.support.engine import define, job, runs, tick

pytestmark = pytest.mark.every_database


def records():
    return [(run.status, run.scheduled_for, run.last_slot, run.slot_count) for run in runs()]


@pytest.mark.parametrize("has_beat", [True, False])
def test_a_pause_leaves_one_record_that_counts_its_slots(clock, has_beat):
    clock.set("00:30")
    define(schedule="@hourly")
    operations.pause("job", actor="test")
    for time in ("00:45", "01:00", "01:01", "03:30") if has_beat else ():
        clock.set(time)
        pauses.skip_due_slots()
        define(schedule="@hourly", description=time)
    clock.set("05:00")
    operations.resume("job", actor="test")
    assert records() == [("skipped", at("01:00"), at("04:00"), 4)]
    assert (runs()[0].reason, raised()) == ("4 slots skipped: the job was paused", [])
    assert [run.scheduled_for for run in tick()] == [at("05:00")]


def test_a_one_off_time_that_passes_in_a_pause_alerts_without_a_resume(clock):
    define(schedule="at 2026-06-01 01:00")
    operations.pause("job", actor="test")
    clock.set("01:00:01")
    pauses.skip_due_slots()
    assert (records(), raised()) == ([("skipped", at("01:00"), at("01:00"), 1)], ["overdue"])
    assert last_summary() == "1 slot skipped: the job was paused, and has no later one"
    operations.resume("job", actor="test")
    assert (len(runs()), job().state()) == (1, "finished")


@pytest.mark.parametrize("schedule", ["delay 1s", "manual", "@daily"])
def test_a_pause_over_no_slot_leaves_no_record(clock, schedule):
    clock.set("00:30")
    define(schedule=schedule)
    operations.pause("job", actor="test")
    clock.set("09:00")
    pauses.skip_due_slots()
    operations.resume("job", actor="test")
    assert runs() == []


def test_a_new_schedule_in_a_pause_counts_from_the_edit_and_a_disabled_job_has_no_slots(clock):
    clock.set("00:30")
    define(schedule="@hourly")
    operations.pause("job", actor="test")
    for time, fields in (("02:10", {}), ("03:10", {"enabled": False}), ("09:10", {})):
        clock.set(time)
        define(schedule="30 * * * *", **fields)
    operations.resume("job", actor="test")
    assert records() == [("skipped", at("01:00"), at("02:00"), 2), ("skipped", at("02:30"), at("02:30"), 1)]
