"""What the API answers. These describe the ledger's own JSON, which the command line prints too."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID

from pydantic import BaseModel, Field, PlainSerializer, WithJsonSchema

from steadybeat.ledger.models import Origin, Status, Trigger

T = TypeVar("T")

Time = Annotated[
    datetime, PlainSerializer(datetime.isoformat), WithJsonSchema({"type": "string", "format": "date-time"})
]
"""Django's encoder would cut the microseconds off."""
State = Literal["active", "paused", "disabled", "invalid", "finished", "retired", "stock"]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Null on the last page.")

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"


class Tally(BaseModel):
    triggered: int
    succeeded: int
    failed: int


class Job(BaseModel):
    name: str
    description: str
    executor: str
    schedule: str
    timezone: str
    origin: Origin
    owner: str
    version: int
    state: State = Field(description="`stock` while the stock scheduler fires it, and Steadybeat does not.")
    paused: bool
    enabled: bool
    problem: str | None
    next_run_at: Time | None
    last_run_at: Time | None
    last_success_at: Time | None
    last_status: Status | None
    unfinished: int
    failure_streak: int
    today: Tally
    yesterday: Tally
    total: Tally


class Mute(BaseModel):
    job: str | None = Field(description="Null for a mute of everything.")
    until: Time
    actor: str
    reason: str | None


class JobDetail(Job):
    definition: dict[str, Any] = Field(description="As in a job file, without the defaults and with secrets hidden.")
    edited_in: str
    schedule_in_words: str | None
    next_slots: list[Time]
    mute: Mute | None


class Progress(BaseModel):
    done: int | float
    total: int | float | None
    message: str


class Level(BaseModel):
    name: str
    total: int
    succeeded: int
    failed: int


class Work(BaseModel):
    id: UUID
    status: Status
    attempt: int
    started_at: Time | None
    finished_at: Time | None
    reason: str | None
    output: Any
    error: str | None
    worker: str | None


class Run(Work):
    job: str
    trigger: Trigger
    scheduled_for: Time | None
    slot_count: int = Field(description="A missed or skipped record may stand for a stretch of slots.")
    last_slot: Time | None
    created_at: Time
    retried: bool
    progress: Progress | None
    levels: list[Level]


class Part(Work):
    level: str
    item: Any


class Incident(BaseModel):
    id: UUID
    job: str | None
    subject: str
    rule: str
    rules: list[str]
    summary: str
    run: UUID | None
    failures: int
    opened_at: Time
    closed_at: Time | None
    resolution: str | None
