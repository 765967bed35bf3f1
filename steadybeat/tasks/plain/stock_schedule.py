"""The Celery schedule that a job would have under Celery's own beat scheduler. Sentry builds its monitors from it."""

from datetime import tzinfo
from functools import lru_cache
from typing import Any

from celery import schedules

from steadybeat.ledger.models import Job, Origin, Run
from steadybeat.ledger.models.run import Trigger
from steadybeat.schedules import parse_duration


def stock_schedule(app: Any, job: Job, run: Run) -> Any:
    """None if Celery's scheduler would not have sent this message, or if Sentry has no monitor for such a schedule."""
    if run.trigger != Trigger.SCHEDULE or run.retries or not job.is_from_celery_beat:
        return None
    if job.origin == Origin.CODE and (entry := app.conf.beat_schedule.get(job.name)):
        return schedules.maybe_schedule(entry.get("schedule"), app=app)
    return _parsed(app, job.schedule, job.zone)


@lru_cache(maxsize=1024)
def _parsed(app: Any, schedule: str, zone: tzinfo) -> Any:
    kind, _, text = schedule.partition(" ")
    if kind == "every":
        return schedules.schedule(parse_duration(text), app=app)
    if kind != "celery":
        return None
    minute, hour, day, month, weekday = text.split()
    crontab: Any = schedules.crontab(minute, hour, weekday, day, month, app=app)
    crontab.tz = zone
    return crontab
