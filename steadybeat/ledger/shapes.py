"""Jobs and runs as JSON, for the API and for the commands' `--json`.

A shape's fields give both the OpenAPI schema and the data, so a new key is one new field. A shape's docstring would
appear in the OpenAPI document.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, get_args
from uuid import UUID

from pydantic import BaseModel, Field, PlainSerializer, WithJsonSchema

from steadybeat.executors.runtime.failed_parts import shown_item
from steadybeat.ledger import models
from steadybeat.ledger.db import database
from steadybeat.ledger.health.workerless import Workerless
from steadybeat.ledger.models import Cause, Origin, Status, Trigger
from steadybeat.ledger.queries import State
from steadybeat.ledger.slots import stretches
from steadybeat.ledger.workflows import graph
from steadybeat.ledger.workload import COUNT_LIMIT, Workload

Time = Annotated[
    datetime, PlainSerializer(datetime.isoformat), WithJsonSchema({"type": "string", "format": "date-time"})
]
"""Serialized here, because Django's encoder would truncate the microseconds."""


@dataclass(frozen=True)
class Computed:
    """Annotates a field whose value is not the row's attribute of the same name."""

    function: Callable[..., Any]
    """Called with the arguments of `Shape.data`."""


class Shape(BaseModel):
    """The JSON form of a database row."""

    key_order: ClassVar[tuple[str, ...]] = ()
    """The keys that `data` puts first. The others follow in the order of the fields, which the API always uses."""

    @classmethod
    def data(cls, row: Any, *context: Any) -> dict[str, Any]:
        """The row as plain JSON values. An empty string in a nullable field becomes null.

        The data is not validated, which would slow down long listings.
        """
        data = {}
        for key, compute, to_text in _keys(cls):
            value = compute(row, *context) if compute else getattr(row, key)
            if to_text:
                value = to_text(value) if value else None
            data[key] = value
        return data


@cache
def _keys(shape: type[Shape]) -> list[tuple[str, Callable[..., Any] | None, Callable[[Any], str] | None]]:
    """For each key: its name, the function that computes its value, and the one that converts the value to text."""
    keys = []
    for name in dict.fromkeys([*shape.key_order, *shape.model_fields]):
        field = shape.model_fields[name]
        compute = next((item.function for item in field.metadata if isinstance(item, Computed)), None)
        keys.append((name, compute, _text_converter(field.annotation)))
    return keys


def _text_converter(annotation: Any) -> Callable[[Any], str] | None:
    """Converts times, ids and nullable strings. Values of other types are valid JSON as they are stored."""
    is_nullable = NoneType in get_args(annotation)
    kind = get_args(annotation)[0] if is_nullable else annotation
    if kind in (Time, datetime):
        return datetime.isoformat
    if kind is UUID or (is_nullable and isinstance(kind, type) and issubclass(kind, str)):
        return str
    return None


class Tally(BaseModel):
    triggered: int
    succeeded: int
    failed: int


def _total(job: models.Job, _now: datetime, _load: Workload) -> dict[str, int]:
    return {key: getattr(job, f"total_{key}") for key in models.Tally._fields}


class Job(Shape):
    # The settings are left out, since they may be secret.
    name: str
    description: str
    team: str | None = Field(description="Null for a job that only global roles see.")
    tags: Annotated[list[str], Computed(lambda job, *_: list(job.tags))]
    executor: str
    schedule: str
    timezone: str
    origin: Origin
    owner: str
    version: int
    state: Annotated[State, Computed(lambda job, now, load: job.state())] = Field(
        description="`stock` while the stock scheduler fires it, and Steadybeat does not."
    )
    paused: bool
    paused_after: int | None = Field(description="If `pause_after` has paused it: after how many failures in a row.")
    enabled: bool
    problem: str | None
    next_run_at: Time | None
    last_run_at: Time | None
    last_success_at: Time | None
    last_status: Status | None
    unfinished: Annotated[int, Computed(lambda job, now, load: load.unfinished)] = Field(
        description="The sum of `running`, `waiting` and `delayed`."
    )
    running: Annotated[int, Computed(lambda job, now, load: load.running)]
    worker_gone: Annotated[int, Computed(lambda job, now, load: load.worker_gone)] = Field(
        description="Those of `running` whose worker is gone."
    )
    waiting: Annotated[int, Computed(lambda job, now, load: load.waiting)] = Field(
        description=f"Queued runs, other than the delayed ones. Counted up to {COUNT_LIMIT:,}."
    )
    delayed: Annotated[int, Computed(lambda job, now, load: load.delayed)] = Field(
        description=f"Enqueued runs whose time has not come. Counted up to {COUNT_LIMIT:,}."
    )
    failure_streak: int
    today: Annotated[Tally, Computed(lambda job, now, load: job.tally(now)._asdict())]
    yesterday: Annotated[Tally, Computed(lambda job, now, load: job.tally(now, days_ago=1)._asdict())]
    total: Annotated[Tally, Computed(_total)]


class Progress(BaseModel):
    done: int | float
    total: int | float | None
    message: str


class Level(BaseModel):
    name: str
    total: int
    succeeded: int
    failed: int


class Work(Shape):
    id: UUID
    status: Status
    attempt: int
    started_at: Time | None
    finished_at: Time | None
    cause: Cause | None = Field(description="A code for `reason`, for programs. The wording of `reason` may change.")
    reason: str | None
    output: Any
    error: str | None
    worker: str | None


class Step(Shape):
    name: str
    status: Status | Literal["pending"] = Field(description="`pending` until the steps before it have ended.")
    id: UUID | None = Field(description="The run of its latest attempt. Null while it is pending.")
    attempt: int | None
    cause: Cause | None
    reason: str | None
    started_at: Time | None
    finished_at: Time | None
    carried: Annotated[bool, Computed(lambda step: step.is_carried)] = Field(
        description="It keeps its run from an earlier attempt of the workflow, and is not repeated."
    )


class MadeUp(BaseModel):
    slots: int
    succeeded: int
    under_way: int
    failed: int


class Graphs:
    """What some runs have to do with workflows and backfills. It takes a few queries, and none for other runs."""

    def __init__(self, runs: Sequence[models.Run]) -> None:
        self.steps = graph.outlines(runs) if any(run.steps_left is not None for run in runs) else {}
        self.memberships = graph.memberships(runs) if any(run.step_id for run in runs) else {}
        self.made_up = stretches.made_up(runs)

    @cached_property
    def workerless(self) -> Workerless:
        return Workerless(database.now())


def _worker_gone_since(run: models.Run, _job: models.Job, graphs: Graphs, *_: Any) -> datetime | None:
    return graphs.workerless.since(run) if run.status == Status.RUNNING else None


def _steps(run: models.Run, _job: models.Job, graphs: Graphs, *_: Any) -> list[dict[str, Any]]:
    return [Step.data(step) for step in graphs.steps.get(run.id, ())]


def _made_up(run: models.Run, _job: models.Job, graphs: Graphs, *_: Any) -> dict[str, int] | None:
    found = graphs.made_up.get(run.id)
    return found._asdict() if found else None


def _of_membership(key: str) -> Computed:
    return Computed(lambda run, job, graphs, *_: getattr(graphs.memberships.get(run.step_id), key, None))


class Run(Work):
    job: Annotated[str, Computed(lambda run, job, *_: job.label)] = Field(description="For a step: WORKFLOW/STEP.")
    trigger: Trigger
    scheduled_for: Annotated[Time | None, Computed(lambda run, *_: run.scheduled_for or run.requested_for)]
    slot_count: int = Field(description="A missed or skipped record may stand for a stretch of slots.")
    last_slot: Time | None
    made_up: Annotated[MadeUp | None, Computed(_made_up)] = Field(
        description="For a missed or skipped record: what has become of its slots since. Null if none was run."
    )
    created_at: Time
    retried: bool
    worker_gone_since: Annotated[Time | None, Computed(_worker_gone_since)] = Field(
        description="Its worker's last report, if it is `running` only since nothing is alive to record it as lost."
    )
    progress: Progress | None
    levels: Annotated[list[Level], Computed(lambda run, *_: run.levels or [])]
    ready_at: Time = Field(description="When it is or was due to start.")
    key: str | None = Field(description="Only for an enqueued run.")
    priority: Annotated[int, Computed(lambda run, *_: run.enqueue_priority)]
    steps: Annotated[list[Step], Computed(_steps)] = Field(
        description="Empty unless it is a workflow that has started."
    )
    workflow: Annotated[str | None, _of_membership("workflow")] = Field(description="For a step: its workflow's job.")
    workflow_run: Annotated[UUID | None, _of_membership("workflow_run")]
    step: Annotated[str | None, _of_membership("step")]

    # The commands print a run's keys in a different order from the API.
    key_order = (
        *("id", "job", "status", "trigger", "scheduled_for", "slot_count", "last_slot", "created_at", "started_at"),
        *("finished_at", "attempt", "retried", "cause", "reason", "output", "error", "progress", "levels", "worker"),
    )


class Part(Work):
    level: str
    item: Annotated[Any, Computed(lambda part, *_: shown_item(part.item))] = Field(description="With secrets masked.")


class LogLine(Shape):
    id: int
    at: Time
    level: Annotated[str, Computed(lambda line: logging.getLevelName(line.level))]
    text: str


def job_data(job: models.Job, now: datetime, workload: Workload) -> dict[str, Any]:
    return Job.data(job, now, workload)


def run_data(run: models.Run, job: models.Job) -> dict[str, Any]:
    """Takes the job, since reading `run.job` could cost a query for each run."""
    return Run.data(run, job, Graphs([run]))


def runs_data(runs: Sequence[models.Run], job: models.Job | None = None) -> list[dict[str, Any]]:
    """Without `job`, each run must have its own attached."""
    graphs = Graphs(runs)
    return [Run.data(run, job or run.job, graphs) for run in runs]
