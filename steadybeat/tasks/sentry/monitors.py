"""Sentry's cron monitors. Their schedule never expects a check-in that a healthy job would not send."""

import hashlib
import math
import re
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError

from steadybeat.alerts.settings import rules_of
from steadybeat.ledger.models import Job
from steadybeat.schedules import Kind, parse_duration

Config = dict[str, Any]

MINUTE = timedelta(minutes=1)
# Sentry's limits. Sentry drops a configuration or a check-in that exceeds one.
SLUG_LIMIT = 50
ENVIRONMENT_LIMIT = 64
LONGEST_MARGIN = timedelta(days=28)
LONGEST_RUNTIME = timedelta(days=7)
LONGEST_DURATION = timedelta(days=24)

BEAT: Config = {"schedule": {"type": "interval", "value": 1, "unit": "minute"}, "checkin_margin": 2}
IDLE: Config = {"schedule": {"type": "interval", "value": 10, "unit": "year"}}
"""A check-in cannot disable a monitor, but it can set a schedule that expects nothing for years."""


def check_in(
    name: str, status: str, config: Config | None, series: uuid.UUID | None = None, took: timedelta | None = None
) -> None:
    import sentry_sdk

    # Not `capture_checkin`, which cannot be given an environment. A branch's name, with its slash, is not a valid one.
    environment = sentry_sdk.get_client().options["environment"] or "production"
    event: Any = {
        "type": "check_in",
        "monitor_slug": slug_of(name),
        "check_in_id": (series or uuid.uuid4()).hex,
        "status": status,
        "environment": re.sub(r"[/\n\r\f]", "-", str(environment).strip())[:ENVIRONMENT_LIMIT],
    }
    if took is not None:
        event["duration"] = min(max(took, timedelta()), LONGEST_DURATION).total_seconds()
    if config:
        event["monitor_config"] = config
    sentry_sdk.capture_event(event)


def slug_of(name: str) -> str:
    """The name itself if it is a valid slug; otherwise a slug with a hash, so that no two jobs share one."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if slug == name and len(slug) <= SLUG_LIMIT and not slug.isdecimal():
        return slug
    return f"{slug[: SLUG_LIMIT - 9].rstrip('-') or 'job'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def config_of(job: Job) -> Config | None:
    """None where Sentry cannot express when the job runs."""
    rules = rules_of(job)
    policy = job.policy
    if job.on_hold or not (rules.sentry_monitor and job.is_schedulable and (schedule := _schedule_of(job))):
        return None
    margin = rules.overdue_after + (rules.cycle_limit if job.timetable.kind is Kind.DELAY else timedelta())
    is_bounded = policy.timeout and policy.retry.attempts == 1
    longest = policy.timeout + policy.cancel_grace + MINUTE if policy.timeout and is_bounded else LONGEST_RUNTIME
    return {
        "schedule": schedule,
        # Sentry adds an interval to the zone's wall clock, and so would expect a run early when the clocks go forward.
        "timezone": job.zone.key if schedule["type"] == "crontab" else "UTC",
        # Sentry counts whole minutes, and rounds a check-in's time down.
        "checkin_margin": _minutes(min(margin + MINUTE, LONGEST_MARGIN)),
        "max_runtime": _minutes(min(longest, LONGEST_RUNTIME)),
    }


def reports_starts(job: Job) -> bool:
    """Whether every run checks in at both its start and its end. A faster job would exceed Sentry's rate limit."""
    period = _period_of(job)
    return bool(_schedule_of(job)) and (period is None or period >= MINUTE)


def _schedule_of(job: Job) -> Config | None:
    try:
        crontab = job.timetable.unix_crontab(datetime.now(UTC))
    except ValueError:
        return None
    if crontab:
        return {"type": "crontab", "value": crontab} if _sentry_accepts(crontab, job.zone.key) else None
    policy = job.policy
    period = _period_of(job)
    has_gaps = policy.start or policy.end or policy.initial_delay or policy.between
    if period is None or has_gaps or policy.only_on or policy.calendar or policy.days_off:
        return None
    return {"type": "interval", "value": max(_minutes(period), 1), "unit": "minute"}


@cache
def _sentry_accepts(crontab: str, zone: str) -> bool:
    """Sentry accepts only named time zones, and parses a crontab with cronsim."""
    try:
        next(CronSim(crontab, datetime.now(UTC)))
    except (CronSimError, StopIteration):
        return False
    return zone in _named_zones()


_named_zones = cache(available_timezones)


def _period_of(job: Job) -> timedelta | None:
    kind, _, length = job.schedule.partition(" ")
    try:
        return parse_duration(length) if kind in ("every", "delay") else None
    except ValueError:  # Months, which have no fixed length.
        return None


def _minutes(duration: timedelta) -> int:
    return math.ceil(duration / MINUTE)
