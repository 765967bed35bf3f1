"""The life of one part: claimed, then ended or retried."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace

from steadybeat.executors.outcome import FAILURES, Cause, Outcome, Status
from steadybeat.executors.runtime.parts import PART_LIMIT, TOO_MANY_PARTS, first_failure
from steadybeat.ledger.models import Job, Part, Run, Stage
from steadybeat.ledger.models.run import ON_THE_WAY
from steadybeat.ledger.runs import claiming, gate, logs, outbox, spreading
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction


def claim_part(part_id: uuid.UUID, claimant: Claimant) -> Claim | None:
    with transaction() as txn:
        if not (locked := lock_part(txn, part_id)):
            return None
        job, run, part = locked
        if part.stage == Stage.RUNNING and part.claim == claimant.token:
            return Claim(job, run, txn.now, part)
        # A part's attempts share one id, so a duplicate of an earlier message must not start a retry before its time.
        is_early = part.sent_at is None and part.due_at > txn.now
        if part.stage not in ON_THE_WAY or is_early or spreading.is_stopping(txn, run):
            return None
        if lacking := claimant.lacks(job):
            if failure := gate.decline(txn, part, claimant, lacking):
                end_part(txn, job, run, part, failure)
            return None
        claiming.start(job, part, claimant, txn.now)
        return Claim(job, run, txn.now, part)


def report_part(
    claim: Claim,
    outcome: Outcome,
    lines: Sequence[logs.Line],
    mapped: Mapping[str, int],
    successor: Claimant | None,
) -> tuple[Claim | None, list[Outgoing]]:
    """Record a part's outcome. A `successor` takes the next part at once, which saves a message."""
    claimed = claim.part
    assert claimed
    with transaction() as txn:
        runs = txn.lock(Run, "id = %s", [claim.run.id])
        parts = txn.lock(Part, "id = %s", [claimed.id])
        if not runs or not parts:
            return None, []
        [run] = runs
        [part] = parts
        if part.stage != Stage.RUNNING or part.claim != claimed.claim:
            return _claimed_before(txn, claim, run, successor), []
        logs.append(txn, run, lines)
        if mapped and sum(level["total"] for level in run.levels or []) + sum(mapped.values()) > PART_LIMIT:
            outcome = Outcome.of_error(TOO_MANY_PARTS)
        elif mapped:
            Transition.ACCEPT_NESTED_PART.update(Part.objects.filter(run_id=run.id, staged_by=part.claim), txn.now)
            spreading.add_parts(run, mapped)
        released = list(end_part(txn, claim.job, run, part, outcome))
        following = None
        if successor and released and isinstance(released[0], Part) and not released[0].node_id:
            following = replace(claim, run=run, at=txn.now, part=released.pop(0))  # type: ignore[arg-type]
            claiming.start(claim.job, following.work, successor, txn.now)
        return following, outbox.reserve(txn, [(claim.job, work) for work in released])


def end_part(
    txn: Transaction, job: Job, run: Run, part: Part, outcome: Outcome, *, may_retry: bool = True
) -> Sequence[Run | Part]:
    """End a locked part or plan its next attempt. Returns what that moved to the outbox."""
    part.set_reason(outcome.cause, outcome.reason)
    part.output = outcome.output
    part.error = outcome.error or outcome.reason
    has_failed = outcome.status in FAILURES
    wait = job.policy.parts.retry.wait_after(part.attempt) if has_failed and may_retry else None
    if wait is not None and not spreading.is_stopping(txn, run):
        Transition.RETRY_PART.apply(part, txn.now + wait)
        part.attempt += 1
        part.task_id = part.id
        part.sends = 0
        part.sent_at = None
        return []
    Transition.FINISH.apply(part, txn.now, outcome.status)
    part.finished_at = txn.now
    run.parts_out -= 1
    if has_failed or outcome.status is Status.SUCCEEDED:
        spreading.count_in_level(run, part.level, "failed" if has_failed else "succeeded")
    if has_failed and not run.error:
        run.error = first_failure(part.level, part.error)
    return spreading.release(txn, job, run)


def drop_from_broadcast(txn: Transaction, job: Job, run: Run, part: Part) -> None:
    """Remove the part of a worker that is stopping. The run goes on without it, unless it was the only part."""
    if next(level["total"] for level in run.levels if level["name"] == part.level) == 1:
        lost = Outcome(Status.LOST, reason="the only worker is stopping", cause=Cause.WORKER_LOST)
        end_part(txn, job, run, part, lost, may_retry=False)
        return
    Part.objects.filter(pk=part.id).delete()
    run.parts_out -= 1
    spreading.count_in_level(run, part.level, "total", -1)
    logs.append(txn, run, [logs.Line(txn.now, logging.INFO, f"Left out {part.item['parameter']}, which is stopping.")])
    spreading.release(txn, job, run)


def lock_part(txn: Transaction, part_id: uuid.UUID) -> tuple[Job, Run, Part] | None:
    """Lock a part and its run. The job is returned unlocked, and as it was when the run started."""
    for run in txn.lock(Run, f"id = (SELECT run_id FROM {Part._meta.db_table} WHERE id = %s)", [part_id]):
        for part in txn.lock(Part, "id = %s", [part_id]):
            return run.job_as_started(Job.objects.get(pk=run.job_id)), run, part
    return None


def _claimed_before(txn: Transaction, claim: Claim, run: Run, successor: Claimant | None) -> Claim | None:
    """The next part, if an earlier try at this report committed but lost its connection before the reply."""
    part = successor and Part.objects.filter(run_id=run.id, stage=Stage.RUNNING, claim=successor.token).first()
    return replace(claim, run=run, at=txn.now, part=part) if part else None
