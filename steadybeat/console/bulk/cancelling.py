"""The pages that cancel a job's waiting runs, or a whole backfill. They show the count first."""

from collections.abc import Iterator

from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import ngettext

from steadybeat.access.roles import Role
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.bulk import cancelling
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job, Run


@page(Role.OPERATOR, methods=("GET", "POST"))
def cancel_waiting(request: PageRequest, job: Job) -> HttpResponse:
    return _confirm_or_cancel(request, cancelling.Selection(job, only_backfills="backfill" in request.GET))


@page(Role.OPERATOR, methods=("GET", "POST"))
def cancel_backfill(request: PageRequest, run: Run) -> HttpResponse:
    try:
        selection = cancelling.Selection.backfill_of(run)
    except RefusedError as error:
        notices.add_refusal(request, error)
        return redirect(request, "run", run.id)
    return _confirm_or_cancel(request, selection)


def _confirm_or_cancel(request: PageRequest, selection: cancelling.Selection) -> HttpResponse:
    if request.method != "POST":
        context = {"waiting": selection.waiting().count(), "running": selection.running().count()}
        backfilled = 0 if selection.only_backfills else cancelling.Selection(selection.job, True).waiting().count()
        context |= {"backfilled": backfilled}
        return render(request, "bulk/cancel", {"job": selection.job, "selection": selection, **context})
    done = cancelling.cancel(
        selection,
        actor=request.principal.actor,
        running="running" in request.POST,
        seconds=cancelling.SECONDS_IN_A_REQUEST,
    )
    is_whole = (done.cancelled or done.asked_to_stop) and not done.still_waiting
    notices.add(request, " ".join(_sentences(done)), tone="good" if is_whole else "warn")
    if done.still_waiting:
        return HttpResponseRedirect(request.get_full_path())
    return redirect(request, "job-logs", selection.job.pk)


def _sentences(done: cancelling.Cancelled) -> Iterator[str]:
    yield ngettext("Cancelled %s waiting run.", "Cancelled %s waiting runs.", done.cancelled) % wording.number(
        done.cancelled
    )
    if count := done.asked_to_stop:
        yield ngettext("Asked %s running run to stop.", "Asked %s running runs to stop.", count) % wording.number(count)
    if count := done.still_running:
        yield ngettext("%s running run goes on.", "%s running runs go on.", count) % wording.number(count)
    if count := done.still_waiting:
        text = ngettext("%s still waits; cancel again to go on.", "%s still wait; cancel again to go on.", count)
        yield text % wording.number(count)
