"""Answers what schedulers ask of the ledger, in any process that has the app installed."""

from steadybeat.executors.outcome import Status
from steadybeat.executors.scheduler.task import Ledger, TaskStats
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.jobs import definition, from_code
from steadybeat.ledger.models import Job, Origin
from steadybeat.tasks import schedulers_watch


class InstalledLedger(Ledger):
    def default_timezone(self) -> str:
        return definition.default_timezone()

    def stats(self, job_name: str) -> TaskStats | None:
        job = queries.jobs().filter(name=job_name, origin=Origin.CODE).first() if _is_migrated() else None
        if job is None:
            return None
        return TaskStats(
            last_run_at=job.last_run_at,
            last_status=Status(job.last_status) if job.last_status else None,
            next_run_at=job.next_run_at,
            triggered=job.total_triggered,
            succeeded=job.total_succeeded,
            failed=job.total_failed,
        )

    def retire(self, scheduler_name: str) -> bool:
        if not _is_migrated():
            return False
        try:
            retire_scheduler(scheduler_name, actor="the scheduler service", force=True)
        except NotFoundError:
            return False
        return True


def retire_scheduler(name: str, *, actor: str, force: bool = False) -> list[str]:
    """Retire a scheduler's jobs and end the alerts about it. Returns the jobs' names."""
    retired = from_code.remove_owner(name, actor=actor, force=force)
    for rule in schedulers_watch.RULES:
        schedulers_watch.set_trouble(rule, name, "")
    return retired


def _is_migrated() -> bool:
    return Job._meta.db_table in database.connection().introspection.table_names()
