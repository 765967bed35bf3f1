"""Business days: Monday to Friday, or the working days of a country, subdivision or market."""

from calendar import SATURDAY, monthrange
from collections import Counter
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from steadybeat.schedules.errors import ScheduleError, suggestion

if TYPE_CHECKING:
    from holidays import HolidayBase


class Calendar(NamedTuple):
    code: str
    subdivision: str | None = None

    def __str__(self) -> str:
        return f"{self.code}-{self.subdivision}" if self.subdivision else self.code


@lru_cache(maxsize=256)
def parse_calendar(name: str) -> Calendar:
    from holidays.registry import COUNTRIES, FINANCIAL  # Imported late: it is large, and rarely needed.

    code, _, subdivision = name.strip().upper().replace("_", "-").partition("-")
    entities = [*COUNTRIES.values(), *FINANCIAL.values()]
    codes = [known for _, *aliases in entities for known in aliases]
    if code not in codes:
        by_name = {title.upper(): known for title, known, *_ in entities}
        hint = suggestion(
            by_name.get(code.replace(" ", ""), code),
            codes,
            'use a country ("US"), a subdivision ("DE-BY") or a market ("NYSE")',
        )
        raise ScheduleError(f'no calendar "{name}"; {hint}', "calendar")
    if not subdivision:
        return Calendar(code)
    subdivisions = {known.upper(): known for known in _holidays(Calendar(code), ()).subdivisions}
    if subdivision not in subdivisions:
        hint = f"use one of {', '.join(subdivisions.values())}" if subdivisions else f'use "{code}" alone'
        raise ScheduleError(f'{code} has no subdivision "{subdivision}"; {hint}', "calendar")
    return Calendar(code, subdivisions[subdivision])


def working_days(calendar: Calendar | None, year: int, month: int) -> list[date]:
    days = [date(year, month, day) for day in range(1, monthrange(year, month)[1] + 1)]
    if calendar is None:
        return [day for day in days if day.weekday() < SATURDAY]
    # A make-up working day may belong to a holiday of the year before or after, so load those years too.
    holidays = _holidays(calendar, (year - 1, year, year + 1))
    regional = () if calendar.subdivision else _holidays_of_most_subdivisions(calendar.code, year)
    return [day for day in days if holidays.is_working_day(day) and day not in regional]


@lru_cache(maxsize=1024)
def _holidays_of_most_subdivisions(code: str, year: int) -> frozenset[date]:
    """The holidays that at least two thirds of a country's subdivisions observe.

    For a country, the library lists only the holidays that all of it observes.
    """
    national = _holidays(Calendar(code), (year - 1, year, year + 1))
    subdivisions = national.subdivisions
    exceptions_allowed = len(subdivisions) // 3
    observed_by: Counter[date] = Counter()
    common: list[date] = []
    for checked, subdivision in enumerate(subdivisions, 1):
        # Bypass the cache, since a large country's subdivisions would evict everything else.
        observed_by.update(
            day for day in _holidays.__wrapped__(Calendar(code, subdivision), (year,)) if day not in national
        )
        common = [day for day, count in observed_by.items() if checked - count <= exceptions_allowed]
        if not common and checked > exceptions_allowed:
            break
    return frozenset(common)


@lru_cache(maxsize=128)
def _holidays(calendar: Calendar, years: tuple[int, ...]) -> "HolidayBase":
    import holidays

    entity = getattr(holidays, calendar.code)
    loaded: HolidayBase = entity(subdiv=calendar.subdivision, years=years, expand=False)
    return loaded
