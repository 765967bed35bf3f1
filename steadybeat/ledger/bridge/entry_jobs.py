"""What the ledger keeps about the entries of Celery's `beat_schedule`, beyond their jobs."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import sync
from steadybeat.ledger.bridge.sync_context import OPTIONS, Context
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Job, Marker, Origin, Role
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import transaction

_LEFT, _LAST_RUNS = "bridge.entries_left", "bridge.entries_last_runs"


def jobs() -> QuerySet[Job]:
    return Job.objects.filter(origin=Origin.CODE, owner=BEAT_SCHEDULE, retired_at=None)


def set_extra_options(options: dict[str, dict[str, Any]]) -> None:
    if (before := Context.read().extra_options) != options:
        with transaction() as txn:
            txn.lock_marker(OPTIONS).value = options
        sync.mark_stale(names=before.keys() | options.keys())


def flag(causes: Mapping[str, str]) -> None:
    """Set aside the jobs that stand in for entries which no job can express."""
    stand_ins = jobs().filter(name__in=list(causes), schedule="manual", problem="")
    if names := list(stand_ins.values_list("name", flat=True)):
        with transaction() as txn:
            for job in definition.lock_by_name(txn, names):
                next_slot.flag(txn, job, causes[job.name])


def hand_back() -> bool:
    """Another scheduler has the entries now; the next beat to declare them plans them from its own start.

    False while a Steadybeat beat seems alive, since that one may be meant to have them.
    """
    with transaction() as txn:
        if nodes.live(Role.BEAT, txn.now).exists():
            return False
        left = txn.lock_marker(_LEFT)
        left.value = sorted({*(left.value or ()), *jobs().filter(enabled=True).values_list("name", flat=True)})
        jobs().update(enabled=False, next_run_at=None)
        return True


def left_to_stock() -> set[str]:
    """The names of the jobs that were switched off for another scheduler to fire."""
    return set(Marker.objects.filter(name=_LEFT).values_list("value", flat=True).first() or ())


def store_last_runs(last_runs: Mapping[str, datetime]) -> None:
    """From a beat on Celery's default scheduler: as it stops cleanly, and with none as it starts."""
    with transaction() as txn:
        is_of_use = not nodes.live(Role.BEAT, txn.now).exists()
        txn.lock_marker(_LAST_RUNS).value = {name: at.isoformat() for name, at in last_runs.items() if is_of_use}


def take_over() -> None:
    """Once the entries are declared: go on from their last runs, so that the misfire policy applies to the gap."""
    if not any(Marker.objects.filter(name__in=[_LEFT, _LAST_RUNS]).values_list("value", flat=True)):
        return
    with transaction() as txn:
        txn.lock_marker(_LEFT).value = None
        marker = txn.lock_marker(_LAST_RUNS)
        last_runs, marker.value = marker.value or {}, None
        for job in txn.lock_all(Job, [pk for pk, name in jobs().values_list("pk", "name") if name in last_runs] or [0]):
            last = datetime.fromisoformat(last_runs[job.name])
            if job.is_schedulable and last <= txn.now and not (job.last_slot and job.last_slot >= last):
                job.anchor = last
                next_slot.set_next_slot(job, job.timetable.next_after(last, last))
