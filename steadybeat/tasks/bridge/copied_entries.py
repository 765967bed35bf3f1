"""An entry of `beat_schedule` that the stock scheduler has copied to a row is that row's job."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from celery import schedules
from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.transaction import atomic
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask, PeriodicTasks
from django_celery_beat.schedulers import ModelEntry

from steadybeat.ledger.bridge import entry_jobs
from steadybeat.tasks.bridge import arguments, on_save, reconcile, table, tenancy, zones
from steadybeat.tasks.bridge import beat_schedule as entries
from steadybeat.tasks.bridge.beat_schedule import Entries
from steadybeat.tasks.bridge.translation import CRON_FIELDS, ROUTING_FIELDS

logger = logging.getLogger(__name__)

_LARGEST_INTEGER = 2**31 - 1


def refresh(app: Any, declared: Entries) -> Entries:
    """Copy entries over their rows, as the stock scheduler does when it starts. Returns those without a row."""
    copied = set(table.rows().filter(name__in=list(declared)).values_list("name", flat=True)) & declared.keys()
    copied |= {name for name, entry in declared.items() if any(entry.get(key) for key in entries.ROW_ONLY)}
    if apps.is_installed("django_tenants_celery_beat"):  # It gives each row its tenant's zone as the row is saved.
        copied |= declared.keys()
    extra_options, left = {}, {name: entry for name, entry in declared.items() if name not in copied}
    for name in sorted(copied):
        try:
            fields, extra = _fields_of(app, declared[name])
            _save(name, fields)
        except (ValueError, TypeError, KeyError, ValidationError) as error:
            logger.error('The entry "%s" of beat_schedule cannot be copied to its periodic task: %s', name, error)
            if not table.rows().filter(name=name).exists():
                left[name] = declared[name]
            continue
        if extra:
            extra_options[name] = extra
    entry_jobs.set_extra_options(extra_options)
    reconcile.mirror(list(table.rows().filter(name__in=copied).values_list("pk", flat=True)))
    return left


def _save(name: str, fields: dict[str, Any]) -> None:
    """The host's receivers may complete the row, so this uses `save()`, on the connection that they use."""
    rows = table.rows().using(tenancy.home_alias())
    with on_save.unmirrored(), atomic(rows.db):
        PeriodicTasks.update_changed()  # Its lock makes beats that start together take turns.
        row = rows.select_for_update().filter(name=name).first() or PeriodicTask(name=name)
        changed_at = row.date_changed
        for field, value in fields.items():
            setattr(row, field, value)
        row.save(using=rows.db)
        if changed_at:  # The phase of a row that has never run depends on it.
            rows.filter(pk=row.pk).update(date_changed=changed_at)


def _fields_of(app: Any, entry: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row's fields, and the options that it has no field for."""
    options, seconds = entries.storable_options(entry)
    if seconds and seconds != int(seconds):
        options["expires"], seconds = seconds, None
    fields = {key: entry[key] for key in ("enabled", "description", *entries.ROW_ONLY) if key in entry}
    fields |= {key: options.pop(key, None) for key in ROUTING_FIELDS}
    fields |= {
        "task": entry["task"],
        "args": json.dumps(arguments.stored("args", list(entry.get("args") or ()))),
        "kwargs": json.dumps(arguments.stored("kwargs", dict(entry.get("kwargs") or {}))),
        "headers": json.dumps(options.pop("headers", {})),
        "expire_seconds": seconds and int(seconds),
    }
    stored, field = _stored_schedule(app, schedules.maybe_schedule(entry["schedule"], app=app))
    no_schedule = dict.fromkeys(("interval_id", "crontab_id", "solar_id", "clocked_id"))
    return fields | no_schedule | {f"{field}_id": stored.pk}, options


def _stored_schedule(app: Any, given: Any) -> tuple[Any, str]:
    """The stock scheduler's own copies lose fractions of a second, and garble a crontab that is given as lists."""
    if isinstance(given, schedules.crontab):
        fields = dict(zip(CRON_FIELDS, entries.cron_fields(given), strict=True))
        return _found_or_made(CrontabSchedule, **fields, timezone=zones.name_of(given.tz)), "crontab"
    if isinstance(given, schedules.schedule):
        seconds = given.seconds
        is_fraction = seconds != int(seconds) and seconds * 1e6 < _LARGEST_INTEGER
        every, period = (seconds * 1e6, "microseconds") if is_fraction else (seconds, "seconds")
        return _found_or_made(IntervalSchedule, every=round(every), period=period), "interval"
    stored: tuple[Any, str] = ModelEntry.to_model_schedule(given)
    return stored


def _found_or_made(model: Any, **fields: Any) -> Any:
    found = model.objects.using(tenancy.home_alias())
    return found.filter(**fields).first() or found.create(**fields)
