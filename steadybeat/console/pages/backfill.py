"""The backfill page. It previews the past slots, and runs them once the user confirms."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from steadybeat.access.roles import Role
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job
from steadybeat.ledger.slots import backfills
from steadybeat.schedules import ScheduleError, parse_instant

SLOTS_SHOWN = 12


@page(Role.OPERATOR, methods=("GET", "POST"))
def backfill(request: PageRequest, job: Job) -> HttpResponse:
    given = request.POST if request.method == "POST" else request.GET
    values = {name: given.get(name, "") for name in ("start", "end", "concurrency", "force")}
    errors: dict[str, str] = {}
    context: dict[str, Any] = {"job": job, "values": values, "errors": errors}
    context["today"] = request.now.astimezone(job.zone).date().isoformat()
    if request.method != "POST":
        values |= {name: _in_zone(values[name], job.zone) for name in ("start", "end")}
        return render(request, "backfill", context)
    start, end = (_instant(job, name, values[name], errors) for name in ("start", "end"))
    if not ((concurrency := values["concurrency"] or "1").isdecimal() and len(concurrency) < 5):
        errors["concurrency"] = _("Enter a whole number.")
    if start and end and not errors:
        is_confirmed = "confirm" in request.POST
        options: dict[str, Any] = {"concurrency": int(concurrency), "force": bool(values["force"])}
        try:
            plan = backfills.backfill(
                job.name, start, end, actor=request.principal.actor, dry_run=not is_confirmed, **options
            )
        except RefusedError as error:
            errors["form"] = wording.sentence(error)
        else:
            if plan.runs:
                notices.add(request, ngettext("Queued %d slot.", "Queued %d slots.", len(plan.runs)) % len(plan.runs))
                if job.on_hold:
                    notices.add(request, _("“%s” waits until its hold ends.") % job.name, tone="warn")
                return redirect(request, "job-logs", job.pk)
            context |= {"plan": plan, "shown": plan.slots[:SLOTS_SHOWN], "more": len(plan.slots[SLOTS_SHOWN:])}
            # A bare date or a range that reaches into the future must not gain slots before the user confirms.
            context["last"] = plan.slots[-1].isoformat() if plan.slots else ""
    return render(request, "backfill", context, status=400 if errors else 200)


def _in_zone(text: str, zone: ZoneInfo) -> str:
    """A time with an offset, as the zone's clocks show it. One that they show twice keeps an offset."""
    try:
        if not datetime.fromisoformat(text).tzinfo:
            return text
        local = parse_instant(text, zone).astimezone(zone)
    except (ValueError, ScheduleError):
        return text
    is_ambiguous = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    return (local if is_ambiguous else local.replace(tzinfo=None)).isoformat(" ")


def _instant(job: Job, name: str, text: str, errors: dict[str, str]) -> datetime | None:
    try:
        return parse_instant(text, job.zone, end_of_day=name == "end")
    except ScheduleError as error:
        errors[name] = wording.sentence(error)
        return None
