"""Keeps a job's earlier executors, settings and steps, for as long as it has runs that may have used them."""

from datetime import timedelta
from typing import Any

from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.executors.jobs.workflows.secrecy import Graph, shown_steps
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Revision, Run
from steadybeat.ledger.transaction import Transaction

_MARGIN = timedelta(hours=1)
"""For runs that are not committed yet, and those that started while the edit was uncommitted."""


def keep(txn: Transaction, job: Job, executor: str, settings: dict[str, Any], steps: Graph | None = None) -> None:
    """Call before a locked job gets this executor, these settings and steps, and its next version."""
    own_steps = _as_data(job.policy.steps)
    if job.executor and (job.executor, job.settings, own_steps) != (executor, settings, _as_data(steps or {})):
        txn.add(
            Revision,
            job_id=job.pk,
            last_version=job.version,
            replaced_at=txn.now,
            executor=job.executor,
            settings=job.spec.shown_settings(),
            steps=shown_steps(own_steps) or None,
        )


def changes_since(revision: Revision, job: Job) -> list[str]:
    """The paths of what differs. A secret that was only replaced is not listed, since earlier ones are not kept."""
    now = {"settings": job.spec.shown_settings(), "steps": shown_steps(_as_data(job.policy.steps))}
    paths = ["executor"] * (revision.executor != job.executor)
    for key, new in now.items():
        old = getattr(revision, key) or {}
        paths += [f"{key}.{name}" for name in old | new if old.get(name, ...) != new.get(name, ...)]
    return paths


def steps_of(revision: Revision) -> Graph:
    """As far as it takes to tell which executors took a setting."""
    return {
        name: StepSpec.model_validate({key: step[key] for key in ("executor", "settings", "intake") if key in step})
        for name, step in (revision.steps or {}).items()
    }


def _as_data(steps: Graph) -> dict[str, dict[str, Any]]:
    return {
        name: step.model_dump(mode="json", exclude_defaults=True, exclude={"description"})
        for name, step in steps.items()
    }


def of_run(run: Run) -> Revision | None:
    """What the run started with or, if it never started, was created with. None if its job still has that."""
    revisions = Revision.objects.filter(job_id=run.job_id).order_by("last_version")
    if run.job_version is None:
        return revisions.filter(replaced_at__gt=run.created_at).first()
    return revisions.filter(last_version__gte=run.job_version).first()


def prune(job: Job) -> None:
    revisions = Revision.objects.filter(job_id=job.pk)
    if revisions.exists() and (oldest := queries.runs_of(job).values_list("created_at", flat=True).last()):
        revisions.filter(replaced_at__lt=oldest - _MARGIN).delete()
