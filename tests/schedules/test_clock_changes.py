"""`clock_change` in every zone, against an oracle that watches the wall clock minute by minute."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from zoneinfo import ZoneInfo, available_timezones

import pytest

from steadybeat import preview
from steadybeat.schedules import ClockRule, ScheduleError, Timetable
from steadybeat.schedules.wallclock import YEAR, to_instant, to_moment

MINUTE = timedelta(minutes=1)
RULES = [ClockRule(*pair) for pair in product([None, "run", "skip"], [None, "first", "second", "both"])]
SAMPLES = [datetime(1980, 1, 1, tzinfo=UTC) + timedelta(days=days) for days in range(0, 60 * 365, 45)]
ODD_CHANGES = [
    ("Europe/Berlin", "2027-03-28 01:00"),
    ("Europe/Berlin", "2027-10-31 01:00"),
    ("Australia/Lord_Howe", "2027-04-03 15:00"),  # Half an hour.
    ("Australia/Lord_Howe", "2027-10-02 15:30"),
    ("Antarctica/Troll", "2027-10-31 01:00"),  # Two hours.
    ("America/Santiago", "2024-04-07 03:00"),  # Back from midnight.
    ("America/Santiago", "2024-09-08 04:00"),  # No midnight.
    ("America/St_Johns", "2010-11-07 02:31"),  # Back across midnight.
    ("Pacific/Apia", "2011-12-30 10:00"),  # A whole day skipped.
    ("Pacific/Kwajalein", "1969-09-30 13:00"),  # 23 hours repeated.
    ("Pacific/Kwajalein", "1993-08-21 12:00"),
]


def offset(zone, instant):
    return instant.astimezone(zone).utcoffset()


def changes_in(zone, chance):
    """One change of each size that the zone has had, and its last two."""
    offsets = [offset(zone, sample) for sample in SAMPLES]
    found = [(new - old, index) for index, (old, new) in enumerate(pairwise(offsets)) if old != new]
    for index in sorted({*dict(chance.sample(found, len(found))).values(), *dict(found[-2:]).values()}):
        before, after = SAMPLES[index : index + 2]
        while after - before > MINUTE:
            middle = before + (after - before) // MINUTE // 2 * MINUTE
            before, after = (middle, after) if offset(zone, middle) == offsets[index] else (before, middle)
        yield after


class Watch:
    """What a zone's clock shows at each minute around an instant."""

    def __init__(self, zone, change):
        self.zone = zone
        self.change = change
        reach = abs(offset(zone, change) - offset(zone, change - MINUTE)) // MINUTE + 20
        self.instants = [change + number * MINUTE for number in range(-reach, reach)]
        self.walls = [instant.astimezone(zone).replace(tzinfo=None) for instant in self.instants]
        self.first_seen = dict(zip(reversed(self.walls), reversed(self.instants), strict=True))
        self.last_seen = dict(zip(self.walls, self.instants, strict=True))

    def schedules(self, chance):
        """Cron texts that touch the change, each with a test of a wall time."""
        middle = len(self.walls) // 2
        edges = sorted([self.walls[middle - 1] + MINUTE, self.walls[middle]])
        inside = edges[0] + chance.randrange(max((edges[1] - edges[0]) // MINUTE, 1)) * MINUTE
        edge = chance.choice(edges) - chance.choice([0, 1]) * MINUTE
        return [
            (f"{inside.minute} {inside.hour} * * *", lambda wall: wall.time() == inside.time()),
            (f"{edge.minute} {edge.hour} * * *", lambda wall: wall.time() == edge.time()),
            (f"{inside.minute} * * * *", lambda wall: wall.minute == inside.minute),
            (f"*/20 {inside.hour} * * *", lambda wall: wall.hour == inside.hour and wall.minute % 20 == 0),
            (f"0,45 0-23 {inside.day} * *", lambda wall: wall.day == inside.day and wall.minute in (0, 45)),
        ]

    def expected(self, matches, gap, fold):
        slots = []
        for instant, wall, before in zip(self.instants[1:], self.walls[1:], self.walls, strict=False):
            is_due = matches(wall) and (
                fold == "both" or instant == (self.first_seen if fold == "first" else self.last_seen)[wall]
            )
            while gap == "run" and (before := before + MINUTE) < wall:
                is_due = is_due or matches(before)
            if is_due:
                slots.append(instant)
        return slots

    def check(self, text, matches, rule):
        usual = ("skip", "both") if "*" in "".join(text.split()[:2]) else ("run", "first")
        expected = self.expected(matches, rule.gap or usual[0], rule.fold or usual[1])
        timetable = Timetable.build(text, timezone=self.zone.key, clock_change=rule)
        after, until = self.instants[0], self.instants[-1]
        case = (self.zone.key, self.change, text, rule)
        assert list(timetable.slots(after, until, after)) == expected, case
        times = timetable.times(to_moment(after) + 1, to_moment(until) + 1, after)
        assert list(map(to_instant, times)) == expected, case
        if later := [slot for slot in expected if slot >= self.change]:
            assert timetable.first(self.change, after) == later[0], case
        if expected:
            assert timetable.stretch(expected[0], until, after)[:2] == (len(expected), expected[-1]), case


def test_slots_match_the_oracle_in_every_zone():
    checked = 0
    for name in sorted(available_timezones() - {"localtime", "Factory"}):
        chance = random.Random(name)
        zone = ZoneInfo(name)
        for change in list(changes_in(zone, chance)) or [SAMPLES[-1]]:
            watch = Watch(zone, change)
            for text, matches in chance.sample(watch.schedules(chance), 2):
                watch.check(text, matches, chance.choice(RULES))
                checked += 1
    assert checked > 2000


@pytest.mark.parametrize(("zone", "change"), ODD_CHANGES)
def test_every_rule_matches_the_oracle_at_odd_changes(zone, change):
    watch = Watch(ZoneInfo(zone), datetime.fromisoformat(change).replace(tzinfo=UTC))
    assert offset(watch.zone, watch.change) != offset(watch.zone, watch.change - MINUTE)
    for (text, matches), rule in product(watch.schedules(random.Random(change)), RULES):
        watch.check(text, matches, rule)


@pytest.mark.parametrize("minutes", [-30, 0, 30])
def test_fold_next_to_where_offsets_are_cached_apart(minutes, monkeypatch):
    change = datetime(2027, 10, 31, 1, tzinfo=UTC)
    cut = to_moment(change + minutes * MINUTE) // YEAR * YEAR
    # A zone whose change lies that far from the cut.
    shift = change + minutes * MINUTE - to_instant(cut)

    class Shifted(ZoneInfo):
        def fromutc(self, instant):
            return (instant.replace(tzinfo=UTC) + shift).astimezone(ZoneInfo("Europe/Berlin"))

    monkeypatch.setattr("steadybeat.schedules.plan.split_zone", lambda text, _: (text, Shifted.no_cache("UTC")))
    moved = change - shift
    timetable = Timetable.build("*/10 * * * *", timezone=f"shifted {minutes}", clock_change=ClockRule(fold="second"))
    slots = list(timetable.slots(moved - 75 * MINUTE, moved + 10 * MINUTE, moved))
    assert [(slot - moved) // MINUTE for slot in slots] == [-70, 0, 10]


@pytest.mark.parametrize(
    ("rule", "in_spring", "in_autumn"),
    [
        ({}, ["03:00+02:00"], ["02:30+02:00"]),
        ({"gap": "run", "fold": "second"}, ["03:00+02:00"], ["02:30+01:00"]),
        ({"gap": "skip", "fold": "both"}, [], ["02:30+02:00", "02:30+01:00"]),
    ],
)
def test_single_times_and_months_follow_the_rule(rule, in_spring, in_autumn):
    def on(day, schedule, start=None):
        timetable = Timetable.build(schedule, timezone="Europe/Berlin", start=start, clock_change=ClockRule(**rule))
        slots = timetable.upcoming(now := datetime(2027, 1, 1, tzinfo=UTC), 12)
        assert timetable.stretch(slots[0], slots[-1], now).count == len(slots)
        return [slot.isoformat("T", "minutes")[11:] for slot in slots if str(slot.date()) == day]

    assert on("2027-03-28", "every month", "2027-01-28 02:30") == in_spring
    assert on("2027-10-31", "every month", "2027-08-31 02:30") == in_autumn
    assert on("2027-10-31", "at 2027-10-31 02:30") == in_autumn
    assert on("2027-10-31", "at 2027-10-31 02:30+02:00") == ["02:30+02:00"]
    if in_spring:
        assert on("2027-03-28", "at 2027-03-28 02:30") == in_spring
    else:
        with pytest.raises(ScheduleError, match="the clock skips that time"):
            on("2027-03-28", "at 2027-03-28 02:30")


@pytest.mark.parametrize("schedule", ["every 1d", "delay 1s", "@startup", "after other"])
def test_rule_that_would_do_nothing_is_refused(schedule):
    with pytest.raises(ValueError, match="clock changes do not affect"):
        preview(schedule, clock_change={"gap": "skip"})
