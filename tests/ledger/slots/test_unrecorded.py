"""A slot is skipped in advance, and a new schedule then has other slots before it."""

import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.slots import pauses
from tests.support import outside
from tests.support.engine import define, runs, tick

pytestmark = pytest.mark.every_database

SKIPPED = (3, "skipped", 1)


def skip_minute_three(clock, **policies):
    clock.set("00:00:30")
    define(schedule="*/3 * * * *")
    operations.skip_next("job", actor="test")
    define(schedule="* * * * *", overlap="allow", **policies)


def records():
    return sorted((run.scheduled_for.minute, run.status, run.slot_count) for run in runs())


@pytest.mark.parametrize(
    ("misfire", "back_at", "expected"),
    [
        ("all", "00:04:30", [(1, "queued", 1), (2, "queued", 1), SKIPPED, (4, "queued", 1)]),
        ("once", "00:03:30", [(1, "missed", 1), (2, "queued", 1), SKIPPED]),
        ("once", "00:05:30", [(1, "missed", 2), SKIPPED, (4, "missed", 1), (5, "queued", 1)]),
        ("skip", "00:03:30", [(1, "missed", 2), SKIPPED]),
    ],
)
def test_each_slot_of_an_outage_has_one_record(clock, misfire, back_at, expected):
    skip_minute_three(clock, misfire=misfire)
    clock.set(back_at)
    tick()
    assert records() == expected


@pytest.mark.parametrize("minutes", [[5], [1, 2, 3, 4, 5]])
def test_a_pause_does_not_count_it_again(clock, minutes):
    skip_minute_three(clock)
    operations.pause("job", actor="test")
    for minute in minutes:
        clock.set(f"00:0{minute}:30")
        pauses.skip_due_slots()
    assert records() == [(1, "skipped", 2), SKIPPED, (4, "skipped", 2)]


def test_skipping_passes_over_it(clock):
    skip_minute_three(clock)
    assert [operations.skip_next("job", actor="test").scheduled_for.minute for _ in range(3)] == [1, 2, 4]


def test_an_outside_job_expects_no_report_for_it(clock):
    clock.set("00:00:30")
    outside.define("*/3 * * * *")
    operations.skip_next("job", actor="test")
    outside.define("* * * * *")
    outside.beat_at(clock, "00:04:30")
    assert records() == [(1, "queued", 2), SKIPPED, (4, "queued", 1)]
