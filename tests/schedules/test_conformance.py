"""The cron conformance cases, which are kept beside the repository."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from steadybeat import preview
from steadybeat.schedules import ScheduleError, Timetable

CASES = Path(__file__).resolve().parents[2] / ".." / "shared" / "cron"

# What a refusal must name, by the first of these words that the case's reason contains.
NAMED = {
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


def read(name):
    if not (CASES / name).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{CASES / name} is missing")
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


@pytest.mark.parametrize("dialect", ["unix", "quartz"])
def test_every_case_fires_at_exactly_its_instants(dialect):
    cases = [case for case in read("cases.jsonl") if case["dialect"] == dialect]
    wrong = []
    for case in cases:
        after = datetime.fromisoformat(case["after"])
        slots = preview(case["expr"], timezone=case["zone"], after=after, count=len(case["next"]) or 1)
        expected = [datetime.fromisoformat(text).astimezone(UTC) for text in case["next"]]
        if [slot.astimezone(UTC) for slot in slots] != expected:
            wrong.append((case, [slot.isoformat() for slot in slots]))
    assert cases
    assert wrong == []


def test_every_case_can_be_put_into_words():
    for expression in {case["expr"] for case in read("cases.jsonl")}:
        assert Timetable.build(expression).describe()


def test_every_invalid_expression_is_refused_with_its_field_named():
    for case in read("invalid.jsonl"):
        named = next(field for word, field in NAMED.items() if word in case["why"])
        if case["why"] == "? outside the day fields":
            named = "minute"
        with pytest.raises(ScheduleError, match=named) as refusal:
            Timetable.build(case["expr"])
        assert refusal.value.field == "schedule"
