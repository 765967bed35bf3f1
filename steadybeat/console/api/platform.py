"""The overview, beats and workers, executors, the schedule preview and the caller's identity."""

from functools import cache
from typing import Any
from uuid import UUID

from ninja import Query, Schema
from ninja.errors import ValidationError
from pydantic import BaseModel, Field

from steadybeat.access.principal import AuthenticatedRequest, Principal
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.alerts.queries import incidents, platform_problems
from steadybeat.alerts.shapes import Incident
from steadybeat.console import lookups, queues
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import Instant, Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.routing import Routes
from steadybeat.console.api.runs import runs_data
from steadybeat.console.authorization import team_roles
from steadybeat.console.editing.preview import preview_draft
from steadybeat.console.executors import available_executors, load_executors
from steadybeat.console.status import verdict
from steadybeat.console.status.queue_list import queues_of
from steadybeat.console.status.shapes import Problem, Queue
from steadybeat.console.vitals import Vitals
from steadybeat.executors.jobs import redaction
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import InvalidJobError, field_problem
from steadybeat.executors.jobs.schema import Shape, schema_of
from steadybeat.executors.settings_models import settings_model
from steadybeat.ledger import models, nodes, shapes, workload
from steadybeat.ledger.db import database
from steadybeat.ledger.search import labels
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
    workers: int = Field(description="Those that are alive, the stopping ones included.")
    stopping_workers: int
    capacity: int = Field(description="Runs at a time, on the workers that are not stopping.")
    last_tick_at: shapes.Time | None
    broker_up: bool | None = Field(description="Null while no beat is alive to look.")
    queue_depths: dict[str, int] = Field(description="Empty without a global role, and with `team` or `tag`.")
    problems: list[str] = Field(description="The rules of the open incidents of the platform, such as `no-beat`.")


class OverviewQuery(Schema):
    hours: int = Field(24, ge=1, le=rollups.HOURS_KEPT)
    team: Text = Field("", description="Only this team's jobs. If you see none, 422.")
    tag: Text = Field("", description="Only the jobs that have this tag. If you see none, 422.")


class Overview(BaseModel):
    now: shapes.Time
    all_clear: bool
    problems: list[Problem] = Field(description="Every reason why not all is clear, the gravest first.")
    platform: Platform
    open_incident_count: int
    open_incidents: list[Incident]
    hours: list[Hour] | None = Field(description="Null with `tag`, and for a token that is held to named jobs.")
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
    stopping_since: shapes.Time | None = Field(description="From then on a worker takes no new run.")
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
    name: Text = Field("", description="The job's name, which decides `H` and its share of `spread`.")
    after: Instant | None = None
    count: int = Field(10, ge=1, le=1000)


class Preview(BaseModel):
    schedule: str
    timezone: str
    in_words: str
    slots: list[shapes.Time]


class Identity(BaseModel):
    actor: str
    role: str | None = Field(description="The role that you hold everywhere.")
    teams: dict[str, str] = Field(description="Your role in each team.")
    jobs: dict[str, str] = Field(description="Your role for each named job. With `teams` too, a job must be in both.")


@routes.route("GET", "/overview", Role.VIEWER, Overview, scoped=True)
def get_overview(request: AuthenticatedRequest, query: Query[OverviewQuery]) -> Any:
    """Its lists of incidents, runs and jobs hold 20 entries at most."""
    now = database.now()
    try:
        scope = labels.narrowed(request.principal.scope, query.team, query.tag)
    except labels.UnknownLabelError as error:
        raise ValidationError([{"loc": ("query", error.field), "msg": str(error)}]) from None
    load_executors()
    found = verdict.of_scope(scope, now)
    load = workload.total(scope, now)
    open_incidents = incidents(scope, only_open=True)
    next_up = lookups.next_up(scope).defer("settings", "policy_json")
    outcomes = rollups.outcomes_by_hour(scope, now, query.hours) if rollups.is_counted(scope) else None
    return {
        "now": now,
        "all_clear": found.is_all_clear,
        "problems": list(map(Problem.data, found.problems)),
        "platform": _platform(found.vitals, platform_problems(scope)),
        "open_incident_count": open_incidents.count(),
        "open_incidents": Incident.listing(mutes.InForce(now).marked(open_incidents[:SHOWN])),
        "hours": outcomes and [{"start": start, "outcomes": counts} for start, counts in outcomes],
        "running_count": load.running,
        "waiting_count": load.waiting,
        "delayed_count": load.delayed,
        "running": runs_data(scope, list(lookups.running(scope)[:SHOWN])),
        "next_up": States().listing(list(next_up[:SHOWN]), now),
    }


@routes.route("GET", "/workers", Role.VIEWER, outputs.Page[Node], scoped=True)
def list_workers(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """Those that have gone stay listed for up to a day."""
    return _nodes(request.principal, models.NodeKind.WORKER, query)


@routes.route("GET", "/beats", Role.VIEWER, outputs.Page[Node], scoped=True)
def list_beats(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """Those that have gone stay listed for up to a day."""
    return _nodes(request.principal, models.NodeKind.BEAT, query)


@routes.route("GET", "/queues", Role.VIEWER, list[Queue], scoped=True)
def list_queues(request: AuthenticatedRequest) -> Any:
    """Those that workers serve, or that jobs, steps or waiting runs use. Any that needs a worker comes first."""
    scope = request.principal.scope
    return list(map(Queue.data, queues_of(scope, Vitals.at(scope, database.now()))))


@routes.route("GET", "/executors", Role.VIEWER, list[Executor], scoped=True)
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


@routes.route("POST", "/preview", Role.VIEWER, Preview, scoped=True)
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


@routes.route("GET", "/me", Role.VIEWER, Identity, scoped=True)
def get_caller(request: AuthenticatedRequest) -> Any:
    """Your roles, and your name in the audit trail."""
    principal = request.principal
    return Identity(
        actor=principal.actor,
        role=principal.role.word if principal.role else None,
        teams={team: role.word for team, role in team_roles(principal).items()},
        jobs={name: role.word for role, scope in principal.grants for name in sorted(scope.names or ())},
    )


def _platform(vitals: Vitals, problems: list[str]) -> Platform:
    return Platform(
        beats=len(vitals.beats),
        workers=len(vitals.workers),
        stopping_workers=len(vitals.stopping),
        capacity=vitals.capacity,
        last_tick_at=vitals.last_tick,
        broker_up=vitals.broker_up,
        queue_depths=vitals.queue_depths,
        problems=problems,
    )


def _nodes(principal: Principal, role: models.NodeKind, query: Paging) -> dict[str, Any]:
    since = database.now() - nodes.lease()
    scope = principal.scope
    is_known = queues.known_to(scope)
    load_executors()
    offered = {entry.key for entry in available_executors(principal)}

    def data_of(node: models.Node) -> dict[str, Any]:
        return vars(node) | {
            "alive": not node.stopped_at and node.seen_at > since,
            "queues": [name for name in node.queues if is_known(name)],
            "executors": [name for name in node.executors if scope.is_everything or name in offered],
        }

    return query.page(models.Node.objects.filter(role=role), "id", data_of)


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
