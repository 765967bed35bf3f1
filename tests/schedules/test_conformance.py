"""Cron conformance: the cases in cron_cases.yaml, and a larger set that is kept beside the repository."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from steadybeat import preview
from steadybeat.schedules import ScheduleError, Timetable

# BaseLoader leaves every value as text.
OWN = yaml.load(Path(__file__).with_name("cron_cases.yaml").read_text(), yaml.CBaseLoader)
SHARED = Path(__file__).resolve().parents[2] / ".." / "shared" / "cron"
SHARED_GROUPS = {"shared Unix": "unix", "shared Quartz": "quartz"}

# What the refusal of a shared case must name, by the first of these words that the case's reason contains.
NAMED = {
    "? outside the day fields": "minute",
    "list item": "minute",
    "empty": "empty",
    "both": "day of month and day of week",
    "fields": "field",
    "macro": "macro",
    "name as month": "month",
    "weekday": "day of week",
    "second": "second",
    "hour": "hour",
    "23": "hour",
    "day": "day of month",
    "offset": "day of month",
    "month": "month",
    "year": "year",
    "": "minute",
}


def read_shared(name):
    if not (SHARED / name).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{SHARED / name} is missing")
    return [json.loads(line) for line in (SHARED / name).read_text().splitlines()]


def cases_in(group):
    if group in SHARED_GROUPS:
        shared = [case for case in read_shared("cases.jsonl") if case["dialect"] == SHARED_GROUPS[group]]
        return [case | {"next": case["next"] or ["none"]} for case in shared]
    return [{"zone": "UTC", "after": "2024-01-01 00:00"} | case for case in OWN["slots"][group]]


def refusals_in(source):
    """Pairs of an expression and the words that its error must contain."""
    if source == "own":
        return [(expression, named) for named, expressions in OWN["refused"].items() for expression in expressions]
    return [
        (case["expr"], next(field for word, field in NAMED.items() if word in case["why"]))
        for case in read_shared("invalid.jsonl")
    ]


def in_utc(text):
    instant = datetime.fromisoformat(text)
    return instant.replace(tzinfo=instant.tzinfo or UTC).astimezone(UTC)


each_group = pytest.mark.parametrize("group", [*OWN["slots"], *SHARED_GROUPS])


@each_group
def test_every_case_fires_at_exactly_its_instants(group):
    cases = cases_in(group)
    wrong = []
    for case in cases:
        slots = preview(case["expr"], timezone=case["zone"], after=in_utc(case["after"]), count=len(case["next"]))
        if [slot.astimezone(UTC) for slot in slots] != [in_utc(text) for text in case["next"] if text != "none"]:
            wrong.append((case, [slot.isoformat() for slot in slots]))
    assert cases
    assert wrong == []


@each_group
def test_every_case_can_be_put_into_words(group):
    for expression in {case["expr"] for case in cases_in(group)}:
        assert Timetable.build(expression).describe()


@pytest.mark.parametrize("source", ["own", "shared"])
def test_every_invalid_expression_is_refused_with_its_field_named(source):
    refusals = refusals_in(source)
    assert refusals
    for expression, named in refusals:
        with pytest.raises(ScheduleError, match=named) as refusal:
            Timetable.build(expression)
        assert refusal.value.field == "schedule"
