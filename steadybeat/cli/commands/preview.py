import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, get_args
from zoneinfo import ZoneInfo

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure, errors_as_failures, parsed
from steadybeat.cli.terminal import json_option, print_json, say, warn
from steadybeat.config import mode, text_option
from steadybeat.ledger.errors import NotFoundError
from steadybeat.schedules import (
    ClockRule,
    Fold,
    ForeignSyntaxError,
    Gap,
    Kind,
    Preview,
    ScheduleError,
    Timetable,
    parse_instant,
    parse_zone,
    zone_named_in,
)
from steadybeat.tasks.project import celery_app

if TYPE_CHECKING:
    from steadybeat.ledger.models import Job


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="SCHEDULE")
@click.option("--timezone", metavar="ZONE", help="The default is the job's or the schedule's, or STEADYBEAT_TIMEZONE.")
@click.option("--after", metavar="TIME", help='Such as "2027-01-31 09:00". The default is now.')
@click.option("--count", "-n", type=click.IntRange(1, 100_000), default=10, metavar="N", help="The default is 10.")
@click.option("--name", default="", metavar="NAME", help="The name of the job, which decides the value of H.")
@click.option("--gap", type=click.Choice(get_args(Gap)), help="For a time that a clock change skips.")
@click.option("--fold", type=click.Choice(get_args(Fold)), help="For a time that a clock change repeats.")
@json_option
def command(
    words: tuple[str, ...],
    timezone: str | None,
    after: str | None,
    count: int,
    name: str,
    gap: Gap | None,
    fold: Fold | None,
    as_json: bool,
) -> None:
    """List the next slots of a schedule, or of a job by name."""
    text = " ".join(words)
    job = None
    given = parse_zone(timezone).key if timezone else zone_named_in(text) or _default_zone().key
    try:
        timetable = Timetable.build(text, timezone=given, clock_change=ClockRule(gap, fold), seed=name.strip())
    except ScheduleError as error:
        if error.field == "clock_change":
            raise Failure(f'clock changes do not affect "{text[:80]}"; remove --gap and --fold') from None
        job = _job_named(text, error)
        if name or gap or fold:
            raise Failure(f'"{job.name}" is a job; --name, --gap and --fold are for a schedule') from None
        timetable = _timetable_of(job)
    zone = parse_zone(timezone) if timezone else timetable.zone
    start = parsed("--after", after, lambda given: parse_instant(given, zone)) if after else datetime.now(UTC)
    next_slot = job.next_run_at if job and not after and job.next_run_at and job.next_run_at > start else None
    preview = Preview.of(timetable, start, count, anchor=job.anchor if job else None, next_slot=next_slot)
    slots = [slot.astimezone(zone) for slot in preview.slots]
    if as_json:
        if timetable.lacks_name:
            warn(preview.in_words)
        print_json([slot.isoformat() for slot in slots])
        return
    state = f" (the job is {_state_of(job)})" if job and not job.is_schedulable else ""
    assumption = ", if runs took no time" if timetable.kind is Kind.DELAY else ""
    say(f"{preview.in_words}{assumption}; {preview.zone.key}{state}")
    for slot in slots:
        say(f"{slot:%a} {slot.isoformat(' ', 'milliseconds' if slot.microsecond else 'seconds')}")
    if len(slots) < count:
        say("No further slots." if slots else "No slots.")


def _default_zone() -> ZoneInfo:
    if not mode.is_standalone():
        celery_app()  # Loads the project's settings, which may name the zone.
    return parsed("STEADYBEAT_TIMEZONE", text_option("TIMEZONE", "UTC"), parse_zone)


def _state_of(job: "Job") -> str:
    from steadybeat.tasks.bridge.states import States

    return States().in_words(job)


def _job_named(name: str, fault: ScheduleError) -> "Job":
    schedule_error = f'schedule "{name[:80]}": {fault}'
    # Looking for a job must not create a database.
    home = Path(text_option("HOME", ".steadybeat")).expanduser()
    if mode.is_standalone() and not text_option("DATABASE_URL") and not home.exists():
        raise Failure(schedule_error)
    try:
        with errors_as_failures():
            project.open_ledger()
    except Failure as failure:
        raise Failure(f"{schedule_error} (no job was looked up: {failure.message})") from None
    from steadybeat.ledger import queries

    try:
        return queries.get_job(name)
    except NotFoundError as error:
        # A single word is more likely a mistyped job name than a schedule.
        is_schedule = isinstance(fault, ForeignSyntaxError) or re.search(r"^@|[ (=]", name)
        raise Failure(schedule_error if is_schedule else str(error)) from None


def _timetable_of(job: "Job") -> Timetable:
    try:
        return job.timetable
    except ValueError as error:
        raise Failure(f'job "{job.name}" cannot be evaluated: {job.problem or error}') from None
