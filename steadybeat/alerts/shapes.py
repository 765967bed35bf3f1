"""Incidents, alerts and mutes as JSON. See `ledger.shapes` for how a shape works."""

from collections.abc import Sequence
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from steadybeat.alerts import models
from steadybeat.alerts.models import AlertState, DeliveryState
from steadybeat.ledger.models import Job
from steadybeat.ledger.shapes import Computed, Shape, Time

_JobName = Annotated[str | None, Computed(lambda row, *_: row.subject if row.job_id else None)]
_RunId = Annotated[UUID | None, Computed(lambda row, *_: row.run_id)]


class Incident(Shape):
    id: UUID
    job: _JobName
    team: Annotated[str | None, Computed(lambda row, teams: teams.get(row.job_id))] = Field(
        description="That of its job now."
    )
    subject: str
    rule: str
    rules: list[str]
    summary: str
    run: _RunId
    failures: int
    runs: int | None = Field(description="For enqueued runs: how many failed or succeeded while it was open.")
    opened_at: Time
    closed_at: Time | None
    resolution: str | None
    recovering: Annotated[bool, Computed(lambda row, *_: row.is_recovering)] = Field(
        description="Its trouble has ended, and it closes if that lasts."
    )
    recover_at: Time | None = Field(description="When it closes if there is no more trouble.")
    muted_until: Time | None = Field(description="Only while it is open.")

    @classmethod
    def listing(cls, incidents: Sequence[models.Incident]) -> list[dict[str, Any]]:
        jobs = Job.objects.filter(pk__in={incident.job_id for incident in incidents if incident.job_id})
        teams = dict(jobs.values_list("pk", "team"))
        return [cls.data(incident, teams) for incident in incidents]


class Delivery(Shape):
    channel: str
    state: DeliveryState
    attempts: int
    last_error: str | None
    sent_at: Time | None


class Alert(Shape):
    id: int
    incident: Annotated[UUID | None, Computed(lambda alert: alert.incident_id)]
    job: _JobName
    team: str | None = Field(description="That of its job at the time.")
    subject: str
    rule: str
    summary: str
    run: _RunId
    step_run: Annotated[UUID | None, Computed(lambda alert: alert.step_run_id)] = Field(
        description="If `run` is a workflow's: the run of the step that the alert is about."
    )
    slot: Time | None
    count: int
    created_at: Time
    state: AlertState
    deliveries: Annotated[list[Delivery], Computed(lambda alert: list(map(Delivery.data, alert.deliveries.all())))]


class Mute(Shape):
    job: Annotated[str | None, Computed(lambda mute: mute.job.name if mute.job else None)] = Field(
        description="Null for a mute of everything, or of a part of the platform."
    )
    platform: Annotated[str | None, Computed(lambda mute: mute.subject)] = Field(
        description="The subject of the platform's incidents that it mutes, such as `workers`."
    )
    until: Time
    actor: str
    reason: str | None
