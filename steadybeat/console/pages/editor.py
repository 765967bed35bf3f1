"""Adding and editing a job."""

import json
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.console.authors import author_of
from steadybeat.console.editing.form import JobForm
from steadybeat.console.editing.preview import preview_of
from steadybeat.console.executors import ExecutorInfo, available_executors
from steadybeat.console.ui import notices
from steadybeat.console.ui.guards import PageRequest, action, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import parameter
from steadybeat.console.ui.rendering import problem_page, render
from steadybeat.executors.registry import WORKFLOW
from steadybeat.ledger import queries
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Job

EXAMPLES = ("every 15m", "0 2 * * *", "0 9 * * mon-fri", "delay 5s", "manual")


@page(Role.ADMIN, methods=("GET", "POST"), scoped=True)
def edit(request: PageRequest, job: Job | None = None) -> HttpResponse:
    if job and job.retired_at:
        return problem_page(request, 409, _("This job is retired"), _("Define it again to bring it back."))
    if job and not (job.is_editable or job.is_from_celery_beat):
        return render(request, "edit_elsewhere", {"job": job, "where_to_edit": definition.where_to_edit(job)})
    author = author_of(request.principal)
    if request.method != "POST":
        return _render(request, JobForm(author, job, {} if job else _preselected(request, author)))
    form = JobForm(author, job, request.POST)
    if "HX-Request" in request.headers:  # Another executor was chosen, so the page needs its settings fields.
        return _render(request, form)
    if not (name := form.save()):
        return _render(request, form, status=409 if form.is_merged else 400)
    notices.add(request, _("Saved “%(job)s”.") % {"job": name})
    return redirect(request, "job", queries.get_job(name, request.principal.scope).pk)


@action(Role.ADMIN, scoped=True)
def preview(request: PageRequest, job: Job | None = None) -> HttpResponse:
    return render(request, "parts/preview", {"preview": preview_of(job, request.POST, request.now)})


def _preselected(request: PageRequest, author: Author) -> dict[str, str]:
    team = parameter(request, "team")
    if not (author.is_global or team in author.teams):
        team = author.teams[0] if len(author.teams) == 1 else ""
    return {"executor": parameter(request, "executor"), "team": team}


def _render(request: PageRequest, form: JobForm, status: int = 200) -> HttpResponse:
    job: Job | None = form.job
    offered = [entry for entry in available_executors(request.principal) if entry.is_usable]
    workflow = ExecutorInfo(WORKFLOW, _("Workflow"), _("Steps that depend on each other, in place of one executor."))
    chosen = next((entry for entry in [*offered, workflow] if entry.key == form.executor), None)
    if form.executor and not chosen:
        offered.append(chosen := ExecutorInfo(form.executor, form.executor))
    context: dict[str, Any] = {
        "job": job,
        "form": form,
        "general_errors": form.errors.get("", []),
        "originals": json.dumps(form.originals),
        "identity": form.inputs(form.identity),
        "schedule": form.inputs(form.schedule),
        "settings": form.inputs(form.settings),
        "collapsible": [
            (section, form.inputs(section.fields), any(_should_expand(form, field.name) for field in section.fields))
            for section in form.collapsible
        ],
        "chosen": chosen,
        "offered": [
            (_("Executors"), [entry for entry in offered if not entry.is_task]),
            (_("Steps"), [workflow]),
            (_("Celery tasks"), [entry for entry in offered if entry.is_task]),
        ],
        "examples": EXAMPLES,
        "zones": _zone_names(),
        "preview": None if form.only_policies else preview_of(job, form.texts, request.now),
    }
    return render(request, "edit", context, status=status)


def _should_expand(form: JobForm, name: str) -> bool:
    is_default = (name, form.texts[name]) in (("overlap", "skip"), ("misfire", "once"), (name, ""))
    return name in form.errors or not is_default


@cache
def _zone_names() -> list[str]:
    return ["UTC", *sorted(name for name in available_timezones() if "/" in name and not name.startswith("Etc/"))]
