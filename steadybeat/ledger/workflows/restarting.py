"""A workflow's run that loses its worker before it has started its steps has done nothing, and so is sent again."""

from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.runs import gate
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction


def requeue(txn: Transaction, job: Job, run: Run) -> bool:
    """For a locked run whose process is gone. False if it has to end instead."""
    # After an edit, it may have been claimed for a body.
    if not job.is_workflow or run.job_version != job.version or run.cancel_at or _may_have_called_hooks(job):
        return False
    run.declined_at = run.declined_at or txn.now
    if txn.now - run.declined_at >= gate.DECLINE_LEASES * nodes.lease():
        return False  # Starting it may be what kills its workers.
    Transition.UNCLAIM.apply(run, txn.now)
    vars(run).update(dict.fromkeys(("started_at", "timeout_at", "expires_at", "claim", "pid")))
    run.task_id = run.id
    run.worker = ""
    run.sends = 0
    return True


def _may_have_called_hooks(job: Job) -> bool:
    hooks = registry.hooks.get(job.label)
    return job.has_hooks and (hooks is None or any(vars(hooks).values()))
