"""Tags and filters of the console's templates."""

import json
import logging
import uuid
from collections import Counter
from datetime import datetime
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from django.template import Context, Library
from django.utils.html import format_html
from django.utils.safestring import SafeString

from steadybeat.access.changes import visible_detail
from steadybeat.access.roles import Role
from steadybeat.alerts.queries import incidents
from steadybeat.console import authorization
from steadybeat.console.ui import links, wording
from steadybeat.executors.outcome import Cause
from steadybeat.executors.runtime.failed_parts import shown_item
from steadybeat.ledger import nodes, workload
from steadybeat.ledger.bulk import repeating
from steadybeat.ledger.health.workerless import Workerless
from steadybeat.ledger.holds import finding
from steadybeat.ledger.jobs.differences import is_empty_by_default
from steadybeat.ledger.models import Hold, Job, Run, Stage, Work
from steadybeat.ledger.on_demand import delays
from steadybeat.ledger.search.run_filter import RunFilter
from steadybeat.ledger.slots import stretches
from steadybeat.tasks.bridge.states import States

register = Library()
register.filter("word", wording.word)
register.filter("visible_detail", visible_detail)
register.filter("shown_item", shown_item)
register.filter("is_empty_by_default", is_empty_by_default)
register.filter("may_operate", authorization.may_operate)
register.filter("team_roles", lambda principal: list(authorization.team_roles(principal).items()))
register.filter("number", wording.number)
register.filter("capped", lambda count: workload.capped(count, wording.number))
register.filter("duration", wording.duration)
register.filter("sentence", wording.sentence)
register.filter("instant", lambda text: datetime.fromisoformat(text))
register.filter("words", lambda text: text.split())
register.filter("level_name", lambda level: logging.getLevelName(level))

WORKER_GONE = "worker-gone"
_BADGE_ICONS = {
    "good": {"succeeded": "check", "recovered": "check", "active": "pulse", "delivered": "check"},
    "bad": {"failed": "cross", "failing": "cross", "lost": "alert", "invalid": "alert", "abandoned": "cross"},
    "warn": {"missed": "alert", "paused": "pause", "pending": "clock", "no channel": "mute", "reminder": "bell"}
    | {"stopping": "stop", "recovering": "clock", "asking": "user", "approval": "user", "held": "pause"},
    "busy": {"running": "spinner", "queued": "clock", "sending": "clock", "new": "clock", "stock": "calendar"}
    | {"waiting": "hourglass"},
    "quiet": {"skipped": "skip", "sent": "send", "muted": "mute", "finished": "check", "closed": "check"}
    | dict.fromkeys(("cancelled", "disabled", "retired", "stopped"), "stop")
    | {"delayed": "calendar", "unreleased": "circle"},
}
_TONE_AND_ICON = {key: (tone, icon) for tone, icons in _BADGE_ICONS.items() for key, icon in icons.items()}


def tone_and_icon(key: str) -> tuple[str, str]:
    return _TONE_AND_ICON.get(key, ("bad", "alert"))


def step_status(status: str | None, stage: str | None, cause: str | None) -> str:
    """From these columns of a step's run, if it has one."""
    if stage == Stage.WAITING or cause == Cause.WAITING_FOR_REPORT:
        return "asking" if cause == Cause.WAITING_FOR_APPROVAL else "waiting"
    return status or "unreleased"


@register.filter
def step_status_of(run: Run) -> str:
    return step_status(run.status, run.stage, run.cause)


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon icon-{0}" aria-hidden="true"><use href="#i-{0}"/></svg>', name)


@register.simple_tag
def badge(key: str) -> SafeString:
    """With an icon and a label, so that the meaning never depends on colour alone."""
    colour, shape = tone_and_icon(key)
    return format_html('<span class="badge {}">{}{}</span>', colour, icon(shape), wording.word(key))


@register.filter
def tone(key: str) -> str:
    return tone_and_icon(key)[0]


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
    """The time in the job's zone. Empty if that has the same UTC offset as the viewer's zone."""
    if not instant or instant.astimezone(job_zone).utcoffset() == instant.astimezone(context["zone"]).utcoffset():
        return ""
    text = wording.absolute(instant, job_zone, context["now"])
    return format_html(
        '<span class="sub" title="{}">{} {}</span>', job_zone, text, instant.astimezone(job_zone).tzname()
    )


@register.simple_tag(takes_context=True)
def clock(context: Context, instant: datetime) -> str:
    return _time(context, instant, None, f"{instant.astimezone(context['zone']):%H:%M:%S}")


@register.simple_tag(takes_context=True)
def took(context: Context, work: Work) -> str:
    return between(context, work.started_at, _workerless(context).end_of(work)) if work.started_at else "\N{EN DASH}"


@register.simple_tag(takes_context=True)
def worker_gone_since(context: Context, work: Work) -> datetime | None:
    return _workerless(context).since(work)


@register.simple_tag(takes_context=True)
def badge_of(context: Context, work: Work, status: str) -> SafeString:
    """The badge of its status, unless its worker is gone."""
    return badge(WORKER_GONE if worker_gone_since(context, work) else status)


def workerless_of(request: Any) -> Workerless:
    """One for the whole page."""
    found: Workerless = vars(request).setdefault("workerless", Workerless(request.now))
    return found


def _workerless(context: Context) -> Workerless:
    return workerless_of(context["request"])


@register.simple_tag(takes_context=True)
def between(context: Context, start: datetime, end: datetime | None) -> str:
    return wording.duration((end or context["now"]) - start)


@register.simple_tag
def once() -> str:
    """An idempotency key, so that submitting a form twice acts once."""
    return uuid.uuid4().hex


@register.simple_tag(takes_context=True)
def open_incident_count(context: Context) -> int:
    return incidents(context["request"].principal.scope, only_open=True).count()


@register.simple_tag(takes_context=True)
def holds_in_force(context: Context) -> list[tuple[Hold, int, bool]]:
    """Each with the number of its jobs that the stock scheduler fires, and whether the viewer may end it."""
    principal = context["request"].principal
    operated = principal.scope_for(Role.OPERATOR)
    states = States()
    return [
        (hold, states.count_unheld(hold, principal.scope), finding.may_change(operated, hold))
        for hold in finding.visible_in(principal.scope)
    ]


@register.simple_tag(takes_context=True)
def query(context: Context, **values: str) -> str:
    """A query string of these values, and of the team and the tag that the page is filtered by."""
    if labels := context.get("labels"):
        values = {"team": labels.team, "tag": labels.tag} | values
    text = urlencode({name: value for name, value in values.items() if value})
    return text and f"?{text}"


@register.simple_tag(takes_context=True)
def url_of(context: Context, name: str, *arguments: object) -> str:
    return links.url_of(context["request"], name, *arguments)


@register.simple_tag(takes_context=True)
def nav(context: Context, name: str, *below: str) -> SafeString:
    """The attributes of a link to a section, which is current on its own page and on those below it."""
    match = context["request"].resolver_match
    is_current = match and match.url_name.partition("-")[0] in (name, *below)
    return format_html('href="{}" aria-current="{}"', url_of(context, name), "page" if is_current else "false")


@register.filter
def current(shown: object, chosen: object) -> str:
    """The value of `aria-current`."""
    return "page" if shown == chosen else "false"


@register.filter
def shown_status(run: Run, now: datetime) -> str:
    """A run that is enqueued for later has the status `queued`, but waits for nothing except its time."""
    return "delayed" if run.stage == Stage.DELAYED and run.due_at > now else step_status_of(run)


@register.filter
def with_made_up(runs: list[Run]) -> list[tuple[Run, stretches.MadeUp | None]]:
    found = stretches.made_up(runs)
    return [(run, found.get(run.id)) for run in runs]


@register.filter
def made_up_of(run: Run) -> stretches.MadeUp | None:
    return stretches.made_up([run]).get(run.id)


@register.filter
def is_delayed(run: Run, now: datetime) -> bool:
    return delays.is_delayed(run, now)


@register.filter
def may_repeat_all(wanted: RunFilter) -> bool:
    return bool(repeating.statuses_in(wanted))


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
def is_overdue(job: Job, now: datetime) -> bool:
    """Whether its slot has passed without any beat firing it."""
    since = now - nodes.lease()
    return job.next_run_at is not None and job.next_run_at < since and not job.was_held_since(since)


@register.simple_tag(takes_context=True)
def schedule_of(context: Context, job: Job) -> str:
    """In words, with the job's zone if the schedule depends on that zone and the viewer has another."""
    depends_on_zone = not job.schedule.startswith(("every ", "delay ", "after ", "manual", "@startup"))
    shows_zone = depends_on_zone and job.timezone != context["zone"].key
    return f"{in_words(job)} · {job.timezone}" if shows_zone else in_words(job)


@register.filter
def tally(statuses: list[str]) -> str:
    return ", ".join(f"{wording.word(status)}: {count}" for status, count in Counter(statuses).items())


@register.filter
def least_share(part: int, whole: int) -> int:
    """In percent, and wide enough to be seen."""
    return max(round(100 * part / whole), 3)


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `.items` would return the value of a key named "items", if there is one."""
    return list(mapping.items())


@register.filter
def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False)


def _time(context: Context, instant: datetime, job_zone: ZoneInfo | None, text: str) -> SafeString:
    zones = dict.fromkeys(filter(None, [context["zone"], job_zone]))
    title = "\n".join(f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S} {zone}" for zone in zones)
    return format_html('<time datetime="{}" title="{}">{}</time>', instant.isoformat(), title, text)
