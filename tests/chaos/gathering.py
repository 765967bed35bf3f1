"""Collects the evidence from the witness file, the database and the alert channel."""

import json
import math
import re
import time

from django.db import connection

from steadybeat.alerts import models as alerts
from steadybeat.ledger import models as ledger
from tests.chaos import workload
from tests.chaos.evidence import (
    COMMITTED,
    PRECISION,
    ROLLED_BACK,
    Body,
    Call,
    Evidence,
    Incident,
    Job,
    Limit,
    Run,
    Spell,
    grouped,
)

_KEEP_DELETED = {
    "sqlite": ["CREATE TRIGGER keep_{0} BEFORE DELETE ON {0} BEGIN {1}; END"],
    "mysql": ["CREATE TRIGGER keep_{0} BEFORE DELETE ON {0} FOR EACH ROW {1}"],
    "postgresql": [
        "CREATE FUNCTION keep_{0}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {1}; RETURN OLD; END'",
        "CREATE TRIGGER keep_{0} BEFORE DELETE ON {0} FOR EACH ROW EXECUTE FUNCTION keep_{0}()",
    ],
}
_STATE_AFTER = {"created": "active", "resumed": "active", "paused": "paused", "deleted": None}


def keep_pruned_rows():
    """Have the database set aside what is pruned, so that the checker sees the whole history."""
    with connection.cursor() as cursor:
        for model in (ledger.Job, ledger.Run, ledger.Part, ledger.Step, ledger.LogLine):
            table = model._meta.db_table
            cursor.execute(f"CREATE TABLE pruned_{table} AS SELECT * FROM {table} WHERE false")
            columns = [connection.ops.quote_name(field.column) for field in model._meta.concrete_fields]
            copy = f"INSERT INTO pruned_{table} ({', '.join(columns)}) VALUES (OLD.{', OLD.'.join(columns)})"
            for statement in _KEEP_DELETED[connection.vendor]:
                cursor.execute(statement.format(table, copy))


def make_callers_table():
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {workload.CALLS_TABLE} (id text)")


def pruned(model):
    return list(model.objects.raw(f"SELECT * FROM pruned_{model._meta.db_table}"))


def gather(rig):
    """Call it once the processes are gone."""
    jobs = {job.pk: job for job in [*ledger.Job.objects.all(), *pruned(ledger.Job)]}
    parts = grouped([*ledger.Part.objects.all(), *pruned(ledger.Part)], lambda part: part.run_id)
    runs = [*ledger.Run.objects.all(), *pruned(ledger.Run)]
    steps = {step.id: step for step in [*ledger.Step.objects.all(), *pruned(ledger.Step)]}
    graphs = grouped(steps.values(), lambda step: step.workflow_id)
    lines = grouped([*ledger.LogLine.objects.all(), *pruned(ledger.LogLine)], lambda line: line.run_id)
    return Evidence(
        lease=rig.lease,
        end=time.time(),
        processes=rig.concurrency * len(rig.workers),
        main_pids=rig.main_pids,
        jobs=[_job(rig, name, rows, runs) for name, rows in grouped(jobs.values(), _name).items()],
        runs=[
            _run(run, jobs[run.job_id], parts[run.id], steps.get(run.step_id), graphs[run.id], lines[run.id])
            for run in runs
        ],
        requests=rig.requests,
        bodies=bodies(rig.folder),
        calls=calls(rig),
        faults=rig.faults,
        incidents=[_incident(incident) for incident in alerts.Incident.objects.prefetch_related("alerts")],
        messages=messages(rig.channel),
        held_locks=list(ledger.Place.objects.values_list("name", flat=True)),
        mishaps=rig.mishaps,
    )


def messages(channel):
    return [f"{payload['title']}\n{payload['message']}" for payload in channel.payloads]


def bodies(folder):
    found = {}
    for entry in map(_sign, _lines(folder / "witness.jsonl")):
        key, event, at = entry.pop("body"), entry.pop("event"), entry.pop("at")
        body = found.setdefault(key, Body(start=at, last_sign=at, **entry))
        body.last_sign, body.ending = at, event if event in ("succeeded", "failed") else ""
    return list(found.values())


def latest_starters(folder, jobs):
    """The processes in which a body of these jobs began a moment ago. Reads only the end of the witness file."""
    with (folder / "witness.jsonl").open("ab+") as file:
        file.seek(max(file.tell() - 20_000, 0))
        signs = map(_sign, file.read().decode().split("\n")[1:-1])
    starts = (entry for entry in signs if entry["event"] == "start")
    return {entry["pid"] for entry in starts if entry["job"] in jobs and entry["at"] > time.time() - 0.1}


def calls(rig):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT id FROM {workload.CALLS_TABLE}")
        committed = {call_id for (call_id,) in cursor.fetchall()}
    facts = {}
    for entry in map(json.loads, _lines(rig.folder / "calls.jsonl")):
        facts.setdefault(entry["id"], {}).update(entry)
    found = [Call(**each) for each in facts.values()]
    for call in found:
        # A caller that was told of its commit is believed, even if its own row is gone.
        if call.fate != COMMITTED and call.ending != "no transaction":
            call.fate = COMMITTED if call.id in committed else ROLLED_BACK
    return found


def _lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def _sign(line):
    """A kill may cut a write short at the end of a page. The next entry then follows on the same line."""
    return json.loads(line[line.rindex('{"event"') :])


def _seconds(instant):
    return instant and instant.timestamp()


def _name(job):
    """The one that it had before it was deleted."""
    return job.name.partition("\t")[0]


def _run(run, job, parts, step, graph, lines):
    is_enqueued, given = run.trigger == "enqueued", run.parameters or {}
    return Run(
        id=str(run.id),
        job=_name(job),
        status=run.status,
        slot=_seconds(run.scheduled_for or run.requested_for or run.created_at),
        created=_seconds(run.created_at),
        started=_seconds(run.started_at),
        finished=_seconds(run.finished_at),
        attempt=run.attempt,
        reason=run.reason,
        retried=run.retried,
        slot_count=run.slot_count,
        last_slot=_seconds(run.last_slot),
        pid=run.pid,
        worker=run.worker,
        # No part of the workload fails by itself. A lost one is not retried once an edit has removed `parts.retry`.
        lost_parts=frozenset(f"part {part.item}" for part in parts if part.attempt > 1 or part.status == "lost"),
        ready=_seconds(run.ready_at) if run.attempt > 1 or is_enqueued else None,
        is_manual=not run.scheduled_for,
        job_id=job.pk,
        job_deleted=_seconds(job.retired_at) if job.deleted else math.inf,
        is_enqueued=is_enqueued,
        series=str(run.series) if run.attempt > 1 else "",
        call=given.get("kwargs", given).get("call", ""),
        key=run.key,
        workflow=str(step.workflow_id) if step else "",
        step_names=tuple(f"{_name(job)}/{each.name}" for each in graph),
        output=run.output,
        lines=frozenset(line.text for line in lines),
    )


def _job(rig, name, rows, runs):
    """`rows` are all the jobs that have had the name."""
    workflow, _, step = name.partition("/")
    definition = rig.jobs[workflow]
    if step:
        definition = {"schedule": "manual", "overlap": "allow", "executor": None} | definition["steps"][step]
    graph = definition.get("steps", {})
    is_delay = definition["schedule"].startswith("delay")
    executors = workload.EXECUTORS_OF_CHANGING if name == "changing" else [definition]
    recorded = [_seconds(run.last_slot) for run in runs if run.job_id == rows[0].pk and run.last_slot]
    # The record of the last pause may be a little behind.
    until = max([time.time() - rig.allowance, *recorded]) + PRECISION
    first = "manual" if step else rig.first_schedules[name]
    spells = grouped([] if first == "manual" else _spells(name, first, until), lambda pair: pair[0])
    days = grouped((item for row in rows for item in row.tallies.items()), lambda item: item[0])
    return Job(
        name=name,
        spells=[spell for _, spell in spells["active"]],
        pauses=[] if is_delay else [spell for _, spell in spells["paused"]],
        delay=_period(definition["schedule"]) if is_delay else None,
        may_overlap=definition.get("overlap") == "allow" or "concurrency" in definition,
        locks=tuple(locks) if isinstance(locks := definition.get("locks"), list) else (),
        limits=tuple(_limits(name, definition)),
        passing_locks=rig.passing_locks[name],
        rerouted=rig.rerouted[name],
        attempts=definition.get("retry", {}).get("attempts", 1),
        timeout=definition.get("timeout", math.inf),
        is_workflow=bool(graph),
        clean_ups=tuple(f"{name}/{each}" for each, spec in graph.items() if spec.get("run_if") == "always"),
        step_of=workflow if step else "",
        steps=tuple(workload.steps_of(each["executor"]) for each in executors),
        tallies={day: _sums(tally for _, tally in items) for day, items in days.items()},
        totals=tuple(_sums((row.total_triggered, row.total_succeeded, row.total_failed) for row in rows)),
        occupied=any(row.unfinished or row.held or row.replays for row in rows)
        or ledger.Turn.objects.filter(job_id__in=[row.pk for row in rows]).exists(),
    )


def _limits(name, definition):
    for kind in ("concurrency", "rate"):
        if given := definition.get(kind):
            limit, per = (given["limit"], given["per"]) if isinstance(given, dict) else (given, "")
            yield Limit(f"{name}'s {kind}", int(str(limit).removesuffix("/s")), per, period=int(kind == "rate"))
    if isinstance(locks := definition.get("locks"), dict):
        yield from (Limit(f"the lock {lock}", size) for lock, size in locks.items())
    if size := definition.get("per_process"):
        yield Limit(f"{name}'s per_process", size, "pid")
    if name in workload.KEYED:
        yield Limit(f"{name}'s room for a key", 1, "key")


def _sums(rows):
    return [sum(column) for column in zip(*rows, strict=True)]


def _spells(name, schedule, until):
    """From the audit trail, since an operator who lost the connection cannot know what was committed, or when."""
    state = since = anchor = None

    def spell(end):
        period = 0 if schedule.startswith("delay") else _period(schedule)
        return Spell(since, end, period, anchor if schedule.startswith("every") else 0)

    for change in ledger.Change.objects.filter(job_name=name, action__in=[*_STATE_AFTER, "updated"]).order_by("id"):
        at = _seconds(change.at)
        _, new_schedule = change.detail.get("differences", {}).get("schedule", (None, None))
        if change.action == "updated" and not new_schedule:
            continue
        if state:
            yield state, spell(at)
        state, since = _STATE_AFTER.get(change.action, state), at
        if change.action == "created" or new_schedule:
            schedule, anchor = new_schedule or schedule, at
    yield state, spell(max(since, until))


def _period(schedule):
    """Of `every Ns`, `delay Ns`, or a Quartz expression that fires every so many seconds."""
    number = re.search(r"[\d.]+", schedule)
    return float(number[0]) if number else 1


def _incident(incident):
    rules = tuple(alert.rule for alert in incident.alerts.all() if alert.rule != "closed")
    return Incident(incident.subject, _seconds(incident.opened_at), _seconds(incident.closed_at) or math.inf, rules)
