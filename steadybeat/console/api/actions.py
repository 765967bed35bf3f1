"""Operator actions on jobs: run, pause, resume, skip, backfill and mute. Also the events that workflows wait for."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from django.utils.translation import gettext as _
from ninja import Header, Query, Schema
from pydantic import BaseModel, Field, create_model, model_validator

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.alerts.shapes import Mute
from steadybeat.console import lookups
from steadybeat.console.api import outputs
from steadybeat.console.api.failures import FieldError, UnknownInputError
from steadybeat.console.api.inputs import BODY, DayOrInstant, IdempotencyKey, Input, Instant, JobName, Text
from steadybeat.console.api.jobs import JOB_PATH, Data, described_by, job_detail, take_version
from steadybeat.console.api.routing import Routes
from steadybeat.console.authorization import require
from steadybeat.console.authors import author_of
from steadybeat.console.executors import load_executors
from steadybeat.executors.jobs.fields import PositiveDuration
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import operations, queries, shapes
from steadybeat.ledger.authoring import editing
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.bulk.jobs import act_on_each
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Job, Run, Status
from steadybeat.ledger.on_demand import delays, parameter_rules
from steadybeat.ledger.on_demand.run_details import RunDetail, run_detail
from steadybeat.ledger.slots import backfills
from steadybeat.ledger.workflows import events
from steadybeat.schedules import parse_instant

routes = Routes(tags=["Actions"])

BULK_LIMIT = 200
EventKey = Annotated[
    str,
    Header(alias="Idempotency-Key", max_length=255, description="With the same name and key, the first event stands."),
]


class RunRequest(Input):
    settings: dict[str, Any] = Field(
        {}, description="For this run alone. An operator may set only those that the job lists in `parameters`."
    )
    scheduled_for: Instant | None = Field(None, description="The time that the run is for. It starts now regardless.")


class SkipRequest(Schema):
    slot: Instant | None = Field(None, description="The `next_run_at` that you read. If that has changed, 409.")


class BackfillRequest(Input):
    start: DayOrInstant
    end: DayOrInstant
    concurrency: int = Field(1, ge=1, le=100)
    force: bool = Field(False, description="Run slots whose history is pruned, though they may have succeeded.")
    dry_run: bool = False


class Backfill(BaseModel):
    slots: list[shapes.Time] = Field(description="Those that run, or would in a dry run.")
    left_out: list[shapes.Time] = Field(description="Those that have succeeded or are under way.")
    runs: list[UUID]


class MuteRequest(Input):
    """Give either `until` or `duration`."""

    until: Instant | None = None
    duration: PositiveDuration | None = None
    reason: str = Field("", max_length=1000)

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if (self.until is None) == (self.duration is None):
            raise ValueError("give either until or duration")
        return self

    def end(self) -> datetime:
        return self.until or database.now() + (self.duration or timedelta())


_POLICY_FIELDS: dict[str, Any] = {
    key: (field.rebuild_annotation(), None)
    for key, field in JobSpec.model_fields.items()
    if key in (*policies.LABELS, *policies.SETTABLE)
}
PolicyChange = create_model(
    "PolicyChange",
    __base__=Input,
    __doc__="Only the keys to change. Each is replaced whole, and null returns it to its default.",
    version=(int | None, Field(None, description="If given, the job must still be at this version.")),
    **_POLICY_FIELDS,
)


class NewEvent(Input):
    name: str
    payload: Any = Field(None, description="The output of the step that gets it.")


class Event(BaseModel):
    id: UUID
    name: str
    at: shapes.Time


class BulkRequest(Input):
    action: Literal["pause", "resume", "run"]
    jobs: Annotated[list[Text], Field(min_length=1, max_length=BULK_LIMIT)]


class BulkResult(BaseModel):
    job: str
    error: str | None = Field(None, description="Null where the action was taken.")
    changed: bool = Field(description="False if it was refused, was paused already, was not paused, or was skipped.")
    run: shapes.Run | None = None


class SwitchedJob(outputs.JobDetail):
    changed: bool = Field(description="False if it was paused already, or was not paused.")


@routes.route("POST", f"{JOB_PATH}/run", Role.OPERATOR, RunDetail)
def run_job(
    request: AuthenticatedRequest, name: JobName, body: RunRequest | None = None, key: IdempotencyKey = ""
) -> Any:
    """Also a paused one. The run obeys the job's overlap rule, so it may come back `skipped`. The body is optional."""
    job = queries.get_job(name, request.principal.scope)
    return run_detail(_start_run(request, job, key, body), job)


@routes.route("POST", f"{JOB_PATH}/pause", Role.OPERATOR, SwitchedJob)
def pause_job(request: AuthenticatedRequest, name: JobName) -> Any:
    """Runs that exist already go on."""
    return _switch(request, name, operations.pause)


@routes.route("POST", f"{JOB_PATH}/resume", Role.OPERATOR, SwitchedJob)
def resume_job(request: AuthenticatedRequest, name: JobName) -> Any:
    """The slots of the pause are not made up."""
    return _switch(request, name, operations.resume)


@routes.route("POST", f"{JOB_PATH}/skip", Role.OPERATOR, shapes.Run)
def skip_next_slot(request: AuthenticatedRequest, name: JobName, query: Query[SkipRequest]) -> Any:
    """Answers with the record of the skip."""
    job = queries.get_job(name, request.principal.scope)
    return shapes.run_data(operations.skip_next(name, actor=request.principal.actor, slot=query.slot), job)


@routes.route("POST", f"{JOB_PATH}/backfill", Role.OPERATOR, Backfill)
def backfill_job(request: AuthenticatedRequest, name: JobName, body: BackfillRequest) -> Any:
    """Queues the slots from `start` to `end`, both included. A date stands for that whole day in the job's zone."""
    zone = queries.get_job(name, request.principal.scope).zone
    period: dict[str, Any] = {
        "start": parse_instant(body.start, zone),
        "end": parse_instant(body.end, zone, end_of_day=True),
    }
    done = backfills.backfill(name, actor=request.principal.actor, **dict(body) | period)
    return {"slots": done.slots, "left_out": done.left_out, "runs": [run.id for run in done.runs]}


@routes.route("POST", "/runs/{run_id}/retry", Role.OPERATOR, RunDetail)
def retry_now(request: AuthenticatedRequest, run_id: UUID) -> Any:
    """Ends the delay of a retry, an enqueued run, or a run's parts and steps. A failed run stands for its retry."""
    load_executors()
    run = delays.retry_now(lookups.run_by_id(request.principal.scope, run_id).id, actor=request.principal.actor)
    return run_detail(run, run.job)


@routes.route("POST", f"{JOB_PATH}/mute", Role.OPERATOR, Mute)
def mute_job(request: AuthenticatedRequest, name: JobName, body: MuteRequest) -> Any:
    """Incidents are still recorded meanwhile."""
    return Mute.data(mutes.mute(name, body.end(), actor=request.principal.actor, reason=body.reason))


@routes.route("POST", f"{JOB_PATH}/unmute", Role.OPERATOR, None, status=204)
def unmute_job(request: AuthenticatedRequest, name: JobName) -> Any:
    mutes.unmute(name, actor=request.principal.actor)


@routes.route("POST", f"{JOB_PATH}/policies", Role.ADMIN, outputs.JobDetail)
def set_policies(
    request: AuthenticatedRequest, name: JobName, body: Annotated[Data, described_by(PolicyChange)] = BODY
) -> Any:
    """For the job of a django-celery-beat periodic task, or one that was made on first use."""
    version = take_version(body) if body.get("version") is not None else body.pop("version", None)
    editing.set_policies(author_of(request.principal), name, body, version=version)
    return job_detail(request, name)


@routes.route("POST", "/mute", Role.OPERATOR, Mute)
def mute_everything(request: AuthenticatedRequest, body: MuteRequest) -> Any:
    return Mute.data(mutes.mute(None, body.end(), actor=request.principal.actor, reason=body.reason))


@routes.route("POST", "/unmute", Role.OPERATOR, None, status=204)
def unmute_everything(request: AuthenticatedRequest) -> Any:
    """The mutes of single jobs stay."""
    mutes.unmute(None, actor=request.principal.actor)


@routes.route("POST", "/bulk", Role.OPERATOR, list[BulkResult], scoped=True)
def act_on_jobs(request: AuthenticatedRequest, body: BulkRequest, key: IdempotencyKey = "") -> Any:
    """Each job stands alone: one that refuses does not stop the others."""
    found = queries.jobs(request.principal.scope).filter(name__in=body.jobs).only("name", "team", "tags", "workflow_id")
    jobs = {job.name: job for job in found}

    def act(name: str) -> dict[str, Any]:
        if name not in jobs:
            raise NotFoundError(f'no job named "{name}"')
        require(request.principal.role_on(jobs[name]), Role.OPERATOR, _("for this job"))
        if body.action == "run":
            run = _start_run(request, jobs[name], key)
            return {
                "changed": run.status not in (Status.SKIPPED, Status.MISSED),
                "run": shapes.run_data(run, jobs[name]),
            }
        switch = operations.pause if body.action == "pause" else operations.resume
        switch(name, actor=request.principal.actor, must_change=True)
        return {"changed": True}

    report = act_on_each(body.jobs, act)
    return [
        {"job": name, "error": report.refused.get(name), "changed": False} | report.done.get(name, {})
        for name in dict.fromkeys(body.jobs)
    ]


@routes.route("POST", "/events", Role.OPERATOR, Event, status=201)
def send_event(request: AuthenticatedRequest, body: NewEvent, key: EventKey = "") -> Any:
    """It is stored, and serves one run of each workflow that waits for its name, now or later."""
    try:
        event = events.send(body.name, body.payload, actor=request.principal.actor, idempotency_key=key)
    except events.InvalidEventError as error:
        raise UnknownInputError([FieldError(field=error.field, message=str(error))]) from None
    return {"id": event.id, "name": event.name, "at": event.at}


def _switch(request: AuthenticatedRequest, name: str, act: Callable[..., Job]) -> dict[str, Any]:
    changed = False
    with suppress(operations.UnchangedError):
        act(name, actor=request.principal.actor, must_change=True)
        changed = True
    return job_detail(request, name) | {"changed": changed}


def _start_run(request: AuthenticatedRequest, job: Job, key: str, body: RunRequest | None = None) -> Run:
    load_executors()
    restrict = partial(parameter_rules.check_for, author_of(request.principal))
    return operations.run_now(
        job.name, actor=request.principal.actor, idempotency_key=key, restrict=restrict, **dict(body or {})
    )
