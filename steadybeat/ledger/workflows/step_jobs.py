"""The hidden jobs of steps. One is never edited: another definition has another job, so a running graph stays as is."""

import hashlib
import json
from itertools import islice
from typing import Any

from steadybeat.executors.jobs import steps
from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.models.job import policy_json
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows.waits import looking

_NAMES_AT_ONCE = 500


def of_workflow(txn: Transaction, workflow: Job) -> dict[str, int]:
    """The id of each step's job, by the step's name. Those that are new are created."""
    rows = {name: _row(workflow, name, step) for name, step in workflow.policy.steps.items()}
    ids = _ids([row["name"] for row in rows.values()])
    if new := sorted((row for row in rows.values() if row["name"] not in ids), key=lambda row: row["name"]):
        table = sql.table(Job)
        table.insert([table.new(**row, created_at=txn.now, anchor=txn.now) for row in new], skip_duplicates=True)
        ids |= _ids([row["name"] for row in new])
    return {name: ids[row["name"]] for name, row in rows.items()}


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
