"""The overview, beats and workers, executors, the schedule preview and the caller's identity."""

from functools import cache
from typing import Annotated, Any
from uuid import UUID

from ninja import Query
from pydantic import BaseModel, Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.alerts.queries import incidents
from steadybeat.alerts.shapes import Incident
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import Instant, Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.routing import Routes
from steadybeat.console.api.runs import runs_data
from steadybeat.console.editing.preview import preview_draft
from steadybeat.console.executors import available_executors, load_executors
from steadybeat.console.vitals import Vitals
from steadybeat.executors.jobs import redaction
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import InvalidJobError, field_problem
from steadybeat.executors.jobs.schema import Shape, schema_of
from steadybeat.executors.settings_models import settings_model
from steadybeat.ledger import models, nodes, queries, shapes, workload
from steadybeat.ledger.db import database
from steadybeat.ledger.models import EVERYTHING
from steadybeat.ledger.upkeep import rollups
from steadybeat.schedules import ScheduleError
from steadybeat.tasks.bridge.states import States

routes = Routes(tags=["Platform"])

SHOWN = 20


class Hour(BaseModel):
    start: shapes.Time
    outcomes: dict[str, int] = Field(description="Runs that ended in this hour, by status.")


class Platform(BaseModel):
    beats: int
    workers: int
    last_tick_at: shapes.Time | None
    broker_up: bool | None = Field(description="Null while no beat is alive to look.")
    queue_depths: dict[str, int]


class Overview(BaseModel):
    now: shapes.Time
    platform: Platform
    open_incident_count: int
    open_incidents: list[Incident]
    hours: list[Hour]
    running_count: int
    waiting_count: int = Field(description=shapes.Job.model_fields["waiting"].description)
    delayed_count: int = Field(description=shapes.Job.model_fields["delayed"].description)
    running: list[shapes.Run]
    next_up: list[shapes.Job]


class Node(BaseModel):
    id: UUID
    role: models.NodeKind
    name: str
    alive: bool
    queues: list[str]
    executors: list[str]
    concurrency: int
    started_at: shapes.Time
    seen_at: shapes.Time
    stopped_at: shapes.Time | None


class Executor(BaseModel):
    type: str = Field(description="What a job gives as its `executor`.")
    name: str
    description: str
    barred: bool = Field(description="Only code and job files may define its jobs.")
    settings_schema: dict[str, Any] | None = Field(description="JSON Schema; null where any settings will do.")


class PreviewRequest(Policy):
    """A schedule, with any of a job's bounds and constraints."""

    schedule: str = Field(max_length=1000, examples=["0 9 * * mon-fri"])
    timezone: Text = ""
    name: Text = Field("", description="The job's name, which decides its share of `spread`.")
    after: Instant | None = None
    count: int = Field(10, ge=1, le=1000)


class Preview(BaseModel):
    schedule: str
    timezone: str
    in_words: str
    slots: list[shapes.Time]


class Identity(BaseModel):
    actor: str
    role: str


@routes.route("GET", "/overview", Role.VIEWER, Overview)
def get_overview(request: AuthenticatedRequest, hours: Annotated[int, Query(ge=1, le=rollups.HOURS_KEPT)] = 24) -> Any:
    """Its lists hold 20 entries at most."""
    now = database.now()
    load = workload.total(now)
    open_incidents = incidents(only_open=True)
    running = models.Run.objects.filter(queries.NOT_A_STEP, status=models.Status.RUNNING)
    next_up = (
        queries.jobs(EVERYTHING)
        .filter(next_run_at__isnull=False)
        .defer("settings", "policy_json")
        .order_by("next_run_at")
    )
    return {
        "now": now,
        "platform": _platform(Vitals.at(now)),
        "open_incident_count": open_incidents.count(),
        "open_incidents": [Incident.data(incident) for incident in open_incidents[:SHOWN]],
        "hours": [{"start": start, "outcomes": counts} for start, counts in rollups.outcomes_by_hour(now, hours)],
        "running_count": load.running,
        "waiting_count": load.waiting,
        "delayed_count": load.delayed,
        "running": runs_data(list(running.order_by("started_at")[:SHOWN])),
        "next_up": States().listing(list(next_up[:SHOWN]), now),
    }


@routes.route("GET", "/workers", Role.VIEWER, outputs.Page[Node])
def list_workers(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """Those that have gone stay listed for up to a day."""
    return _nodes(models.NodeKind.WORKER, query)


@routes.route("GET", "/beats", Role.VIEWER, outputs.Page[Node])
def list_beats(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """Those that have gone stay listed for up to a day."""
    return _nodes(models.NodeKind.BEAT, query)


@routes.route("GET", "/executors", Role.VIEWER, list[Executor])
def list_executors(request: AuthenticatedRequest) -> Any:
    """What a job can run: executors, then plain Celery tasks."""
    load_executors()
    return [
        Executor(
            type=entry.key,
            name=entry.name,
            description=entry.description,
            barred=entry.is_barred,
            settings_schema=_settings_schema(model) if (model := settings_model(entry.key)) else None,
        )
        for entry in available_executors(request.principal)
    ]


@routes.route("POST", "/preview", Role.VIEWER, Preview)
def preview_schedule(request: AuthenticatedRequest, body: PreviewRequest) -> Any:
    """The schedule in words and its next slots. It changes nothing."""
    after = body.after or database.now()
    try:
        preview = preview_draft(
            body, body.schedule, timezone=body.timezone, name=body.name, after=after, count=body.count
        )
    except ScheduleError as error:
        raise InvalidJobError([field_problem("", error.field, error, getattr(body, error.field, None))]) from None
    return Preview(schedule=preview.schedule, timezone=preview.zone.key, in_words=preview.in_words, slots=preview.slots)


@routes.route("GET", "/me", Role.VIEWER, Identity)
def get_caller(request: AuthenticatedRequest) -> Any:
    """Your role, and your name in the audit trail."""
    principal = request.principal
    assert principal.role  # The route requires one.
    return Identity(actor=principal.actor, role=principal.role.word)


def _platform(vitals: Vitals) -> Platform:
    return Platform(
        beats=len(vitals.beats),
        workers=len(vitals.workers),
        last_tick_at=vitals.last_tick,
        broker_up=vitals.broker_up,
        queue_depths=vitals.queue_depths,
    )


def _nodes(role: models.NodeKind, query: Paging) -> dict[str, Any]:
    since = database.now() - nodes.lease()
    found = models.Node.objects.filter(role=role)
    return query.page(found, "id", lambda node: vars(node) | {"alive": not node.stopped_at and node.seen_at > since})


@cache
def _settings_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Omits secret defaults. A default may have been read from the environment, for example."""
    schema = schema_of(model)
    definitions = schema.get("$defs", {})
    for section in (schema, *definitions.values()):
        for key, field in section.get("properties", {}).items():
            if "default" in field and redaction.holds_secret(key, field["default"], Shape([field], definitions)):
                del field["default"]
    return schema
