"""Between the calls of a step with `poll`, its one run waits without a worker or a place."""

import logging

from steadybeat.executors.outcome import Cause, Outcome
from steadybeat.ledger.models import Job, LogLine, Run
from steadybeat.ledger.runs import logs, places
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction
from steadybeat.schedules import format_duration

LOG_LIMIT = 128 * 1024
LOG_KEPT = 32 * 1024
CUT_MARK = "[log cut: the lines of earlier polls are dropped]"


def pause(txn: Transaction, job: Job, run: Run, outcome: Outcome) -> None:
    """For a locked run whose body has answered "not yet"."""
    assert job.policy.poll
    places.release(txn, run)
    Transition.PAUSE_POLL.apply(run, min(filter(None, [txn.now + job.policy.poll, run.timeout_at])))
    run.set_reason(Cause.POLLING, f"polling every {format_duration(job.policy.poll)}: {outcome.reason}")
    run.claim = None
    run.declined_at = None
    run.reserved_by = None
    run.sends = 0
    run.ready_at = run.due_at
    run.expires_at = run.timeout_at  # So that it also times out while it waits for a worker or a place.
    if run.log_size > LOG_LIMIT:
        _drop_old_lines(txn, run)


def _drop_old_lines(txn: Transaction, run: Run) -> None:
    """The log's own limit would drop the newest lines instead, and with them those of the call that counts."""
    txn.flush()
    lines = LogLine.objects.filter(run_id=run.id)
    run.log_size = 0
    for line_id, text in lines.order_by("-id").values_list("id", "text")[: LOG_KEPT // logs.LINE_COST + 1]:
        if run.log_size > LOG_KEPT:
            lines.filter(id__lt=line_id).delete()
            lines.filter(id=line_id).update(level=logging.WARNING, text=CUT_MARK)
            return
        run.log_size += len(text) + logs.LINE_COST
