"""Silencing one job's alerts, or all."""

from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.console import lookups
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, action, next_url, page
from steadybeat.console.ui.links import url_of
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.errors import RefusedError
from steadybeat.schedules import ScheduleError, parse_duration


@page(Role.OPERATOR, methods=("GET", "POST"))
def mute(request: PageRequest, pk: int | None = None) -> HttpResponse:
    job = None if pk is None else lookups.job_by_id(request.principal.scope, pk)
    length = request.POST.get("length", "1h")
    reason = request.POST.get("reason", "")
    context = {"job": job, "length": length, "reason": reason, "back": _back(request, pk)}
    if request.method != "POST":
        return render(request, "mute", context)
    try:
        until = request.now + parse_duration(length)
        mutes.mute(job.name if job else None, until, actor=request.principal.actor, reason=reason)
    except (RefusedError, ScheduleError) as error:
        return render(request, "mute", context | {"error": wording.sentence(error)}, status=400)
    notices.add(request, _("Muted until %(time)s.") % {"time": wording.absolute(until, request.zone, request.now)})
    return HttpResponseRedirect(_back(request, pk))


@action()
def unmute(request: PageRequest, pk: int | None = None) -> HttpResponse:
    if mutes.unmute(
        None if pk is None else lookups.job_by_id(request.principal.scope, pk).name, actor=request.principal.actor
    ):
        notices.add(request, _("The mute has ended."))
    return HttpResponseRedirect(_back(request, pk))


def _back(request: PageRequest, pk: int | None) -> str:
    return next_url(request, url_of(request, "incidents") if pk is None else url_of(request, "job", pk))
