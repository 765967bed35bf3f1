"""The times that a link gives to the backfill's form."""

import pytest

from steadybeat.schedules import parse_instant
from tests.support.clock import at
from tests.support.console import Page, client_for
from tests.support.engine import define


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("2026-05-30T22:00:00+00:00", "2026-05-31 00:00:00"),
        ("2026-01-10T22:00:00.250000+00:00", "2026-01-10 23:00:00.250000"),
        ("2026-03-29T01:00:00+00:00", "2026-03-29 03:00:00"),
        ("2025-10-26T00:30:00+00:00", "2025-10-26 02:30:00+02:00"),
        ("2025-10-26T01:30:00+00:00", "2025-10-26 02:30:00+01:00"),
    ],
)
def test_they_are_shown_in_the_zone_of_the_job_and_mean_the_same(clock, given, shown):
    job = define(schedule="30 * * * *", timezone="Europe/Berlin")
    form = Page(client_for("operator").get(f"/jobs/{job.pk}/backfill/", {"start": given, "end": "2026-05-31"})).form
    assert (form["start"], form["end"]) == (shown, "2026-05-31")
    assert parse_instant(shown, job.zone) == at(given)
