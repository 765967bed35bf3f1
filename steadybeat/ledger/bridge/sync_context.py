"""What mirroring needs to know besides the rows. A host's `save()` waits for it, so it takes few statements."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from steadybeat.ledger import sql
from steadybeat.ledger.bridge.handover import CHARGE, Handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Place
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.ledger.runs import places

OPTIONS = "bridge.options"


class Context(NamedTuple):
    charge: Handover
    extra_options: dict[str, dict[str, Any]]
    """By name, the options of `beat_schedule` entries that their rows have no field for."""
    now: datetime

    @staticmethod
    def columns() -> list[str]:
        """SQL that a statement about the rows can select too, if they are in the ledger's database."""
        current = database.connection()
        markers = [f"(SELECT value FROM {Marker._meta.db_table} WHERE name = '{name}')" for name in (CHARGE, OPTIONS)]
        return [*markers, database.clock_columns(current) if current.vendor in database.CLOCK_SQL else "NULL"]

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self:
        charge, options = (json.loads(text or "null") or {} for text in values[:2])
        now = database.read_clock(values[2]) if values[2] else database.now()
        return cls(Handover.model_validate(charge), options, now)

    @classmethod
    def read(cls) -> Self:
        return cls.of(sql.fetch(f"SELECT {', '.join(cls.columns())}")[0])


class NameUse(NamedTuple):
    jobs: dict[str, int | None]
    """The names that a job has, each with the id of that job's row, if it has one."""
    still_running: set[str]
    """The names of deleted jobs that have a run which has yet to stop."""


def use_of(names: Collection[str]) -> NameUse:
    if not names:
        return NameUse({}, set())
    by_place = {places.of_deleted_job(name): name for name in names}
    found = sql.fetch(
        f"SELECT job.name, mirror.id, 1 FROM {Job._meta.db_table} job "
        f"LEFT JOIN {Mirror._meta.db_table} mirror ON mirror.job_id = job.id WHERE job.name IN ({sql.marks(names)}) "
        f"UNION ALL SELECT name, NULL, 0 FROM {Place._meta.db_table} WHERE name IN ({sql.marks(by_place)})",
        [*names, *by_place],
    )
    return NameUse(
        {name: row_id for name, row_id, is_job in found if is_job},
        {by_place[name] for name, _, is_job in found if not is_job and name in by_place},
    )
