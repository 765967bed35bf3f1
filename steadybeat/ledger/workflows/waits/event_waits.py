"""Gives stored events to the steps that wait for them. Each event serves one run of each workflow."""

from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, QuerySet

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger import sql
from steadybeat.ledger.models import Event, EventUse, Job, Run, Step
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows.waits import wakeups

KEPT_FOR = timedelta(days=30)
"""How long an event waits for a run, and then how long that run keeps it."""


def begin(txn: Transaction, workflow: Run, job: Job, run: Run) -> Outcome | None:
    """It takes no new event, since an older run may be waiting for one."""
    assert job.awaits
    if kept := _kept_by(workflow, _name_for(job)):
        return Outcome(Status.SUCCEEDED, kept.payload)
    run.set_reason(Cause.WAITING_FOR_EVENT, f'waiting for the event "{_name_for(job)}"')
    wakeups.for_subject(txn, job.awaits)
    return None


def take(txn: Transaction, job: Job, run: Run) -> Outcome | None:
    """For a locked step. The lock on its workflow's run keeps two of its steps from taking an event each."""
    if not (workflows := txn.lock(Run, Step.WORKFLOW_OF, [run.step_id])):
        return None
    [workflow] = workflows
    uses = sql.table(EventUse)
    while not (event := _kept_by(workflow, _name_for(job))):
        if not (event_id := unused_for(job, txn.now).filter(at__lte=run.timeout_at).first()):
            return None
        use = uses.new(event_id=event_id, job_id=workflow.job_id, workflow_key=workflow.workflow_key, at=txn.now)
        uses.insert([use], skip_duplicates=True)  # Another run may take it first.
    alike = Step.objects.filter(workflow_id=workflow.id, ended_at=None, job__awaits=job.awaits).exclude(run=run)
    for run_id in alike.exclude(run=None).values_list("run_id", flat=True):
        wakeups.for_run(txn, run_id)
    return Outcome(Status.SUCCEEDED, event.payload)


def unused_for(job: Job, now: datetime) -> QuerySet[Event, object]:
    """The ids of the events that a step's job waits for, and that no run of its workflow has had. Oldest first."""
    assert job.workflow_id
    is_used = Exists(EventUse.objects.filter(event_id=OuterRef("pk"), job_id=job.workflow_id))
    events = Event.objects.filter(~is_used, name=_name_for(job), at__gt=now - KEPT_FOR)
    return events.order_by("at", "id").values_list("id", flat=True)


def _kept_by(workflow: Run, name: str) -> Event | None:
    assert workflow.workflow_key
    uses = EventUse.objects.filter(workflow_key=workflow.workflow_key, job_id=workflow.job_id)
    # Without the name, which would lead the database to read all events that have it.
    kept = sql.select(Event, "id", ids) if (ids := list(uses.values_list("event_id", flat=True))) else []
    return next((event for event in kept if event.name == name), None)


def _name_for(job: Job) -> str:
    return (job.awaits or "").removeprefix(wakeups.EVENT)
