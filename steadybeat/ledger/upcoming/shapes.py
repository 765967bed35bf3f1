"""A forecast as JSON, for the API and for `--json`. See `ledger.shapes` for how a shape works."""

from typing import Annotated, Any

from pydantic import Field

from steadybeat.ledger.shapes import Computed, Shape, Time
from steadybeat.ledger.upcoming.forecast import Forecast
from steadybeat.ledger.upcoming.starts import Entry, Source
from steadybeat.schedules.wallclock import to_instant

STARTS_LISTED = 100


def _starts(entry: Entry) -> list[str] | None:
    return [to_instant(each).isoformat() for each in entry.starts] if entry.starts.count <= STARTS_LISTED else None


class UpcomingJob(Shape):
    job: Annotated[str, Computed(lambda entry: entry.job.name)]
    team: Annotated[str | None, Computed(lambda entry: entry.job.team)]
    schedule: Annotated[str, Computed(lambda entry: entry.job.schedule)]
    timezone: Annotated[str, Computed(lambda entry: entry.job.timezone)]
    source: Source = Field(description="A job's runs that are enqueued for later have an item of their own.")
    is_approximate: bool = Field(description="Its times depend on how long runs take.")
    count: Annotated[int, Computed(lambda entry: entry.starts.count)] = Field(description="Of starts in the window.")
    first: Annotated[Time | None, Computed(lambda entry: entry.starts and to_instant(entry.starts.first))]
    last: Annotated[Time | None, Computed(lambda entry: entry.starts and to_instant(entry.starts.last))]
    starts: Annotated[list[Time] | None, Computed(_starts)] = Field(
        description=f"Null if there are more than {STARTS_LISTED}."
    )
    usual_seconds: Annotated[
        float | None, Computed(lambda entry: None if entry.usual is None else entry.usual.total_seconds())
    ] = Field(description="The median of its latest five successes. Null without any.")
    held: Annotated[int, Computed(lambda entry: entry.held.count)] = Field(
        description="How many of its times in the window fall into a hold. They are not among `starts`."
    )
    held_until: Time | None = Field(description="Null without a hold, or if that lasts until it is released.")


class StillRunning(Shape):
    job: Annotated[str, Computed(lambda entry: entry.job.name)]
    since: Annotated[Time, Computed(lambda entry: to_instant(entry.running_since))]
    until: Annotated[Time | None, Computed(lambda entry: entry.running_until)] = Field(
        description="When it is expected to end. Null without a usual duration, or if it has outlasted that."
    )


class UpcomingLoad(Shape):
    start: Time
    end: Time
    runs: int = Field(description="The most that are expected to be under way at once.")
    at: Time = Field(description="The first instant with that many.")


def _jobs(forecast: Forecast) -> list[dict[str, Any]]:
    return [UpcomingJob.data(entry) for entry in forecast.entries if entry.starts or entry.held]


def _still_running(forecast: Forecast) -> list[dict[str, Any]]:
    return [StillRunning.data(entry) for entry in forecast.entries if entry.earlier]


class Upcoming(Shape):
    start: Annotated[Time, Computed(lambda forecast: forecast.window.start)]
    end: Annotated[Time, Computed(lambda forecast: forecast.window.end)]
    timezone: Annotated[str, Computed(lambda forecast: forecast.window.zone.key)] = Field(
        description="In which `from` and `to` were read."
    )
    jobs: Annotated[list[UpcomingJob], Computed(_jobs)] = Field(description="By their first start.")
    still_running: Annotated[list[StillRunning], Computed(_still_running)] = Field(
        description="Jobs with a run that starts before the window, and is expected to last into it."
    )
    unplaced: Annotated[list[str], Computed(lambda forecast: [job.name for job in forecast.unplaced])] = Field(
        description="Jobs that follow one which the caller cannot see."
    )
    peak: Annotated[UpcomingLoad, Computed(lambda forecast: UpcomingLoad.data(forecast.load.peak))]
    load: Annotated[list[UpcomingLoad], Computed(lambda forecast: list(map(UpcomingLoad.data, forecast.load.columns)))]
    averaged_jobs: Annotated[int, Computed(lambda forecast: forecast.load.averaged)] = Field(
        description="How many run so often that `load` counts them by their average."
    )
    capacity: int = Field(description="How many runs the workers take at a time, on all queues and for all teams.")
    has_beat: bool = Field(description="Without a live beat, nothing starts.")
    is_complete: bool = Field(description="False if there are more jobs or runs than `max_jobs` let it look at.")
    jobs_left_out: int = Field(description="Jobs that may run in the window, and were not looked at.")
