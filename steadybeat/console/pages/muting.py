"""Silencing one job's alerts, or all."""

from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, action, next_url, page
from steadybeat.console.ui.links import url_of
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job
from steadybeat.schedules import ScheduleError, parse_duration


@page(Role.OPERATOR, methods=("GET", "POST"))
def mute(request: PageRequest, job: Job | None = None) -> HttpResponse:
    length = request.POST.get("length", "1h")
    reason = request.POST.get("reason", "")
    context = {"job": job, "length": length, "reason": reason, "back": _back(request, job)}
    if request.method != "POST":
        return render(request, "mute", context)
    try:
        until = request.now + parse_duration(length)
        mutes.mute(job.name if job else None, until, actor=request.principal.actor, reason=reason)
    except (RefusedError, ScheduleError) as error:
        return render(request, "mute", context | {"error": wording.sentence(error)}, status=400)
    notices.add(request, _("Muted until %(time)s.") % {"time": wording.absolute(until, request.zone, request.now)})
    return HttpResponseRedirect(_back(request, job))


@action()
def unmute(request: PageRequest, job: Job | None = None) -> HttpResponse:
    if mutes.unmute(job.name if job else None, actor=request.principal.actor):
        notices.add(request, _("The mute has ended."))
    return HttpResponseRedirect(_back(request, job))


def _back(request: PageRequest, job: Job | None) -> str:
    return next_url(request, url_of(request, "job", job.pk) if job else url_of(request, "incidents"))
