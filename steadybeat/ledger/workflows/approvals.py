"""Answers the steps that wait for approval."""

from collections.abc import Collection

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotAllowedError, NotFoundError, RefusedError
from steadybeat.ledger.models import Run, Step
from steadybeat.ledger.on_demand import attempts
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.workflows import graph

NOTE_LIMIT = 1000


class NotAnApproverError(NotAllowedError):
    """The step waits for somebody else."""


def answer(
    workflow: Run, step_name: str, *, actor: str, groups: Collection[str] | None, refuse: bool = False, note: str = ""
) -> Run:
    """Returns the step's run. Safe to repeat.

    `groups` are the groups and teams that the actor answers for. It is None for a shell user, who may answer for any.
    """
    if len(note) > NOTE_LIMIT:
        raise RefusedError(f"the note has {len(note):,} characters, over the limit of {NOTE_LIMIT:,}")
    note = storable_text(note.strip())
    step = graph.step_named(workflow, step_name)
    _check(workflow, step, actor, groups)
    output = {"approved": not refuse, "by": storable_text(actor), "note": note}
    outcome = Outcome(Status.SUCCEEDED, output)
    if refuse:
        outcome = Outcome.of_error(f"refused by {actor}{note and ': '}{note}", output, Cause.REFUSED)
    with transaction() as txn:
        if not (locked := step.run_id and txn.lock_run(step.job_id, step.run_id)):
            raise NotFoundError(f"no run {step.run_id}; it may have been pruned")
        job, run = locked
        if run.is_finished and run.output == output:
            return run
        if why := _why_over(step, run) or (finishing.stopped_outcome(job, run, txn.now) and _timed_out(step)):
            raise RefusedError(why)
        finishing.finish(txn, job, run, outcome.storable(), may_retry=False)
        detail = {"run": str(workflow.id), "step": step.name} | ({"note": note} if note else {})
        txn.audit(actor, "refused" if refuse else "approved", workflow.job, **detail)
        return run


def why_not(workflow: Run, step: Step | str, *, actor: str, groups: Collection[str] | None) -> str:
    """Why `answer` would refuse, or "". A `Step` from `graph` saves a query."""
    try:
        step = graph.step_named(workflow, step) if isinstance(step, str) else step
        return _why_over(step, _check(workflow, step, actor, groups))
    except RefusedError as error:
        return str(error)


def _check(workflow: Run, step: Step, actor: str, groups: Collection[str] | None) -> Run:
    if not (group := step.job.is_wait and step.job.settings.get("approval")):
        raise RefusedError(f'the step "{step.name}" is not an approval')
    if groups is not None and group not in groups:
        who = f'the group "{group}", or an operator or admin in the team of that name,'
        raise NotAnApproverError(f'only {who} may answer the step "{step.name}"')
    if not step.run:
        raise RefusedError(f'the step "{step.name}" does not wait for approval yet: earlier steps have not ended')
    if _person(actor) in map(_person, _starters(workflow)):
        raise NotAnApproverError(f'you started this run, so someone else has to answer the step "{step.name}"')
    return step.run


def _why_over(step: Step, run: Run) -> str:
    if not run.is_finished:
        return ""
    if not run.output:
        return f'the step "{step.name}" has already ended: {run.status}'
    verb = "approved" if run.status == Status.SUCCEEDED else "refused"
    return f'the step "{step.name}" was already {verb} by {run.output["by"]}'


def _timed_out(step: Step) -> str:
    return f'the step "{step.name}" has timed out'


def _starters(workflow: Run) -> set[str]:
    """Of all its attempts, since a later one carries on the work of the earlier ones."""
    return {actor for actor in attempts.of(workflow).values_list("started_by", flat=True) if actor}


def _person(actor: str) -> str:
    """A shell account and a console user of the same name are taken to be one person."""
    interface, _, name = actor.partition(":")
    return f"user:{name.casefold()}" if interface in ("cli", "console") else actor
