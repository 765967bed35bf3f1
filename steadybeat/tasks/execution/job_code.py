"""Whether this worker has a job's code, and which hooks the job has. In a rolling deploy the code may be missing."""

from steadybeat.executors.contract import NO_HOOKS, Hooks
from steadybeat.executors.registry import registry
from steadybeat.ledger.models import Job
from steadybeat.ledger.models.job import BEAT_SCHEDULE


def missing_code(job: Job) -> str:
    """Names the executor or the hooks that this worker needs for the job and does not have. Empty if it has them."""
    if not registry.find(job.executor):
        return f'executor "{job.executor}"'
    return missing_hooks(job)


def missing_hooks(job: Job) -> str:
    needs_hooks = job.has_hooks and job.owner != BEAT_SCHEDULE
    return f'task "{job.label}"' if needs_hooks and job.label not in registry.hooks else ""


def hooks_of(job: Job) -> Hooks:
    return registry.hooks.get(job.label, NO_HOOKS) if job.has_hooks else NO_HOOKS
