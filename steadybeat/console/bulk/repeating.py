"""The page that runs again all that a filter shows. Its form holds the runs that it counted, and only those start."""

import uuid
from collections import Counter
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.console.authorization import operator_check
from steadybeat.console.ui import wording
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import url_of
from steadybeat.console.ui.rendering import render
from steadybeat.console.ui.run_filters import RunChoices
from steadybeat.ledger.bulk import repeating
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job

JOBS_NAMED = 100


@page(Role.OPERATOR, methods=("GET", "POST"), scoped=True)
def of_all_jobs(request: PageRequest) -> HttpResponse:
    return _confirm_or_repeat(request, None)


@page(Role.OPERATOR, methods=("GET", "POST"))
def of_one_job(request: PageRequest, job: Job) -> HttpResponse:
    return _confirm_or_repeat(request, job)


def _confirm_or_repeat(request: PageRequest, job: Job | None) -> HttpResponse:
    choices = RunChoices.of(request, job)
    back = url_of(request, "job-logs", job.pk) if job else url_of(request, "runs")
    context = {"job": job, "choices": choices, "list_url": back, "limit": repeating.LIMIT}
    options: dict[str, Any] = {
        "permit": operator_check(request.principal),
        "even_if_changed": "even_if_changed" in request.GET,
    }
    try:
        if request.method == "POST":
            done = repeating.repeat(
                _confirmed(request), request.principal.scope, actor=request.principal.actor, **options
            )
            return render(request, "bulk/again", context | {"done": done} | _refusals(done.refused))
        if choices.error:
            raise RefusedError(choices.error)
        plan = repeating.plan(choices.wanted, **options)
    except RefusedError as error:
        return render(request, "bulk/again", context | {"error": wording.sentence(_(str(error)))}, status=400)
    by_job = Counter(run.job.name for run in plan.runs)
    planned = {
        "plan": plan,
        "ids": " ".join(run.id.hex for run in plan.runs),
        "by_job": sorted(by_job.most_common(JOBS_NAMED)),
        "more_jobs": max(len(by_job) - JOBS_NAMED, 0),
        "with_changed": choices.query_with(even_if_changed="yes"),
    }
    return render(request, "bulk/again", context | planned | _refusals(plan.refused))


def _confirmed(request: PageRequest) -> list[uuid.UUID]:
    try:
        return [uuid.UUID(text) for text in request.POST.get("runs", "").split()]
    except ValueError:
        raise RefusedError(_("the list of runs is damaged, so nothing was started")) from None


def _refusals(refused: repeating.Refusals) -> dict[str, Any]:
    groups = [(job_name, wording.sentence(_(reason)), ids) for job_name, reason, ids in refused.groups]
    return {"refusals": groups, "refused": len(refused)}
