"""Turns the entries of `app.conf.beat_schedule` into jobs.

They include those of `add_periodic_task`, and the result backend's nightly clean-up.
"""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from celery import schedules
from django import db
from django.apps import apps
from kombu import Exchange, Queue

from steadybeat.executors.jobs.fields import NAME_LIMIT
from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger.bridge import entry_jobs
from steadybeat.ledger.db import database
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.slots import cron_deadline
from steadybeat.schedules import ScheduleError, format_duration, parse_zone
from steadybeat.tasks.bridge import arguments, zones
from steadybeat.tasks.bridge.other_beats import inspection
from steadybeat.tasks.bridge.translation import ROUTING_FIELDS, checked_schedule, crontab_text
from steadybeat.tasks.compat.celery import crontab_as_written
from steadybeat.tasks.schedulers import DeclarationWatch

CLEANUP = "celery.backend_cleanup"
ROW_ONLY = ("one_off", "start_time", "expires")
"""Entry keys that need django-celery-beat, since they are fields of `PeriodicTask`."""
_KEYS = {"task", "schedule", "args", "kwargs", "options", "relative", "name", "last_run_at", "total_run_count"}
_KEYS |= {*ROW_ONLY, *ROUTING_FIELDS, "enabled", "description", "headers", "expire_seconds"}
Entries = dict[str, Mapping[str, Any]]
_RESOLUTIONS = (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1))


def read(app: Any) -> Entries:
    app.finalize()  # `add_periodic_task` is usually called from a signal that this sends.
    entries: Entries = {str(name): entry for name, entry in app.conf.beat_schedule.items()}
    if app.conf.result_expires and not _is_standalone(app) and not app.backend.supports_autoexpire:
        nightly = schedules.crontab("0", "4", app=app)
        entries.setdefault(CLEANUP, {"task": CLEANUP, "schedule": nightly, "options": {"expire_seconds": 12 * 3600}})
    return entries


def declare(app: Any, declarations: DeclarationWatch, entries: Entries) -> dict[str, str]:
    """Declare the entries as this beat's jobs. Returns the problem of each job that cannot run."""
    deadline = app.conf.beat_cron_starting_deadline
    seconds = None if deadline is None else float(deadline)
    database.with_retries(partial(cron_deadline.declare, seconds), purpose="start beat")
    translated = [spec_of(app, name, entry) for name, entry in entries.items()]
    had_entries = database.with_retries(lambda: entry_jobs.current().exists(), purpose="start beat")
    if translated or had_entries:
        declarations.declare(BEAT_SCHEDULE, [spec for spec, _ in translated])
        database.with_retries(entry_jobs.take_over, purpose="start beat")
    return {spec.name: problem for spec, problem in translated if problem}


def needs_result_cleanup(app: Any) -> bool:
    """A host's results are deleted by the `CLEANUP` entry instead."""
    return bool(app.conf.result_expires) and _is_standalone(app)


def job_name(name: str) -> str:
    """Shortens a long name. Celery names an unnamed entry after its call, arguments included."""
    if len(name) <= NAME_LIMIT:
        return name
    return f"{name[: NAME_LIMIT - 9]} {hashlib.sha256(name.encode()).hexdigest()[:8]}"


def spec_of(app: Any, given_name: str, entry: Mapping[str, Any], *, has_row: bool = False) -> tuple[JobSpec, str]:
    """Returns the entry's job and "". If the entry cannot be translated, returns a manual job and the reason."""
    name = job_name(given_name)
    fields: dict[str, Any] = {"name": name, "executor": f"{CELERY_PREFIX}{entry.get('task')}", "overlap": Overlap.ALLOW}
    fields |= {"description": str(entry.get("description", "")), "enabled": bool(entry.get("enabled", True))}
    try:
        if not entry.get("task"):
            raise ValueError('the entry has no "task"')
        if unknown := sorted(entry.keys() - _KEYS):
            raise ValueError(f'"{unknown[0]}" is a key that only another scheduler knows what to do with')
        if row_only := [key for key in ROW_ONLY if entry.get(key)]:
            raise ValueError(f'"{row_only[0]}" needs django-celery-beat, which is not installed')
        is_copied = has_row or inspection.copies_entries(app)
        fields |= _timing(app, entry, is_copied=is_copied) | _call(app, given_name, entry, is_copied=is_copied)
        return JobSpec.model_construct(**fields), ""
    except (ValueError, TypeError, OverflowError) as error:
        return JobSpec.model_construct(**fields, schedule="manual"), str(error)


def storable_options(entry: Mapping[str, Any], serializer: str = "json") -> tuple[dict[str, Any], float | None]:
    """Returns the `apply_async` options as JSON, and separately the seconds after which a run expires."""
    options = {key: value for key, value in (entry.get("options") or {}).items() if value is not None}
    seconds = options.pop("expire_seconds", None)
    for key, value in options.items():
        if isinstance(value, datetime) and key in ("eta", "expires"):
            options[key] = (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
        elif isinstance(value, timedelta):
            options[key] = value.total_seconds()
        elif isinstance(value, Queue | Exchange):
            options[key] = value.name
    if isinstance(options.get("expires"), int | float):
        seconds = options.pop("expires")
    # These travel in the message's body, like the arguments.
    links = {key: options.pop(key) for key in ("link", "link_error") if key in options}
    return arguments.stored("options", options) | arguments.stored("options", links, serializer), seconds or None


def cron_fields(crontab: Any) -> list[str]:
    return [
        text if isinstance(text, str) else ",".join(map(str, sorted(getattr(crontab, field))))
        for field, text in crontab_as_written(crontab).items()
    ]


def _call(app: Any, name: str, entry: Mapping[str, Any], *, is_copied: bool) -> dict[str, Any]:
    serializer = "json" if is_copied else arguments.serializer_of(app, entry)
    options, seconds = storable_options(entry, serializer)
    if apps.is_installed("django_celery_beat"):  # Its scheduler adds this, and django-celery-results stores it.
        options["headers"] = (options.get("headers") or {}) | {"periodic_task_name": name}
    args = arguments.stored("args", list(entry.get("args") or ()), serializer)
    kwargs = arguments.stored("kwargs", dict(entry.get("kwargs") or {}), serializer)
    expires = timedelta(seconds=seconds) if seconds else None
    return {"settings": {"args": args, "kwargs": kwargs, "options": options}, "expires": expires}


def _timing(app: Any, entry: Mapping[str, Any], *, is_copied: bool) -> dict[str, Any]:
    given: Any = entry.get("schedule")
    if isinstance(given, int | float | timedelta | schedules.BaseSchedule):
        given = schedules.maybe_schedule(entry["schedule"], bool(entry.get("relative")), app=app)
    zone = _display_zone(app)
    start = None
    if _behaves_like(given, schedules.crontab):
        text = crontab_text(cron_fields(given))
        zone = zones.name_of(given.tz) if is_copied else zones.of_schedule(given)
    elif _behaves_like(given, schedules.solar):
        zones.of_schedule(given)  # The zone does not matter, but this rejects a `nowfun` that shifts the time.
        text = f"solar {given.event} {given.lat} {given.lon}"
    elif _behaves_like(given, schedules.schedule):
        period = given.run_every
        is_relative = given.relative and not is_copied
        if is_relative and (unit := next((unit for unit in _RESOLUTIONS if period >= unit), None)):
            # Celery rounds each next time down to the period's largest unit.
            period = period // unit * unit
            start = "2001-01-01"
            zone = zones.of_schedule(given)
        text = "0 0 * * *" if start and period == timedelta(days=1) else f"every {format_duration(period)}"
    elif type(given).__name__ == "clocked":
        text = f"at {given.clocked_time.isoformat()}"
    else:
        raise ValueError(
            f'a schedule of the class "{type(given).__name__}" cannot be followed; use a number of seconds, '
            "a timedelta, crontab or solar, and leave the rest of the decision to the task"
        )
    schedule, zone = checked_schedule(text, zone)
    return {"schedule": schedule, "timezone": zone, "start": start}


def _display_zone(app: Any) -> str:
    """The zone in which to display a schedule that does not depend on one."""
    try:
        return parse_zone(zones.name_of(app.timezone)).key
    except ScheduleError:
        return "UTC"


def _behaves_like(given: object, kind: type) -> bool:
    """Whether `given` is a `kind` that overrides none of the methods which decide when it is due.

    A subclass that does would fire at other times than its fields say.
    """
    if not isinstance(given, kind):
        return False
    subclasses = type(given).__mro__[: type(given).__mro__.index(kind)]
    deciding = {"is_due", "remaining_estimate", "remaining_delta"}
    return not any(deciding & vars(cls).keys() for cls in subclasses if cls.__name__ != "TzAwareCrontab")


def _is_standalone(app: Any) -> bool:
    return bool(app.main == "steadybeat")


def clean_up_results(app: Any) -> None:
    try:
        app.backend.cleanup()
    finally:
        db.connections[db.DEFAULT_DB_ALIAS].close()
