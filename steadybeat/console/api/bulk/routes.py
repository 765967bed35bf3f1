"""Cancels a job's waiting runs or a backfill, and runs again what a filter shows."""

from typing import Any
from uuid import UUID

from ninja import Query
from pydantic import BaseModel, Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console import lookups
from steadybeat.console.api.inputs import Input, JobName
from steadybeat.console.api.jobs import JOB_PATH
from steadybeat.console.api.routing import Routes
from steadybeat.console.api.search.run_filters import RunQuery
from steadybeat.console.authorization import operator_check
from steadybeat.console.executors import load_executors
from steadybeat.ledger import queries
from steadybeat.ledger.bulk import cancelling, repeating

routes = Routes(tags=["Actions"])

_EVEN_IF_CHANGED = "Otherwise a run is refused if its job's executor or settings have changed since."


class CancelBackfillRequest(Input):
    running: bool = Field(False, description="Also ask those that are running to stop.")
    dry_run: bool = Field(False, description="Cancel none, and only count them in `still_waiting` and `still_running`.")


class CancelRunsRequest(CancelBackfillRequest):
    backfill: bool = Field(False, description="Only the runs of its backfills.")


class Cancelled(BaseModel):
    cancelled: int
    asked_to_stop: int
    still_waiting: int = Field(
        description=f"A call stops after {cancelling.SECONDS_IN_A_REQUEST} s. Repeat it for these."
    )
    still_running: int


class AgainQuery(RunQuery):
    even_if_changed: bool = Field(False, description=_EVEN_IF_CHANGED)


class AgainRuns(Input):
    runs: list[UUID] = Field(max_length=repeating.LIMIT)
    even_if_changed: bool = Field(False, description=_EVEN_IF_CHANGED)


class RefusedRuns(BaseModel):
    job: str | None
    error: str
    runs: list[UUID]


class AgainPlan(BaseModel):
    runs: list[UUID] = Field(description=f"Those that would be run again: the oldest {repeating.LIMIT:,} at most.")
    beyond_limit: int = Field(description="Not yet checked. Ask again, once you have sent the others.")
    superseded: int = Field(description="Left out, since they have a later attempt.")
    refused: list[RefusedRuns]


class Repeated(BaseModel):
    started: list[UUID] = Field(description="The new attempts.")
    waiting: int = Field(description="Those of them that wait for a pause or a hold to end.")
    already: int = Field(description="Those that had been run again before.")
    refused: list[RefusedRuns]


@routes.route("POST", f"{JOB_PATH}/cancel", Role.OPERATOR, Cancelled)
def cancel_waiting_runs(request: AuthenticatedRequest, name: JobName, body: CancelRunsRequest | None = None) -> Any:
    """Retries and delayed runs too. The job's later slots still fire. The body is optional."""
    body = body or CancelRunsRequest.model_validate({})
    job = queries.get_job(name, request.principal.scope)
    return _cancel(request, cancelling.Selection(job, only_backfills=body.backfill), body)


@routes.route("POST", "/runs/{run_id}/cancel-backfill", Role.OPERATOR, Cancelled)
def cancel_backfill(request: AuthenticatedRequest, run_id: UUID, body: CancelBackfillRequest | None = None) -> Any:
    """The whole backfill that this run belongs to. The body is optional."""
    selection = cancelling.Selection.backfill_of(lookups.run_by_id(request.principal.scope, run_id))
    return _cancel(request, selection, body or CancelBackfillRequest.model_validate({}))


@routes.route("GET", "/bulk/again", Role.OPERATOR, AgainPlan, scoped=True)
def plan_running_again(request: AuthenticatedRequest, query: Query[AgainQuery]) -> Any:
    """Takes the filter of `/runs`, and starts nothing. Runs that succeeded or have not ended are never among them."""
    principal = request.principal
    wanted = query.wanted(principal.scope)
    plan = repeating.plan(wanted, permit=operator_check(principal), even_if_changed=query.even_if_changed)
    return vars(plan) | {"runs": [run.id for run in plan.runs], "refused": _as_data(plan.refused)}


@routes.route("POST", "/bulk/again", Role.OPERATOR, Repeated, scoped=True)
def run_all_again(request: AuthenticatedRequest, body: AgainRuns) -> Any:
    """Takes the `runs` that a GET here has listed. Sending them twice starts nothing twice."""
    load_executors()
    principal = request.principal
    done = repeating.repeat(
        body.runs,
        principal.scope,
        actor=principal.actor,
        permit=operator_check(principal),
        even_if_changed=body.even_if_changed,
    )
    return vars(done) | {"started": [run.id for run in done.started], "refused": _as_data(done.refused)}


def _cancel(request: AuthenticatedRequest, selection: cancelling.Selection, body: CancelBackfillRequest) -> Any:
    if body.dry_run:
        return vars(cancelling.Cancelled(0, 0, selection.waiting().count(), selection.running().count()))
    seconds = cancelling.SECONDS_IN_A_REQUEST
    return vars(cancelling.cancel(selection, actor=request.principal.actor, running=body.running, seconds=seconds))


def _as_data(refusals: repeating.Refusals) -> list[dict[str, Any]]:
    return [{"job": job_name or None, "error": reason, "runs": ids} for job_name, reason, ids in refusals.groups]
