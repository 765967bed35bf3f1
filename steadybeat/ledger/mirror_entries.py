"""What the ledger keeps about the entries of Celery's `beat_schedule`, beyond their jobs."""

from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet

from steadybeat.ledger import defining, mirror_jobs, nodes, planning
from steadybeat.ledger.declarations import BEAT_SCHEDULE
from steadybeat.ledger.models import Job, Marker, Origin, Role
from steadybeat.ledger.transaction import transaction

_OPTIONS = "bridge.options"


def jobs() -> QuerySet[Job]:
    return Job.objects.filter(origin=Origin.CODE, owner=BEAT_SCHEDULE, retired_at=None)


def extra_options() -> dict[str, dict[str, Any]]:
    """By name, the options of entries that their rows have no field for."""
    return Marker.objects.filter(name=_OPTIONS).values_list("value", flat=True).first() or {}


def set_extra_options(options: dict[str, dict[str, Any]]) -> None:
    if (before := extra_options()) != options:
        with transaction() as txn:
            txn.lock_marker(_OPTIONS).value = options
        mirror_jobs.look_again(names=before.keys() | options.keys())


def flag(causes: Mapping[str, str]) -> None:
    """Set aside the jobs that stand in for entries which no job can express."""
    stand_ins = jobs().filter(name__in=list(causes), schedule="manual", problem="")
    if names := list(stand_ins.values_list("name", flat=True)):
        with transaction() as txn:
            for job in defining.lock_by_name(txn, names):
                planning.flag(txn, job, causes[job.name])


def stand_down() -> bool:
    """Another scheduler has the entries now; the next beat to declare them plans them from its own start.

    False while a Steadybeat beat seems alive, since that one may be meant to have them.
    """
    with transaction() as txn:
        if nodes.live(Role.BEAT, txn.now).exists():
            return False
        jobs().update(enabled=False, next_run_at=None)
        return True
