"""Silencing the alerts of one job, of one part of the platform, or all."""

from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.alerts import mutes, platform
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
    subject = _subject(request, job)
    context = {"job": job, "subject": subject, "length": length, "reason": reason, "back": _back(request, job)}
    if request.method != "POST":
        return render(request, "mute", context)
    try:
        until = request.now + parse_duration(length)
        name = job.name if job else subject
        mutes.mute(name, until, actor=request.principal.actor, reason=reason, of_platform=bool(subject))
    except (RefusedError, ScheduleError) as error:
        return render(request, "mute", context | {"error": wording.sentence(error)}, status=400)
    notices.add(request, _("Muted until %(time)s.") % {"time": wording.absolute(until, request.zone, request.now)})
    return HttpResponseRedirect(_back(request, job))


@action()
def unmute(request: PageRequest, job: Job | None = None) -> HttpResponse:
    subject = _subject(request, job)
    if mutes.unmute(job.name if job else subject, actor=request.principal.actor, of_platform=bool(subject)):
        notices.add(request, _("The mute has ended."))
    return HttpResponseRedirect(_back(request, job))


def _subject(request: PageRequest, job: Job | None) -> str | None:
    """The part of the platform that the address names."""
    return None if job or "platform" not in request.GET else platform.get_subject(request.GET["platform"])


def _back(request: PageRequest, job: Job | None) -> str:
    return next_url(request, url_of(request, "job", job.pk) if job else url_of(request, "incidents"))
