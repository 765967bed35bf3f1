"""One run, with its log, attempts and parts."""

import logging
import uuid
from datetime import datetime
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.console import lookups
from steadybeat.console.pages import workflow
from steadybeat.console.ui import notices, pruned_runs, wording
from steadybeat.console.ui.guards import PageRequest, action, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.console.ui.rendering import render, with_security_headers
from steadybeat.console.ui.run_filters import meant_by
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger import operations, queries, revisions
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Part, Run, Scope, Status
from steadybeat.ledger.on_demand import reruns, run_details
from steadybeat.ledger.workflows import failed_items, graph

LINES_AT_ONCE = 500
ATTEMPTS_SHOWN = 20
PARTS_SHOWN = 25
_PART_STATUSES = (Status.QUEUED, Status.RUNNING, Status.SUCCEEDED, Status.FAILED, Status.LOST, Status.CANCELLED)


@pruned_runs.explained
@page()
def run(request: PageRequest, run: Run) -> HttpResponse:
    status = parameter(request, "status")
    parts = Part.objects.filter(run_id=run.id, **({"status__in": meant_by(status)} if status else {}))
    parent = graph.workflow_of(run)
    repeating = _repeating(request, parent or run)
    context = repeating | {
        "run": run,
        "job": run.job,
        "workflow": parent,
        "reason": failed_items.reason_of(run),
        "attempts": _attempts(run),
        "page": page_of(request, parts, "id", PARTS_SHOWN) if run.levels else None,
        "status": status,
        "statuses": _PART_STATUSES,
        "waiting_for": _waiting_for(request, run),
        "repeats_slot": reruns.repeats_slot(run),
        "settings": run_details.settings_of(run, run.job, with_arguments=request.role >= Role.OPERATOR),
        "task_in_flower": _task_in_flower(run),
        "sees_followed_run": _sees_followed_run(request.principal.scope, run),
    }
    context |= workflow.of_step(request, run, parent) if parent else workflow.of_run(request, run)
    # A refresh leaves out the log, which polls for new lines separately.
    return render(request, "run", context if "HX-Request" in request.headers else context | _log_after(run, 0))


@page()
def log(request: PageRequest, run: Run, after: int) -> HttpResponse:
    context = _log_after(run, after)
    if context["may_grow"] and not context["lines"]:
        return with_security_headers(HttpResponse(status=204))
    return render(request, "parts/log_lines", context)


@pruned_runs.explained
@page()
def log_file(request: PageRequest, run: Run) -> HttpResponse:
    lines = queries.log_of(run).values_list("at", "level", "text")
    text = "".join(f"{at.isoformat()} {logging.getLevelName(level)} {text}\n" for at, level, text in lines)
    headers = {"Content-Disposition": f'attachment; filename="{run.id}.log"'}
    return with_security_headers(HttpResponse(text, content_type="text/plain; charset=utf-8", headers=headers))


@action()
def cancel(request: PageRequest, run: Run) -> HttpResponse:
    try:
        cancelled = operations.cancel(run.id, actor=request.principal.actor)
        notices.add(request, _("The run is cancelled.") if cancelled.is_finished else _("The run is asked to stop."))
    except RefusedError as error:
        notices.add_refusal(request, error)
    return redirect(request, "run", run.id)


@action()
def again(request: PageRequest, run: Run) -> HttpResponse:
    found = reruns.workflow_or_self(run)
    from_step = request.POST.get("from_step") or None
    everything = bool(request.POST.get("everything"))
    earlier = reruns.repeat_of(found)
    try:
        repeat = reruns.run_again(
            found,
            actor=request.principal.actor,
            idempotency_key=request.POST.get("once", ""),
            even_if_changed=request.POST.get("version") == str(found.job.version),
            from_step=from_step,
            everything=everything,
        )
    except reruns.JobChangedError:
        context = {"run": found, "job": found.job, "changed": _changed_since(found)}
        return render(request, "run_again", context | {"from_step": from_step, "everything": everything})
    except (RefusedError, InvalidJobError, NotFoundError) as error:
        notices.add_refusal(request, RefusedError(error))
        return redirect(request, "run", run.id)
    if repeat == earlier and repeat.is_finished:
        notices.add(request, _("Nothing was started: it has been run again already, by this run."), tone="bad")
    return redirect(request, "run", repeat.id)


def _repeating(request: PageRequest, whole: Run) -> dict[str, Any]:
    """For a run of which `again` may repeat only some steps or parts. The page of a step acts on its workflow's run."""
    has_pieces = whole.steps_left is not None or bool(whole.mapping and whole.status != Status.SUCCEEDED)
    repeat = reruns.repeat_of(whole) if has_pieces and whole.is_finished else None
    may_act = request.role >= Role.OPERATOR and not (repeat or (whole.is_finished and whole.job.retired_at))
    return {
        "whole": whole,
        "has_pieces": has_pieces,
        "repeat": repeat,
        "may_act": may_act,
        "may_repeat": may_act and whole.is_finished,
        "resumes": reruns.is_new_attempt(whole),
    }


def _task_in_flower(found: Run) -> uuid.UUID | None:
    """A plain task's attempts share one page there, which shows the latest."""
    if found.job.is_plain_task:
        return None if found.retried else found.task_id
    return None if found.job.is_wait or found.job.is_outside else found.id


def _sees_followed_run(scope: Scope, found: Run) -> bool:
    return bool(found.follows) and (
        scope.is_everything or scope.sift(Run.objects.filter(pk=found.follows["run"])).exists()
    )


def _changed_since(found: Run) -> list[str]:
    before = revisions.of_run(found)
    return revisions.changes_since(before, found.job) if before else []


def _waiting_for(request: PageRequest, found: Run) -> str:
    if not (wait := run_details.wait_of(found, found.job, request.now)):
        return ""
    values = {
        key: wording.relative(value, request.now) if isinstance(value, datetime) else value
        for key, value in wait.values.items()
    }
    return _(wait.sentence) % values


def _attempts(found: Run) -> list[Run]:
    if found.scheduled_for:
        attempts = Run.objects.filter(job_id=found.job_id, scheduled_for=found.scheduled_for)
    else:
        may_have_more = found.retried or found.attempt > 1 or found.step_id or found.steps_left is not None
        attempts = queries.attempts_of(found) if may_have_more else Run.objects.none()
    nearby = attempts.filter(attempt__gt=found.attempt - ATTEMPTS_SHOWN // 2).defer(*lookups.LARGE_COLUMNS)
    return list(nearby.order_by("attempt")[:ATTEMPTS_SHOWN])


def _log_after(found: Run, after: int) -> dict[str, Any]:
    # The run was read before its log: if it had finished by then, no more lines can follow these.
    lines = list(queries.log_of(found, after=after)[:LINES_AT_ONCE])
    return {
        "run": found,
        "lines": lines,
        "after": lines[-1].pk if lines else after,
        "has_more": len(lines) == LINES_AT_ONCE,
        "may_grow": not found.is_finished,
    }
