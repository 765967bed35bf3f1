"""Which days a bare country takes off."""

from datetime import date, timedelta

import holidays
import pytest

from steadybeat.schedules.calendars import parse_calendar, working_days


def days_of(name, year):
    return [day for month in range(1, 13) for day in working_days(parse_calendar(name), year, month)]


@pytest.mark.parametrize(("name", "last"), [("GB", 28), ("UK", 28), ("GBR", 28), ("GB-ENG", 28), ("GB-SCT", 31)])
def test_the_last_business_day_of_august_2026(name, last):
    assert working_days(parse_calendar(name), 2026, 8)[-1] == date(2026, 8, last)


@pytest.mark.parametrize("code", ["US", "DE", "FR", "NYSE"])
def test_calendars_whose_regional_holidays_are_rare_have_only_their_own(code):
    own = getattr(holidays, code)()
    for year in range(2000, 2061):
        days = (date(year, 1, 1) + timedelta(days=number) for number in range(366))
        assert days_of(code, year) == [day for day in days if day.year == year and own.is_working_day(day)]


@pytest.mark.parametrize("code", ["GB", "AU", "BA", "CA", "CH", "ES"])
def test_a_country_takes_off_what_two_thirds_of_its_subdivisions_do(code):
    country = getattr(holidays, code)
    national = country()
    regions = [country(subdiv=name) for name in country.subdivisions]
    days = [date(2026, 1, 1) + timedelta(days=number) for number in range(730)]
    common = {day for day in days if 3 * sum(day in region for region in regions) >= 2 * len(regions)}
    expected = [day for day in days if national.is_working_day(day) and day not in common]
    assert days_of(code, 2026) + days_of(code, 2027) == expected
