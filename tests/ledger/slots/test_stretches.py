"""A record of missed or skipped slots counts as its slots, and shows what has been made up."""

import json

import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.models import EVERYTHING, Run, Status
from steadybeat.ledger.models.rollup import AddedSlots
from steadybeat.ledger.slots import backfills, pauses, stretches
from steadybeat.ledger.upkeep import pruning, rollups
from tests.support import alerting, engine
from tests.support.clock import at
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for


def counted(clock, status):
    """In the metrics, on the chart, and on a team's chart."""
    charts = (rollups.outcomes_by_hour(scope, clock.now) for scope in (EVERYTHING, EVERYTHING.narrowed(team="ours")))
    return rollups.totals().outcomes.get(status), *(sum(each.get(status, 0) for _, each in hours) for hours in charts)


def after_an_outage(clock, **fields):
    """The record of the slots from 01:00 to 04:00."""
    clock.set("00:30")
    engine.define(schedule="0 * * * *", misfire="skip", **fields)
    clock.set("04:30")
    engine.tick()
    return Run.objects.get()


def backfill(start, end, *statuses):
    backfills.backfill("job", at(start), at(end), actor="test")
    for status in statuses:
        engine.tick_and_execute(status)


@pytest.mark.every_database
def test_an_outage_counts_each_missed_slot(clock):
    clock.set("00:01")
    engine.define("often", "*/15 * * * *", misfire="skip", team="ours")
    engine.define("half", "*/30 * * * *", misfire="skip")
    engine.define("seldom", "0 */2 * * *", misfire="skip")
    clock.set("04:05")
    engine.tick()
    assert counted(clock, "missed") == (26, 26, 16)
    clock.advance(minutes=1)
    rollups.advance()
    assert counted(clock, "missed") == (26, 26, 16)


@pytest.mark.every_database
def test_a_pause_counts_each_slot_once_however_it_grows(clock):
    clock.set("00:01")
    engine.define(schedule="*/10 * * * *", team="ours")
    operations.pause("job", actor="test")
    for time, slots, is_rolled_up in (("00:21", 2, False), ("00:41", 4, True), ("01:11", 7, True), ("01:21", 8, True)):
        clock.set(time)
        pauses.skip_due_slots()
        assert counted(clock, "skipped") == (slots,) * 3
        if is_rolled_up:
            for _ in range(2):
                rollups.advance()
                assert counted(clock, "skipped") == (slots,) * 3
                clock.advance(minutes=1)
    assert [each for _, each in rollups.outcomes_by_hour(EVERYTHING, clock.now, 2)] == [{"skipped": 4}] * 2
    assert not AddedSlots.objects.exists()


def test_a_recovery_tells_how_long_the_outage_lasted(clock):
    after_an_outage(clock)
    clock.advance(seconds=5)
    alerting.succeed()
    clock.advance(minutes=10)
    assert alerting.raised() == ["overdue", "recovered"]
    assert alerting.last_summary() == "Back to normal after 3h30m (overdue). Missed slots: 4."


@pytest.mark.every_database
def test_a_stretch_shows_what_a_backfill_has_made_up(clock):
    record = after_an_outage(clock)
    assert stretches.made_up([record]) == {}
    backfill("01:00", "03:00", Status.SUCCEEDED, Status.FAILED)
    assert stretches.made_up([record])[record.id].in_words() == "1 of 4 made up, 1 under way, 1 failed"
    backfill("01:00", "04:00", *[Status.SUCCEEDED] * 3)
    assert stretches.made_up(engine.runs()) == {record.id: (4, 4, 0, 0)}


def test_a_stretch_stays_made_up_when_the_backfill_is_pruned(clock):
    clock.set("00:30")
    engine.define(schedule="* * * * *", misfire="skip", misfire_grace="1s", keep_runs=1)
    clock.set("00:45:30")
    engine.tick()
    record = Run.objects.get()
    backfill("00:30", "00:44", *[Status.SUCCEEDED] * 15)
    clock.advance(hours=2)
    for _ in range(3):
        pruning.prune()
    assert len(engine.runs(status=Status.SUCCEEDED)) < 15
    assert stretches.made_up(engine.runs())[record.id].in_words() == "15 of 16 made up"


def test_pages_and_commands_name_the_count_once_and_what_is_made_up(clock):
    record = after_an_outage(clock)
    backfill("01:00", "02:00", Status.SUCCEEDED, Status.SUCCEEDED)
    client = client_for("viewer")
    assert "2 of 4 made up 4 slots missed" in Page(client.get(f"/jobs/{record.job_id}/logs/")).text
    own_page = Page(client.get(f"/runs/{record.id}/")).text.partition("Attempts")[0]
    for text in (own_page, Page(client.get("/runs/")).text, steadybeat("runs", "job").stdout):
        assert (text.count("4 slots"), text.count("2 of 4 made up")) == (1, 1), text
    listed = json.loads(steadybeat("runs", "job", "--json").stdout)
    assert [run["made_up"] for run in listed] == [None, None, {"slots": 4, "succeeded": 2, "under_way": 0, "failed": 0}]
