"""Lists of runs, and the search in their logs."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.console import lookups
from steadybeat.console.authorization import may_operate
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of, page_of_search, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.console.ui.run_filters import TRIGGERS, RunChoices
from steadybeat.ledger import run_lists
from steadybeat.ledger.models import Cause, Job, Status
from steadybeat.ledger.search import logs
from steadybeat.ledger.search.run_filter import InvalidFilterError


@page(scoped=True)
def runs(request: PageRequest) -> HttpResponse:
    context = filtered(request)
    shown = run_lists.with_jobs(request.principal.scope, context["runs"])
    return render(request, "runs", context | {"labels": context["choices"].labels, "runs": shown})


def filtered(request: PageRequest, job: Job | None = None) -> dict[str, Any]:
    choices = RunChoices.of(request, job)
    wanted = choices.wanted
    if wanted.is_by_end:
        listed = page_of_search(request, partial(run_lists.by_end, wanted, without=lookups.LARGE_COLUMNS))
    else:
        listed = page_of(request, run_lists.listed(wanted, without=lookups.LARGE_COLUMNS))
    # Enqueued runs can bury a job's other runs.
    triggers = ["", *TRIGGERS] if job and (wanted.trigger or run_lists.has_enqueued_runs(job)) else []
    return {
        "page": listed,
        "runs": listed.rows,
        "choices": choices,
        "status": choices.typed["status"],
        "statuses": list(Status),
        "causes": sorted(Cause),
        "status_links": [(status, choices.query_with(status=status)) for status in ("", *Status)],
        "trigger_links": [(trigger, choices.query_with(trigger=trigger)) for trigger in triggers],
    }


@page(scoped=True)
def search(request: PageRequest) -> HttpResponse:
    return _search(request, None)


@page()
def search_of_job(request: PageRequest, job: Job) -> HttpResponse:
    return _search(request, job)


def _search(request: PageRequest, job: Job | None) -> HttpResponse:
    choices = RunChoices.of(request, job)
    phrase = parameter(request, "q")
    found = None
    if phrase and not choices.error:
        sees_arguments = partial(may_operate, request.principal)
        try:
            found = page_of_search(request, partial(logs.search, choices.wanted, phrase, sees_arguments=sees_arguments))
        except InvalidFilterError as error:
            choices = replace(choices, error=_("the text %(problem)s") % {"problem": error.problem})
    context = {"job": job, "choices": choices, "labels": choices.labels, "phrase_limit": logs.PHRASE_LIMIT}
    return render(request, "log_search", context | {"phrase": phrase, "page": found})
