"""Collects the evidence from the witness file, the database and the alert channel."""

import json
import math
import re
import time

from django.db import connection

from steadybeat.alerts import models as alerts
from steadybeat.ledger import models as ledger
from tests.chaos import workload
from tests.chaos.evidence import Body, Evidence, Incident, Job, Run, Spell, grouped

_KEEP_DELETED = {
    "sqlite": ["CREATE TRIGGER keep_{0} BEFORE DELETE ON {0} BEGIN {1}; END"],
    "postgresql": [
        "CREATE FUNCTION keep_{0}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {1}; RETURN OLD; END'",
        "CREATE TRIGGER keep_{0} BEFORE DELETE ON {0} FOR EACH ROW EXECUTE FUNCTION keep_{0}()",
    ],
}


def keep_pruned_rows():
    """Have the database set aside what is pruned, so that the checker sees the whole history."""
    with connection.cursor() as cursor:
        for table in (ledger.Run._meta.db_table, ledger.Part._meta.db_table):
            cursor.execute(f"CREATE TABLE pruned_{table} AS SELECT * FROM {table} WHERE false")
            copy = f"INSERT INTO pruned_{table} SELECT * FROM {table} WHERE id = OLD.id"
            for statement in _KEEP_DELETED[connection.vendor]:
                cursor.execute(statement.format(table, copy))


def pruned(model):
    return list(model.objects.raw(f"SELECT * FROM pruned_{model._meta.db_table}"))


def gather(rig):
    """Call it once the processes are gone."""
    jobs = list(ledger.Job.objects.all())
    names = {job.pk: job.name for job in jobs}
    parts = grouped([*ledger.Part.objects.all(), *pruned(ledger.Part)], lambda part: part.run_id)
    runs = [*ledger.Run.objects.all(), *pruned(ledger.Run)]
    return Evidence(
        lease=rig.lease,
        end=time.time(),
        jobs=[_job(job, rig.jobs[job.name]) for job in jobs],
        runs=[_run(run, names[run.job_id], parts[run.id]) for run in runs],
        bodies=bodies(rig.folder),
        faults=rig.faults,
        incidents=[_incident(incident) for incident in alerts.Incident.objects.prefetch_related("alerts")],
        messages=messages(rig.channel),
        held_locks=list(ledger.Place.objects.values_list("name", flat=True)),
        mishaps=rig.mishaps,
    )


def messages(channel):
    return [f"{payload['title']}\n{payload['message']}" for payload in channel.payloads]


def bodies(folder):
    path = folder / "witness.jsonl"
    found = {}
    for entry in map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else []):
        key, event, at = entry.pop("body"), entry.pop("event"), entry.pop("at")
        body = found.setdefault(key, Body(start=at, last_sign=at, **entry))
        body.last_sign, body.ending = at, event if event in ("succeeded", "failed") else ""
    return list(found.values())


def _seconds(instant):
    return instant and instant.timestamp()


def _run(run, job, parts):
    return Run(
        id=str(run.id),
        job=job,
        status=run.status,
        slot=_seconds(run.scheduled_for),
        created=_seconds(run.created_at),
        started=_seconds(run.started_at),
        finished=_seconds(run.finished_at),
        attempt=run.attempt,
        reason=run.reason,
        retried=run.retried,
        slot_count=run.slot_count,
        last_slot=_seconds(run.last_slot),
        pid=run.pid,
        # No part of the workload fails by itself.
        lost_parts=frozenset(f"part {part.item}" for part in parts if part.attempt > 1),
    )


def _job(job, definition):
    is_delay = definition["schedule"].startswith("delay")
    return Job(
        name=job.name,
        spells=list(_spells(job.name, definition["schedule"])),
        delay=_period(definition["schedule"]) if is_delay else None,
        may_overlap=definition.get("overlap") == "allow",
        locks=tuple(definition.get("locks", ())),
        attempts=definition.get("retry", {}).get("attempts", 1),
        steps=workload.MAPPED_STEPS if definition["executor"] == workload.WatchedMap.type else Job.steps,
        tallies=job.tallies,
        totals=(job.total_triggered, job.total_succeeded, job.total_failed),
        occupied=job.unfinished or job.held or job.replays,
    )


def _spells(name, schedule):
    """From the audit trail, since an operator who lost the connection cannot know what was committed, or when."""
    since = anchor = None
    for change in ledger.Change.objects.filter(job_name=name).order_by("id"):
        at = _seconds(change.at)
        _, new_schedule = change.detail.get("differences", {}).get("schedule", (None, None))
        if since and (new_schedule or change.action == "paused"):
            period = 0 if schedule.startswith("delay") else _period(schedule)
            yield Spell(since, at, period, anchor if schedule.startswith("every") else 0)
            since = at if new_schedule else None
        if change.action in ("created", "resumed"):
            since = at
        if change.action == "created" or new_schedule:
            schedule, anchor = new_schedule or schedule, at


def _period(schedule):
    """Of `every Ns`, `delay Ns`, or a Quartz expression that fires every so many seconds."""
    number = re.search(r"[\d.]+", schedule)
    return float(number[0]) if number else 1


def _incident(incident):
    rules = tuple(alert.rule for alert in incident.alerts.all() if alert.rule != "closed")
    return Incident(incident.subject, _seconds(incident.opened_at), _seconds(incident.closed_at) or math.inf, rules)
