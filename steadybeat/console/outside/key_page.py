"""The page that makes, rotates and revokes a job's ping URL."""

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from steadybeat.access.roles import Role
from steadybeat.console.outside import addresses
from steadybeat.console.ui import notices
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job
from steadybeat.ledger.outside import keys


@page(Role.ADMIN, methods=("GET", "POST"))
@sensitive_variables()
def ping_url(request: PageRequest, job: Job) -> HttpResponse:
    if request.method != "POST":
        return render(request, "ping_url", {"job": job, "key": keys.of_job(job)})
    actor = request.principal.actor
    administered = request.principal.scope_for(Role.ADMIN)
    try:
        if "revoke" in request.POST:
            keys.revoke(job.name, actor=actor, administered=administered)
            notices.add(request, _("The ping URL is revoked."))
            return redirect(request, "job", job.pk)
        # The form names the key that it replaces, so that reloading this answer does not replace the new one.
        rotate = bool((earlier := keys.of_job(job)) and request.POST.get("replaces") == earlier.created_at.isoformat())
        key = keys.create(job.name, actor=actor, rotate=rotate, administered=administered)
    except RefusedError as error:
        notices.add_refusal(request, error)
        return redirect(request, "job-ping-url", job.pk)
    return render(request, "ping_url", {"job": job, "url": addresses.ping_url(key, request)})
