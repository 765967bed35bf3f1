"""Runs, with their logs, attempts and parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal
from uuid import UUID

from ninja import Query, Schema
from pydantic import BaseModel, Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console import lookups
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import IdempotencyKey, Input, Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.routing import Routes
from steadybeat.console.api.search.run_filters import RunQuery, position_of
from steadybeat.console.executors import load_executors
from steadybeat.ledger import operations, queries, run_lists, shapes
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Part, Run, Scope, Status
from steadybeat.ledger.on_demand import marks, reruns
from steadybeat.ledger.on_demand.run_details import RunDetail, run_detail
from steadybeat.ledger.workflows import approvals

routes = Routes(tags=["Runs"])


class RunPaging(RunQuery, Paging):
    pass


class PartFilter(Paging):
    level: Text = ""
    status: Status | None = None


EvenIfChanged = Annotated[bool, Field(description="Otherwise 409, if the job's executor or settings have changed.")]


class AgainRequest(Schema):
    even_if_changed: EvenIfChanged = False
    from_step: Text | None = Field(None, description="Also repeat this step of a workflow, and all after it.")
    all: bool = Field(False, description="Also repeat all that succeeded.")


class MarkRequest(Input):
    step: Text
    status: Literal["succeeded"] = "succeeded"
    note: str = Field(min_length=1, max_length=marks.NOTE_LIMIT, description="Why. The audit trail keeps it.")
    output: Any = Field(None, description="What later steps read as its output.")
    even_if_changed: EvenIfChanged = False


class Answer(Input):
    step: Text
    refuse: bool = Field(False, description="Fails the step.")
    note: str = Field("", max_length=approvals.NOTE_LIMIT)


class Log(BaseModel):
    items: list[shapes.LogLine]
    has_more: bool = Field(description="Further lines are stored already.")
    run_finished: bool


@routes.route("GET", "/runs", Role.VIEWER, outputs.Page[shapes.Run], scoped=True)
def list_runs(request: AuthenticatedRequest, query: Query[RunPaging]) -> Any:
    """Newest first, with the records of skipped and missed slots. A workflow's steps are under its `steps`.

    With `since`, `until`, `key` or `cause`, the order is that of the runs' ends, and a page of a long history may be
    short or empty. The list has ended only when `next_cursor` is null.
    """
    wanted = query.wanted(request.principal.scope)
    if wanted.is_by_end:
        found = run_lists.by_end(wanted, query.limit, position_of(query.cursor))
        runs = found.items
        cursor = found.rest and str(found.rest)
    else:
        runs, cursor = query.take(run_lists.listed(wanted), "-id")
    return {"items": runs_data(request.principal.scope, runs), "next_cursor": cursor}


@routes.route("GET", "/runs/{run_id}", Role.VIEWER, RunDetail)
def get_run(request: AuthenticatedRequest, run_id: UUID) -> Any:
    """With its settings, and why it waits."""
    load_executors()
    run = lookups.run_by_id(request.principal.scope, run_id)
    return run_detail(run, run.job, with_arguments=request.role >= Role.OPERATOR)


@routes.route("GET", "/runs/{run_id}/log", Role.VIEWER, Log)
def get_log(
    request: AuthenticatedRequest,
    run_id: UUID,
    after: Annotated[int, Query(ge=0, le=2**53, description="The id of the last line that you have.")] = 0,
    limit: Annotated[int, Query(ge=1, le=5000)] = 1000,
) -> Any:
    """To follow a run, ask again until `run_finished` is true and `has_more` is false."""
    # Read the run before its log: if the run has finished by then, the lines read below are complete.
    run = lookups.run_by_id(request.principal.scope, run_id)
    lines = list(queries.log_of(run, after=after)[: limit + 1])
    items = [shapes.LogLine.data(line) for line in lines[:limit]]
    return {"items": items, "has_more": len(lines) > limit, "run_finished": run.is_finished}


@routes.route("GET", "/runs/{run_id}/attempts", Role.VIEWER, outputs.Page[shapes.Run])
def list_attempts(request: AuthenticatedRequest, run_id: UUID, query: Query[Paging]) -> Any:
    """The run with its earlier tries and its retries, oldest first."""
    run = lookups.run_by_id(request.principal.scope, run_id)
    found, cursor = query.take(queries.attempts_of(run), "id")
    return {"items": shapes.runs_data(found, run.job), "next_cursor": cursor}


@routes.route("GET", "/runs/{run_id}/parts", Role.VIEWER, outputs.Page[shapes.Part])
def list_parts(request: AuthenticatedRequest, run_id: UUID, query: Query[PartFilter]) -> Any:
    """Those that succeeded are deleted ten minutes after no further attempt needs them. `levels` keeps the count."""
    exact = {key: value for key in ("level", "status") if (value := getattr(query, key))}
    return query.page(
        Part.objects.filter(run_id=lookups.run_by_id(request.principal.scope, run_id).id, **exact),
        "id",
        shapes.Part.data,
    )


@routes.route("POST", "/runs/{run_id}/approve", Role.VIEWER, shapes.Run)
def approve_step(request: AuthenticatedRequest, run_id: UUID, body: Answer) -> Any:
    """Takes the workflow's run, and answers with the step's. You must be in the group or team that the step names,
    and must not have started the run.
    """
    principal = request.principal
    workflow = lookups.run_by_id(request.principal.scope, run_id)
    run = approvals.answer(
        workflow, body.step, actor=principal.actor, groups=principal.approves_for, refuse=body.refuse, note=body.note
    )
    return shapes.run_data(run, queries.get_run(run.id, principal.scope).job)


@routes.route("POST", "/runs/{run_id}/cancel", Role.OPERATOR, shapes.Run)
def cancel_run(request: AuthenticatedRequest, run_id: UUID) -> Any:
    """A queued run ends at once. A running one is asked to stop, and killed after its grace."""
    job = lookups.run_by_id(request.principal.scope, run_id).job
    return shapes.run_data(operations.cancel(run_id, actor=request.principal.actor), job)


@routes.route("POST", "/runs/{run_id}/again", Role.OPERATOR, RunDetail)
def run_again(request: AuthenticatedRequest, run_id: UUID, query: Query[AgainRequest], key: IdempotencyKey = "") -> Any:
    """With the same parameters. A run that did not succeed also keeps its `scheduled_for` and idempotency key, only
    those of its steps or parts that did not succeed are repeated, and asking twice gives the same new attempt.
    """
    run = lookups.run_by_id(request.principal.scope, run_id)
    with _repeating():
        repeat = reruns.run_again(
            run,
            actor=request.principal.actor,
            idempotency_key=key,
            even_if_changed=query.even_if_changed,
            from_step=query.from_step,
            everything=query.all,
        )
    return run_detail(repeat, repeat.job)


@routes.route("POST", "/runs/{run_id}/mark", Role.OPERATOR, RunDetail)
def mark_step(request: AuthenticatedRequest, run_id: UUID, body: MarkRequest) -> Any:
    """Count a workflow's step as succeeded. Answers with the run that goes on: this one, or else its next attempt."""
    run = lookups.run_by_id(request.principal.scope, run_id)
    with _repeating():
        actor = request.principal.actor
        going_on = marks.mark_succeeded(
            run, body.step, actor=actor, note=body.note, output=body.output, even_if_changed=body.even_if_changed
        )
    return run_detail(going_on, going_on.job)


@contextmanager
def _repeating() -> Iterator[None]:
    load_executors()
    try:
        yield
    except reruns.JobChangedError as error:
        raise RefusedError(f"{error}; to run it with the present ones, pass even_if_changed=true") from None


def runs_data(scope: Scope, runs: list[Run]) -> list[dict[str, Any]]:
    return shapes.runs_data(run_lists.with_jobs(scope, runs))
