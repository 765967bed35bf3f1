"""Runs `app.conf.beat_schedule`, which `add_periodic_task` fills too, and the result backend's clean-up."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from celery import schedules
from celery.beat import BeatLazyFunc
from django import db
from kombu import Exchange, Queue
from kombu.utils.json import dumps

from steadybeat.executors.fields import NAME_LIMIT
from steadybeat.executors.job import JobSpec
from steadybeat.executors.policy import Overlap
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger import database, mirror_entries, pace
from steadybeat.ledger.declarations import BEAT_SCHEDULE
from steadybeat.ledger.models import Node
from steadybeat.schedules import format_duration
from steadybeat.tasks.bridge.translation import CRON_FIELDS, checked_schedule, crontab_text
from steadybeat.tasks.schedulers import declare_jobs
from steadybeat.tasks.upkeep import Upkeep

CLEANUP = "celery.backend_cleanup"
ROW_ONLY = ("one_off", "start_time", "expires")
"""Keys that only the stock scheduler accepts in an entry, since they are fields of its row."""
Entries = dict[str, Mapping[str, Any]]
_RESOLUTIONS = (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1))


def read(app: Any) -> Entries:
    app.finalize()  # `add_periodic_task` is usually called from a signal that this sends.
    entries: Entries = {str(name): entry for name, entry in app.conf.beat_schedule.items()}
    if app.conf.result_expires and not _is_standalone(app) and not app.backend.supports_autoexpire:
        nightly = schedules.crontab("0", "4", app=app)
        entries.setdefault(CLEANUP, {"task": CLEANUP, "schedule": nightly, "options": {"expire_seconds": 12 * 3600}})
    return entries


def declare(app: Any, node: Node, upkeep: Upkeep, entries: Entries) -> None:
    translated = [spec_of(app, name, entry) for name, entry in entries.items()]
    had_entries = database.persistently(lambda: mirror_entries.jobs().exists(), purpose="start beat")
    if translated or had_entries:
        declare_jobs(node, upkeep, BEAT_SCHEDULE, [spec for spec, _ in translated])
    if causes := {spec.name: cause for spec, cause in translated if cause}:
        upkeep.every(pace.heartbeat().total_seconds(), partial(mirror_entries.flag, causes))
    if app.conf.result_expires and _is_standalone(app):
        upkeep.every(3600, partial(_clean_up_results, app), lane="pruning")


def spec_of(app: Any, name: str, entry: Mapping[str, Any]) -> tuple[JobSpec, str]:
    """The entry's job. Where none can express it, one that never fires, and the cause."""
    if len(name) > NAME_LIMIT:  # An unnamed entry is named after its call, arguments included.
        name = f"{name[: NAME_LIMIT - 9]} {hashlib.sha256(name.encode()).hexdigest()[:8]}"
    fields: dict[str, Any] = {"name": name, "executor": f"{CELERY_PREFIX}{entry.get('task')}", "overlap": Overlap.ALLOW}
    fields |= {"description": str(entry.get("description", "")), "enabled": bool(entry.get("enabled", True))}
    try:
        if not entry.get("task"):
            raise ValueError('the entry has no "task"')
        if row_only := [key for key in ROW_ONLY if entry.get(key)]:
            raise ValueError(f'"{row_only[0]}" needs django-celery-beat, which is not installed')
        return JobSpec.model_construct(**fields, **_timing(app, entry), **_call(entry)), ""
    except (ValueError, TypeError, OverflowError) as error:
        return JobSpec.model_construct(**fields, schedule="manual"), str(error)


def storable_options(entry: Mapping[str, Any]) -> tuple[dict[str, Any], float | None]:
    """The options for `apply_async` as JSON, and apart from them the seconds after which a run expires."""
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
    return as_json("options", options), seconds or None


def as_json(key: str, value: Any) -> Any:
    values = value.values() if isinstance(value, dict) else value
    if any(isinstance(each, BeatLazyFunc) for each in values):
        raise ValueError(f"{key}: a BeatLazyFunc cannot be stored; compute the value in the task")
    try:
        return json.loads(dumps(value))
    except TypeError as error:
        raise ValueError(f"{key} cannot be stored as JSON: {error}") from None


def cron_fields(crontab: Any) -> list[str]:
    written = [getattr(crontab, f"_orig_{field}") for field in CRON_FIELDS]
    return [
        text if isinstance(text, str) else ",".join(map(str, sorted(getattr(crontab, field))))
        for field, text in zip(CRON_FIELDS, written, strict=True)
    ]


def zone_of(app: Any, given: Any) -> str:
    return str(given.tz if type(given).__name__ == "TzAwareCrontab" else app.timezone)


def _call(entry: Mapping[str, Any]) -> dict[str, Any]:
    options, seconds = storable_options(entry)
    args, kwargs = as_json("args", list(entry.get("args") or ())), as_json("kwargs", dict(entry.get("kwargs") or {}))
    expires = timedelta(seconds=seconds) if seconds else None
    return {"settings": {"args": args, "kwargs": kwargs, "options": options}, "expires": expires}


def _timing(app: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
    given: Any = entry.get("schedule")
    if isinstance(given, int | float | timedelta):
        period = given if isinstance(given, timedelta) else timedelta(seconds=given)
        given = schedules.schedule(period, bool(entry.get("relative")), app=app)
    zone, start = zone_of(app, given), None
    if _is_plainly(given, schedules.crontab):
        text = crontab_text(cron_fields(given))
    elif _is_plainly(given, schedules.solar):
        text = f"solar {given.event} {given.lat} {given.lon}"
    elif _is_plainly(given, schedules.schedule):
        period = given.run_every
        if given.relative and (unit := next((unit for unit in _RESOLUTIONS if period >= unit), None)):
            # Celery rounds each next time down to the period's largest unit.
            period, start = period // unit * unit, "2001-01-01"
        text = "celery 0 0 * * *" if start and period == timedelta(days=1) else f"every {format_duration(period)}"
    elif type(given).__name__ == "clocked":
        text = f"at {given.clocked_time.isoformat()}"
    else:
        raise ValueError(
            f'a schedule of the class "{type(given).__name__}" cannot be followed; use a number of seconds, '
            "a timedelta, crontab or solar, and leave the rest of the decision to the task"
        )
    schedule, zone = checked_schedule(text, zone)
    return {"schedule": schedule, "timezone": zone, "start": start}


def _is_plainly(given: object, kind: type) -> bool:
    """A subclass that decides for itself when it is due would fire at other times than its fields say."""
    own = type(given).__mro__[: type(given).__mro__.index(kind)] if isinstance(given, kind) else None
    deciding = {"is_due", "remaining_estimate", "remaining_delta", "now"}
    return own is not None and not any(deciding & vars(cls).keys() for cls in own if cls.__name__ != "TzAwareCrontab")


def _is_standalone(app: Any) -> bool:
    return bool(app.main == "steadybeat")


def _clean_up_results(app: Any) -> None:
    try:
        app.backend.cleanup()
    finally:
        db.connections[db.DEFAULT_DB_ALIAS].close()
