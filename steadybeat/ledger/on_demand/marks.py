"""Marks a step as succeeded, for when its work has been done in some other way."""

from typing import Any

from pydantic_core import from_json

from steadybeat.executors.outcome import REASON_LIMIT, Cause, NotWholeError, Outcome, Status, whole_value
from steadybeat.executors.text import storable_text
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Run, Step
from steadybeat.ledger.on_demand import attempts, reruns
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.workflows import graph

NOTE_LIMIT = 1000


class InvalidOutputError(RefusedError):
    """What was given as a step's output is not JSON, or cannot be stored whole."""


def parse_output(text: str | bytes, what: str = "the output") -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidOutputError(f"{what} is not JSON: {error}") from None


def mark_succeeded(
    workflow_run: Run, step_name: str, *, actor: str, note: str, output: Any = None, even_if_changed: bool = False
) -> Run:
    """Returns the workflow's run that goes on from the step: this one or, if it has ended, its next attempt."""
    note = storable_text(note).strip()
    if not 0 < len(note) <= NOTE_LIMIT:
        raise RefusedError(f"a mark needs a note that says why, of at most {NOTE_LIMIT:,} characters")
    try:
        output = whole_value(output)
    except NotWholeError as problem:
        raise InvalidOutputError(f"the output {problem}") from None
    reason = " ".join(f"marked as succeeded by {actor}: {note}".split())[:REASON_LIMIT]
    workflow_run = reruns.workflow_or_self(workflow_run)
    workflow_id = workflow_run.id
    while True:
        workflow = queries.get_run(workflow_id)
        step = graph.step_named(workflow, step_name)
        if step.run and step.run.cause == Cause.MARKED:
            if output is not None and output != step.run.output:
                raise RefusedError(f'the step "{step.name}" has been marked already, with another output')
            return workflow
        if why := why_not(workflow, step):
            raise RefusedError(why)

        def audit(txn: Transaction, run: Run, name: str = step.name) -> None:
            txn.audit(actor, "marked", workflow_run.job, run=str(run.id), step=name, note=note)

        if workflow.is_finished:
            request = attempts.Request(of=str(workflow.id), marked_step=step.name, reason=reason, output=output)
            return reruns.repeat(workflow, request, actor=actor, even_if_changed=even_if_changed, on_start=audit)
        assert step.run_id
        with transaction() as txn:
            locked = txn.lock_run(step.job_id, step.run_id)
            if locked and locked[1].status == Status.QUEUED:  # Otherwise it has started or ended meanwhile.
                finishing.finish(txn, *locked, Outcome(Status.SUCCEEDED, output, reason, cause=Cause.MARKED))
                audit(txn, workflow)
                break
    return queries.get_run(workflow_id)


def why_not(workflow: Run, step: Step) -> str:
    """Why a step, with its `job` and `run`, cannot be marked. Empty if it can."""
    it = f'the step "{step.name}"'
    if step.job.is_wait and step.job.settings.get("approval"):
        return f"{it} is an approval, which only an approver can give: use approve, or run the workflow again"
    if not step.run:
        return f"{it} has not been reached yet"
    if step.run.status == Status.SUCCEEDED:
        return f"{it} has succeeded already"
    if step.run.status == Status.SKIPPED:
        return f"{it} was skipped: {step.run.reason}"
    if step.run.status == Status.RUNNING:
        return f"{it} is running; wait for it to end, or cancel its run {step.run_id}"
    if step.run.is_finished and not workflow.is_finished:
        return f"{it} has ended, but its workflow has not; wait for that, or cancel the workflow"
    return ""
