"""Saves and deletes one job for application code, in the caller's transaction if it has one."""

from typing import Literal

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.jobs import definition, saving, takeover
from steadybeat.ledger.jobs.diff import Comparison
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.transaction import transaction


def save(spec: JobSpec) -> Literal["created", "updated", "unchanged"]:
    """An unchanged job costs one query, and is not locked."""
    comparison = Comparison(Origin.APPLICATION)
    stored = Job.objects.filter(name=spec.name).first()
    if stored and comparison.change_of(stored, spec, "").action == "unchanged":
        return "unchanged"
    comparison.check_references([spec])
    comparison.raise_problems()
    with transaction() as txn:
        if stored and stored.retired_at:
            takeover.make_way(txn, {"": [spec]}, Origin.APPLICATION, actor="save_job")
        found = definition.lock_by_name(txn, [spec.name]) if stored else []
        job, is_new = (found[0], False) if found else definition.lock_or_create(txn, spec, Origin.APPLICATION)
        action = saving.save_locked(txn, comparison, job, spec, is_new=is_new, actor="save_job").action
    assert action != "retired"
    return action


def delete(name: str) -> bool:
    """False if there is no such job."""
    with transaction() as txn:
        if not (jobs := txn.lock(Job, "name = %s AND NOT deleted AND workflow_id IS NULL", [name], whole=True)):
            return False
        [job] = jobs
        if job.origin not in (Origin.APPLICATION, Origin.FIRST_USE) and not job.retired_at:
            raise RefusedError(f'"{name}" is defined in {definition.where_to_edit(job)}; remove it there')
        txn.read_clock_again()
        definition.delete(txn, job, actor="delete_job")
        return True
