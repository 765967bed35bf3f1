"""Tags and filters of the console's templates."""

import json
import logging
import uuid
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.template import Context, Library
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from steadybeat.alerts import history as alert_history
from steadybeat.console import wording
from steadybeat.ledger.models import Job, Run, Work

register = Library()
register.filter("word", wording.word)
register.filter("number", wording.number)
register.filter("duration", wording.duration)
register.filter("sentence", wording.sentence)
register.filter("level_name", logging.getLevelName)

_LOOKS = {
    "good": {"succeeded": "check", "recovered": "check", "active": "pulse", "alive": "check"},
    "bad": {"failed": "cross", "failing": "cross", "lost": "alert", "invalid": "alert", "abandoned": "cross"},
    "warn": {"missed": "alert", "paused": "pause", "pending": "clock", "no channel": "mute", "reminder": "bell"},
    "busy": {"running": "spinner", "queued": "clock", "sending": "clock", "new": "clock"},
    "quiet": {"skipped": "skip", "sent": "send", "muted": "mute", "finished": "check", "closed": "check"}
    | dict.fromkeys(("cancelled", "disabled", "retired"), "stop"),
}
_LOOK_OF = {key: (tone, icon) for tone, icons in _LOOKS.items() for key, icon in icons.items()}


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon icon-{0}" aria-hidden="true"><use href="#i-{0}"/></svg>', name)


@register.simple_tag
def badge(key: str) -> SafeString:
    """With a shape and a word, so that colour never stands alone. Any other key is some kind of trouble."""
    tone, shape = _LOOK_OF.get(key, ("bad", "alert"))
    return format_html('<span class="badge {}">{}{}</span>', tone, icon(shape), wording.word(key))


@register.simple_tag(takes_context=True)
def ago(context: Context, instant: datetime | None, job_zone: ZoneInfo | None = None) -> str:
    return _time(context, instant, job_zone, wording.relative(instant, context["now"])) if instant else "\N{EN DASH}"


@register.simple_tag(takes_context=True)
def moment(context: Context, instant: datetime | None, job_zone: ZoneInfo | None = None) -> str:
    """In the viewer's zone, with the job's on hover."""
    if not instant:
        return "\N{EN DASH}"
    return _time(context, instant, job_zone, wording.absolute(instant, context["zone"], context["now"]))


@register.simple_tag(takes_context=True)
def in_job_zone(context: Context, instant: datetime | None, job_zone: ZoneInfo) -> str:
    """Nothing, where the job's clock reads the same as the viewer's."""
    if not instant or instant.astimezone(job_zone).utcoffset() == instant.astimezone(context["zone"]).utcoffset():
        return ""
    text = wording.absolute(instant, job_zone, context["now"])
    return format_html('<span class="sub" title="{}">{} {}</span>', job_zone, text, instant.astimezone(job_zone).tzname())


@register.simple_tag(takes_context=True)
def clock(context: Context, instant: datetime) -> str:
    return _time(context, instant, None, f"{instant.astimezone(context['zone']):%H:%M:%S}")


@register.simple_tag(takes_context=True)
def took(context: Context, work: Work) -> str:
    if not work.started_at:
        return "\N{EN DASH}"
    return wording.duration((work.finished_at or context["now"]) - work.started_at)


@register.simple_tag
def once() -> str:
    """A key by which a form that is sent twice acts once."""
    return uuid.uuid4().hex


@register.simple_tag
def open_incident_count() -> int:
    return alert_history.incidents(only_open=True).count()


@register.simple_tag
def url_if_any(name: str) -> str:
    try:
        return reverse(name)
    except NoReverseMatch:
        return ""


@register.filter
def lateness(run: Run) -> str:
    return wording.duration(run.started_at - run.ready_at) if run.started_at else "\N{EN DASH}"


@register.filter
def in_words(job: Job) -> str:
    try:
        return job.timetable.describe()
    except ValueError:
        return job.schedule


@register.filter
def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False)


def _time(context: Context, instant: datetime, job_zone: ZoneInfo | None, text: str) -> SafeString:
    zones = dict.fromkeys(filter(None, [context["zone"], job_zone]))
    title = "\n".join(f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S} {zone}" for zone in zones)
    return format_html('<time datetime="{}" title="{}">{}</time>', instant.isoformat(), title, text)
