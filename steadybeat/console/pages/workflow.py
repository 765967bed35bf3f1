"""What the pages of jobs and runs show of a workflow, and the actions on its steps."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.console import lookups
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, action, page
from steadybeat.console.ui.links import redirect, run_urls
from steadybeat.console.ui.paging import PAGE_SIZE, page_of, parameter
from steadybeat.console.ui.rendering import is_narrow, render
from steadybeat.console.ui.tags import step_status_of
from steadybeat.console.workflows import drawing, grid, states, step_list
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Job, Run, Step
from steadybeat.ledger.on_demand import marks, reruns
from steadybeat.ledger.workflows import approvals, graph

APPROVALS_SHOWN = 5
"""Any further one is answered on its step's page."""


def of_job(request: PageRequest, job: Job) -> dict[str, Any]:
    if not (defined := states.of_definition(job)):
        return {}
    return {
        "drawing": drawing.draw(defined, lambda state: "#definition", is_narrow=is_narrow(request)),
        "grid": grid.grid_of(request, job, [state.name for state in defined]),
    }


def of_run(request: PageRequest, run: Run) -> dict[str, Any]:
    if not (found := states.of_run(run, request.now)):
        return {}
    url_of = run_urls(request)

    def link_to(state: states.StepState) -> str:
        """A step without a run has only its row in the list."""
        first = state.position // PAGE_SIZE * PAGE_SIZE
        return (
            url_of(state.run.id)
            if state.run
            else f"{f'?after={first}' if first else request.path}#step-{state.position}"
        )

    asking = [state.step for state in found if state.step and state.status == states.ASKING]
    # Not by `steps_left`, which includes a carried step until its parents have ended.
    ended = sum(state.run.is_finished for state in found if state.run)
    counts = {"done": wording.number(ended), "total": wording.number(len(found))}
    return {
        "drawing": drawing.draw(found, link_to, is_narrow=is_narrow(request)),
        "caption": _("%(done)s of %(total)s steps have ended") % counts if run.steps_left else "",
        "steps": step_list.list_of(request, run, found),
        "approvals": [(step, _why_not(request, run, step)) for step in asking[:APPROVALS_SHOWN]],
    }


def of_step(request: PageRequest, run: Run, workflow: Run) -> dict[str, Any]:
    assert run.step_id
    step = Step.objects.select_related("job", "run").get(pk=run.step_id)
    is_latest = step.run_id == run.id
    is_asking = is_latest and step_status_of(run) == states.ASKING
    return {
        "step": step,
        "can_be_marked": is_latest and not marks.why_not(workflow, step),
        "approvals": [(step, _why_not(request, workflow, step))] if is_asking else [],
    }


@page(scoped=True)
def approval_list(request: PageRequest) -> HttpResponse:
    listed = page_of(request, lookups.waiting_approvals(request.principal.scope), "id")
    return render(request, "workflows/approval_list", {"page": listed, "waiting": lookups.with_steps(listed.rows)})


@action(Role.VIEWER)
def answer(request: PageRequest, run: Run) -> HttpResponse:
    """The step's group or team decides who may, and not the role."""
    name = request.POST.get("step", "")
    principal = request.principal
    try:
        if (given := request.POST.get("answer")) not in ("approve", "refuse"):
            raise RefusedError(_("choose whether to approve or to refuse"))
        note = request.POST.get("note", "")
        approvals.answer(
            run, name, actor=principal.actor, groups=principal.approves_for, refuse=given == "refuse", note=note
        )
        notices.add(
            request, (_("Refused “%(step)s”.") if given == "refuse" else _("Approved “%(step)s”.")) % {"step": name}
        )
    except (RefusedError, NotFoundError) as error:
        notices.add_refusal(request, RefusedError(error))
    return redirect(request, "run", run.id)


@page(Role.OPERATOR, methods=("GET", "POST"))
def mark(request: PageRequest, run: Run) -> HttpResponse:
    try:
        step = graph.step_named(run, parameter(request, "step"))
    except NotFoundError as error:
        notices.add_refusal(request, RefusedError(error))
        return redirect(request, "run", run.id)
    note = request.POST.get("note", "")
    output = request.POST.get("output", "")
    is_confirmed = request.POST.get("version") == str(run.job.version)
    context = {"run": run, "job": run.job, "step": step, "note": note, "output": output}
    context["has_changed"] = is_confirmed  # So that a typing mistake does not lose the confirmation.
    if request.method != "POST":
        return render(request, "workflows/mark", context)
    try:
        following = marks.mark_succeeded(
            run,
            step.name,
            actor=request.principal.actor,
            note=note,
            output=marks.parse_output(output) if output.strip() else None,
            even_if_changed=is_confirmed,
        )
    except reruns.JobChangedError:
        return render(request, "workflows/mark", context | {"has_changed": True}, status=409)
    except marks.InvalidOutputError as error:
        return render(request, "workflows/mark", context | {"output_error": _(str(error))}, status=400)
    except (RefusedError, InvalidJobError) as error:
        return render(request, "workflows/mark", context | {"error": _(str(error))}, status=400)
    notices.add(request, _("Marked “%(step)s” as succeeded.") % {"step": step.name})
    return redirect(request, "run", following.id)


def _why_not(request: PageRequest, workflow: Run, step: Step) -> str:
    return approvals.why_not(workflow, step, actor=request.principal.actor, groups=request.principal.approves_for)
