"""The queries that a sync needs besides the rows. The project's `save()` waits for them, so they are kept few."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from steadybeat.ledger import sql
from steadybeat.ledger.bridge.handover import STATE_MARKER, Handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Place
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.ledger.runs import places
from steadybeat.ledger.workflows.waits import wakeups

OPTIONS_MARKER = "bridge.options"


class Context(NamedTuple):
    handover: Handover
    extra_options: dict[str, dict[str, Any]]
    """By name, the options of `beat_schedule` entries that their rows have no field for."""
    now: datetime

    @staticmethod
    def columns() -> list[str]:
        """SQL for the fields. If the rows are in the ledger's database, their query can select these too."""
        current = database.connection()
        names = (STATE_MARKER, OPTIONS_MARKER)
        markers = [f"(SELECT value FROM {Marker._meta.db_table} WHERE name = '{name}')" for name in names]
        return [*markers, database.clock_columns(current) if current.vendor in database.CLOCK_SQL else "NULL"]

    @classmethod
    def from_columns(cls, values: Sequence[Any]) -> Self:
        handover, options = (json.loads(text or "null") or {} for text in values[:2])
        now = database.read_clock(values[2]) if values[2] else database.now()
        return cls(Handover.model_validate(handover), options, now)

    @classmethod
    def read(cls) -> Self:
        return cls.from_columns(sql.fetch(f"SELECT {', '.join(cls.columns())}")[0])


class NameUse(NamedTuple):
    jobs: dict[str, int | None]
    """The names that are taken by a job, each with the id of that job's row, or None."""
    still_running: set[str]
    """The names of deleted jobs that still have an active run."""
    awaited: set[str]
    """The names that a job follows, or a step waits for."""


def name_use(names: Collection[str]) -> NameUse:
    if not names:
        return NameUse({}, set(), set())
    by_place = {places.of_deleted_job(name): name for name in names}
    by_subject = {wakeups.JOB + name: name for name in names}
    found = sql.fetch(
        f"SELECT job.name, mirror.id, 1 FROM {Job._meta.db_table} job "
        f"LEFT JOIN {Mirror._meta.db_table} mirror ON mirror.job_id = job.id WHERE job.name IN ({sql.marks(names)}) "
        f"UNION ALL SELECT name, NULL, 0 FROM {Place._meta.db_table} WHERE name IN ({sql.marks(by_place)}) "
        f"UNION ALL SELECT awaits, NULL, 0 FROM {Job._meta.db_table} WHERE awaits IN ({sql.marks(by_subject)})",
        [*names, *by_place, *by_subject],
    )
    return NameUse(
        {name: row_id for name, row_id, is_job in found if is_job},
        {by_place[name] for name, _, is_job in found if not is_job and name in by_place},
        {by_subject[name] for name, _, is_job in found if not is_job and name in by_subject},
    )
