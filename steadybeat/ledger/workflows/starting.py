"""Starts a workflow's run: copies the graph to it, and releases the first steps."""

import uuid
from collections import defaultdict
from collections.abc import Sequence

from steadybeat.executors.jobs import steps
from steadybeat.executors.outcome import SUCCESS
from steadybeat.ledger import queries
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.models import Job, Run, Status, Step
from steadybeat.ledger.models.run import ordered_id
from steadybeat.ledger.runs import finishing, logs
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.workflows import advancing, step_jobs


def start(claim: Claim, lines: Sequence[logs.Line], successor: Claimant | None) -> tuple[Claim | None, list[Outgoing]]:
    """In place of `next_run.report_run`, for a workflow's run that has passed its conditions. Safe to repeat."""
    with transaction() as txn:
        job_ids = step_jobs.of_workflow(txn, claim.job)
        runs = txn.lock(Run, "id = %s", [claim.run.id])
        if not (runs and finishing.accept_report(txn, runs[0], claim.run, SUCCESS, lines)):
            return next(iter(next_run.claimed_before(txn, successor)), None), []
        [run] = runs
        Transition.AWAIT_STEPS.apply(run, txn.now if run.cancel_at else advancing.next_review(run, txn.now))
        run.sends = 0
        run.workflow_key = uuid.UUID(run.idempotency_key(claim.job))
        graph = _copy_graph(txn, claim.job, run, job_ids)
        run.steps_left = len(graph)
        advancing.release(txn, run, [step for step in graph if not step.parents])
        finishing.end_workflow_if_due(run)
        following, outgoing = next_run.take_released(txn, claim, successor)
        return next(iter(following), None), outgoing


def _copy_graph(txn: Transaction, job: Job, run: Run, job_ids: dict[str, int]) -> list[Step]:
    specs = job.policy.steps
    positions = {name: position for position, name in enumerate(steps.in_order(specs))}
    followers = defaultdict(list)
    ancestors = dict.fromkeys(positions, 0)
    for name, position in positions.items():
        for parent in specs[name].after:
            ancestors[name] |= ancestors[parent] | 1 << positions[parent]
            followers[parent].append(position)
    earlier = _earlier_steps(run)
    graph = []
    for name, position in positions.items():
        spec = specs[name]
        step = txn.add(
            Step,
            id=ordered_id(txn.now),
            workflow_id=run.id,
            position=position,
            name=name,
            job_id=job_ids[name],
            parents=[positions[parent] for parent in spec.after],
            followers=followers[name],
            ancestors=f"{ancestors[name]:x}",
            run_if=spec.run_if,
            optional=spec.optional,
            parameter_names=steps.parameters_taken(spec, run.parameters or {}) or None,
            parents_left=len(spec.after),
        )
        if before := earlier.get(name):
            _continue(step, before)
        graph.append(step)
    txn.flush()
    return graph


def _earlier_steps(run: Run) -> dict[str, Step]:
    """The steps of the last attempt at the same slot or request that had any."""
    if run.attempt == 1:
        return {}
    of_slot = Run.objects.filter(job_id=run.job_id, scheduled_for=run.scheduled_for)
    attempts = (of_slot if run.scheduled_for else queries.attempts_of(run)).exclude(steps_left=None).exclude(pk=run.id)
    last = attempts.order_by("attempt").values_list("id", flat=True).last()
    found = Step.objects.filter(workflow_id=last).select_related("run") if last else Step.objects.none()
    return {step.name: step for step in found.only("name", "series", "attempts", "run__status")}


def _continue(step: Step, before: Step) -> None:
    step.series = before.series
    step.attempts = before.attempts
    if before.run and before.run.status == Status.SUCCEEDED:
        step.is_carried = True
        step.run_id = before.run_id
