"""Sunrise, sunset and twilight: `solar <event> <latitude> <longitude>`."""

from dataclasses import dataclass
from datetime import UTC
from functools import lru_cache
from importlib import import_module
from types import ModuleType

from steadybeat.schedules.errors import ScheduleError, suggestion
from steadybeat.schedules.wallclock import DAY, SECOND, to_instant, to_moment

# The sun's altitude at each event, in degrees[:minutes]; the same as Celery's.
_HORIZONS = {
    "dawn_astronomical": "-18",
    "dawn_nautical": "-12",
    "dawn_civil": "-6",
    "sunrise": "-0:34",
    "solar_noon": "0",
    "sunset": "-0:34",
    "dusk_civil": "-6",
    "dusk_nautical": "-12",
    "dusk_astronomical": "-18",
}
_SEARCH_LIMIT_DAYS = 2 * 366


@dataclass(frozen=True, slots=True)
class Solar:
    event: str
    latitude: float
    longitude: float

    def first_from(self, moment: int, origin: int) -> int | None:
        today = moment // DAY
        for day in range(today - 2, today + _SEARCH_LIMIT_DAYS):
            slot = _event_on(self, day)
            if slot is not None and slot >= moment:
                return slot
        return None

    def count(self, start: int, end: int, origin: int) -> int:
        slots = (_event_on(self, day) for day in range(start // DAY - 2, end // DAY + 3))
        return sum(slot is not None and start <= slot < end for slot in slots)


def parse_solar(words: list[str]) -> Solar:
    if len(words) != 3:
        raise ScheduleError('write an event, a latitude and a longitude, such as "solar sunset 52.52 13.4"')
    event, latitude, longitude = words
    if event not in _HORIZONS:
        hint = suggestion(event, _HORIZONS, f"use one of {', '.join(_HORIZONS)}")
        raise ScheduleError(f'no solar event "{event}"; {hint}')
    solar = Solar(event, _degrees("latitude", latitude, 90), _degrees("longitude", longitude, 180))
    _ephem()
    return solar


def _degrees(name: str, text: str, limit: int) -> float:
    try:
        degrees = float(text)
    except ValueError:
        raise ScheduleError(f'{name} "{text}" is not a number of degrees') from None
    if not -limit <= degrees <= limit:
        raise ScheduleError(f"{name} {text} is outside -{limit} to {limit}")
    return degrees


def _ephem() -> ModuleType:
    try:
        return import_module("ephem")
    except ImportError:
        raise ScheduleError('solar schedules need the ephem package; run "pip install ephem"') from None


@lru_cache(maxsize=4096)
def _event_on(solar: Solar, day: int) -> int | None:
    # ephem's answer varies slightly with where its search starts. Starting from the day's own noon gives
    # each event one instant, so that it cannot be found again a fraction of a second later.
    ephem = _ephem()
    sun = ephem.Sun()
    observer = ephem.Observer()
    observer.lat = f"{solar.latitude:f}"
    observer.lon = f"{solar.longitude:f}"
    observer.horizon = _HORIZONS[solar.event]
    observer.elevation = 0
    observer.pressure = 0
    local_midnight = to_instant(day * DAY - round(solar.longitude / 360 * DAY))
    noon = observer.next_transit(sun, start=local_midnight.replace(tzinfo=None))
    found = noon
    if solar.event != "solar_noon":
        morning = solar.event.startswith(("dawn", "sunrise"))
        search = observer.previous_rising if morning else observer.next_setting
        try:
            found = search(sun, start=noon, use_center=solar.event.startswith(("dawn", "dusk")))
        except ephem.CircumpolarError:
            return None
        # Close to the polar night, ephem may return the event of the day before or after.
        if abs(found - noon) > 18 * ephem.hour:
            return None
    return round(to_moment(found.datetime().replace(tzinfo=UTC)) / SECOND) * SECOND
