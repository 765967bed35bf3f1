"""Sentry's cron monitors. Their schedule never expects a check-in that a healthy job would not send."""

import hashlib
import math
import re
import uuid
from datetime import timedelta
from typing import Any

from steadybeat.alerts.rules import rules_of
from steadybeat.ledger.models import Job
from steadybeat.schedules import Kind, parse_duration

Config = dict[str, Any]

MINUTE = timedelta(minutes=1)
SLUG_LIMIT = 50
LONGEST_MINUTES = 28 * 24 * 60
"""The most that Sentry takes for a margin or a run time."""

BEAT: Config = {"schedule": {"type": "interval", "value": 1, "unit": "minute"}, "checkin_margin": 2}
AT_REST: Config = {"schedule": {"type": "interval", "value": 10, "unit": "year"}}
"""A check-in cannot switch a monitor off, but it can tell it to expect nothing."""


def check_in(
    name: str, status: str, config: Config | None, series: uuid.UUID | None = None, took: timedelta | None = None
) -> None:
    from sentry_sdk.crons import capture_checkin

    duration = None if took is None else took.total_seconds()
    capture_checkin(slug_of(name), series.hex if series else None, status, duration, config)  # type: ignore[arg-type]


def slug_of(name: str) -> str:
    """The name itself if Sentry takes it; otherwise one that no other job has."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if slug == name and len(slug) <= SLUG_LIMIT and not slug.isdecimal():
        return slug
    return f"{slug[: SLUG_LIMIT - 9] or 'job'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def config_of(job: Job) -> Config | None:
    """None where Sentry cannot express when the job runs."""
    rules, policy = rules_of(job), job.policy
    if not (rules.sentry_monitor and job.is_schedulable and (schedule := _schedule_of(job))):
        return None
    margin = rules.overdue_after + (rules.cycle_limit if job.timetable.kind is Kind.DELAY else timedelta())
    is_bounded = policy.timeout and policy.retry.attempts == 1
    longest = policy.timeout + policy.cancel_grace + MINUTE if policy.timeout and is_bounded else timedelta.max
    return {
        "schedule": schedule,
        "timezone": job.zone.key,
        # Sentry counts whole minutes, and rounds a check-in's time down.
        "checkin_margin": min(_minutes(margin) + 1, LONGEST_MINUTES),
        "max_runtime": min(_minutes(longest), LONGEST_MINUTES),
    }


def reports_starts(job: Job) -> bool:
    """Whether every run checks in, at its start and its end. A faster job would pass Sentry's rate limit."""
    period = _period_of(job)
    return bool(_schedule_of(job)) and (period is None or period >= MINUTE)


def _schedule_of(job: Job) -> Config | None:
    try:
        crontab = job.timetable.unix_crontab()
    except ValueError:
        return None
    if crontab:
        return {"type": "crontab", "value": crontab}
    policy, period = job.policy, _period_of(job)
    has_gaps = policy.start or policy.end or policy.initial_delay or policy.between
    if period is None or has_gaps or policy.only_on or policy.calendar or policy.days_off:
        return None
    return {"type": "interval", "value": max(_minutes(period), 1), "unit": "minute"}


def _period_of(job: Job) -> timedelta | None:
    kind, _, length = job.schedule.partition(" ")
    try:
        return parse_duration(length) if kind in ("every", "delay") else None
    except ValueError:  # Months, which have no fixed length.
        return None


def _minutes(duration: timedelta) -> int:
    return math.ceil(duration / MINUTE)
