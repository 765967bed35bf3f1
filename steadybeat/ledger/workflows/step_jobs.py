"""The hidden jobs of steps. One is never edited: another definition has another job, so a running graph stays as is."""

import hashlib
import json
from itertools import islice
from typing import Any

from django.db.models import Exists, OuterRef

from steadybeat.executors.jobs import steps
from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Origin, Run, Step
from steadybeat.ledger.models.job import policy_json
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows.waits import looking, wakeups

_NAMES_AT_ONCE = 500


def of_workflow(txn: Transaction, workflow: Job) -> dict[str, int]:
    """The id of each step's job, by the step's name. Those that are new are created.

    The caller has locked the workflow's job, which keeps `delete_unused` away until its steps are stored.
    """
    rows = {name: _row(workflow, name, step) for name, step in workflow.policy.steps.items()}
    ids = _ids([row["name"] for row in rows.values()])
    if new := sorted((row for row in rows.values() if row["name"] not in ids), key=lambda row: row["name"]):
        table = sql.table(Job)
        # From the locked row, since the caller's copy may be older than a hold.
        state = {"created_at": txn.now, "anchor": txn.now, "on_hold": (txn.lock_job(workflow.pk) or workflow).on_hold}
        table.insert([table.new(**row, **state) for row in new], skip_duplicates=True)
        ids |= _ids([row["name"] for row in new])
    return {name: ids[row["name"]] for name, row in rows.items()}


def delete_unused(txn: Transaction, workflow: Job) -> None:
    """Takes a locked job. Whichever of these its present definition needs is created again by its next run."""
    unused = Job.objects.filter(workflow_id=workflow.pk)
    if not workflow.retired_at:  # Pruning spares another job's latest success only while a step's job awaits it.
        awaited = (step.wait_for.job for step in workflow.policy.steps.values() if step.wait_for)
        unused = unused.exclude(awaits__in=[wakeups.JOB + name for name in awaited if name])
    for model in (Step, Run):
        unused = unused.exclude(Exists(model.objects.filter(job_id=OuterRef("pk"))))
    if ids := list(unused.values_list("pk", flat=True)[: steps.STEP_LIMIT]):
        among, params = sql.one_of("id", ids)
        # Waiting for a step's job would go against the order of locks.
        locked = txn.lock(Job, among, params, skip_locked=True)
        Job.objects.filter(pk__in=[job.pk for job in locked]).delete()


def _row(workflow: Job, name: str, step: StepSpec) -> dict[str, Any]:
    row = {
        "workflow_id": workflow.pk,
        "origin": Origin.STEP,
        "owner": workflow.origin,
        "executor": step.executor,
        "settings": steps.settings_of(step, workflow.settings),
        "awaits": looking.subject_of(step),
        "schedule": "manual",
        "timezone": workflow.timezone,
        "policy_json": policy_json(workflow.policy.of_step(step)),
    }
    digest = hashlib.sha256(json.dumps(row).encode()).hexdigest()[:32]
    return row | {"name": f"{steps.label_of(workflow.label, name)}\t{digest}"}


def _ids(names: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    remaining = iter(names)
    while batch := list(islice(remaining, _NAMES_AT_ONCE)):
        among, params = sql.one_of("name", batch)
        found.update(sql.fetch(f"SELECT name, id FROM {Job._meta.db_table} WHERE {among}", params))
    return found
