"""The state machine of runs and parts. No other module assigns a stage or a status.

A status is what users see. A stage is finer, and tells the engine what to do next. `due_at` is the stage's one
deadline, so its meaning changes with each transition.
"""

from datetime import datetime
from enum import Enum, unique
from typing import Any

from django.db.models import Expression, QuerySet

from steadybeat.ledger.models import Run, Stage, Status, Work
from steadybeat.ledger.models.run import CLAIMABLE

NEW = ""
"""The stage of a row that has been added, and has yet to make its first transition."""

DELAYED = Stage.DELAYED
PENDING = Stage.PENDING
HELD = Stage.HELD
BLOCKED = Stage.BLOCKED
UNSENT = Stage.UNSENT
SENDING = Stage.SENDING
SENT = Stage.SENT
SUSPECT = Stage.SUSPECT
RUNNING = Stage.RUNNING
SPREAD = Stage.SPREAD
WAITING = Stage.WAITING
OUTSIDE = Stage.OUTSIDE
DONE = Stage.DONE


class IllegalTransitionError(RuntimeError):
    pass


@unique
class Transition(Enum):
    """Each member is: the stages it may leave, the stage it enters, what `due_at` then means, and any new status."""

    # A slot or a request becomes a run.
    QUEUE = (NEW,), UNSENT, "when to publish it"
    RECORD = (NEW,), DONE, "when the slot was recorded as skipped or missed, or the part taken over"

    # Application code enqueues a run. It has no message: a worker takes it from its line.
    DELAY = (NEW, DELAYED, PENDING, *CLAIMABLE), DELAYED, "when it may join its line"
    JOIN_LINE = (NEW, DELAYED), PENDING, "since when it has been due"
    LEAVE_LINE = (PENDING,), UNSENT, "when to publish it, unless whoever took it from its line claims it"

    # It waits for its turn under the overlap rule, or at the gate for a place.
    HOLD = CLAIMABLE, HELD, "nothing: the end of another run releases it"
    RELEASE = (HELD,), UNSENT, "when to publish it"
    BLOCK = CLAIMABLE, BLOCKED, "nothing: a freed place, the end of a hold or an edit of its job unblocks it"
    UNBLOCK = (BLOCKED,), UNSENT, "when to publish it"

    # Its message is published. A plain Celery task must not be sent twice, so it passes through `sending`.
    MARK_SENT = (UNSENT,), SENT, "when to check whether its message is lost"
    BEGIN_SENDING = (UNSENT, SENDING), SENDING, "when to assume that its sender has died"
    ABORT_SENDING = (SENDING,), UNSENT, "when to publish it"
    FINISH_SENDING = (SENDING, SENT), SENT, "when to check whether its message is lost"

    # Its message may be lost.
    MARK_RESERVED = (SENDING, SENT, SUSPECT), SENT, "when the worker that has its message must report it again"
    MARK_SUSPECT = (SENDING, SENT), SUSPECT, "when to resend it or give it up, unless a worker reports it"
    RESEND = (SENT, SUSPECT), UNSENT, "when to publish it"

    # A worker has its message.
    DECLINE = CLAIMABLE, UNSENT, "when to publish it again, for a worker that has its code"
    CLAIM = CLAIMABLE, RUNNING, "when its lease expires", Status.RUNNING
    FINISH = (DELAYED, PENDING, HELD, BLOCKED, *CLAIMABLE, RUNNING, SPREAD, WAITING, OUTSIDE), DONE, "when it ended"

    # A run is split into parts. The run itself keeps the status `running` until its reduce step has ended.
    ADD_PART = (NEW,), HELD, "nothing: it is released when its run has room for it"
    ADD_NESTED_PART = (NEW,), BLOCKED, "nothing: it waits for the part that mapped it to succeed"
    ACCEPT_NESTED_PART = (BLOCKED,), HELD, "nothing: it is released when its run has room for it"
    AWAIT_PARTS = (RUNNING,), SPREAD, "when it times out"
    STOP_PARTS = (
        (SPREAD, BLOCKED, *CLAIMABLE),
        SPREAD,
        "when to check whether its parts have stopped, after a cancel or timeout",
    )
    RETRY_PART = (*CLAIMABLE, RUNNING), UNSENT, "when to publish its next attempt", Status.QUEUED
    QUEUE_REDUCE = (SPREAD,), UNSENT, "when to publish its reduce step"

    # A workflow's run waits for its steps, each of which is a run.
    UNCLAIM = (RUNNING,), UNSENT, "when to publish it again, since its worker never started its steps", Status.QUEUED
    AWAIT_STEPS = (RUNNING,), SPREAD, "when it times out, or has a cancel to pass on"
    REVIEW_STEPS = (SPREAD,), SPREAD, "when to end it, or to cancel its steps"
    WAIT = (NEW,), WAITING, "when its sleep ends, or it times out"
    PAUSE_POLL = (RUNNING,), WAITING, "when to call its body again, or it times out", Status.QUEUED
    POLL_AGAIN = (WAITING,), UNSENT, "when to publish it"

    # Something else runs an outside job. Its runs have no message and no lease.
    AWAIT_REPORT = (NEW, OUTSIDE), OUTSIDE, "when it is missed, unless a report has come"
    AWAIT_END = (OUTSIDE,), OUTSIDE, "when it times out, unless its end is reported", Status.RUNNING

    # A plain Celery task has sent a message itself, or reaches a worker after it was recorded as `sent`.
    AWAIT_RETRY = (UNSENT,), SENT, "when its countdown is over, and its message may be checked for loss"
    AWAIT_REPLACEMENT = (RUNNING,), SENT, "when to check on the tasks that replaced it", Status.QUEUED
    REOPEN = (DONE,), SENT, "when to check whether its message is lost", Status.QUEUED

    def __init__(self, sources: tuple[str, ...], target: Stage, due_at_means: str, status: Status | None = None):
        self.sources = sources
        self.target = target
        self.due_at_means = due_at_means
        self.status = status

    def apply(self, work: Work, due_at: datetime, final_status: Status | None = None) -> None:
        """Make the transition on a row that is locked or new. A transition to `done` needs a `final_status`."""
        if work.stage not in self.sources:
            kind = "run" if isinstance(work, Run) else "part"
            raise IllegalTransitionError(f'{kind} {work.id} is in the stage "{work.stage}", so it cannot {self.name}')
        vars(work).update(self.changes(due_at, final_status))

    def update(
        self, rows: QuerySet[Any], due_at: datetime | Expression, final_status: Status | None = None, **others: Any
    ) -> int:
        """Make the transition with one UPDATE, on the rows that are still in a source stage. Returns their number."""
        return rows.filter(stage__in=self.sources).update(**self.changes(due_at, final_status), **others)

    def changes(self, due_at: Any, final_status: Status | None = None) -> dict[str, Any]:
        """The columns to write. A caller that writes its own SQL must also require a stage among `sources`."""
        if (self.target is DONE) != (final_status is not None):
            raise IllegalTransitionError(f"{self.name} takes {'no' if final_status else 'a'} final status")
        changes = {"stage": self.target, "due_at": due_at}
        if status := final_status or self.status:
            changes["status"] = status
        return changes
