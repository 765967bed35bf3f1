"""Puts what people do in Flower into the audit trail. Stopping a run is a cancel, as in the console."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from django import db
from django.db.models import Q

from steadybeat.executors.outcome import UNFINISHED, Status
from steadybeat.executors.text import shortened, storable_text
from steadybeat.ledger import operations
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Part, Run
from steadybeat.ledger.transaction import transaction
from steadybeat.tasks.broker import messages

logger = logging.getLogger(__name__)

LONGEST_DETAIL = 255
REVOKED = "task revoked"
TERMINATED = "task terminated"
ABORTED = "task aborted"


class Act(NamedTuple):
    action: str
    subject: str
    """What the request's address names."""


ACTS = {
    "abort": Act(ABORTED, "id"),
    "revoke": Act(REVOKED, "id"),
    "apply": Act("task sent", "task"),
    "async apply": Act("task sent", "task"),
    "send": Act("task sent", "task"),
    "rate limit": Act("rate limit set", "task"),
    "time limit": Act("time limit set", "task"),
    "shut down": Act("worker shut down", "worker"),
    "restart pool": Act("pool restarted", "worker"),
    "grow pool": Act("pool grown", "worker"),
    "shrink pool": Act("pool shrunk", "worker"),
    "autoscale pool": Act("autoscaling set", "worker"),
    "add consumer": Act("consumer added", "worker"),
    "cancel consumer": Act("consumer cancelled", "worker"),
}
"""By the purpose of Flower's handler."""


def cancel_runs(actor: str, action: str, task_id: str) -> bool:
    """Cancel the runs that stopping this task would end, and return whether there were any.

    Call it before Celery is told: a worker that ended a run first would record a reason that names nobody.
    """
    if not (parsed := messages.ledger_id(task_id)):
        return False
    # As in Celery, a revoke alone does not stop what has started.
    statuses = [Status.QUEUED] if action == REVOKED else UNFINISHED
    has_cancelled = False
    # A task may carry other runs than the one whose id it has: a later attempt, or those that its process took next.
    for run_id, status in Run.objects.filter(Q(pk=parsed) | Q(task_id=parsed)).values_list("pk", "status"):
        if status in statuses:
            with suppress(NotFoundError, RefusedError):  # It has ended meanwhile.
                operations.cancel(run_id, actor=actor)
                has_cancelled = True
    return has_cancelled


def record(actor: str, action: str, detail: Mapping[str, str]) -> None:
    """For an act that has been sent. That cannot be undone, so a database error is only logged."""
    stored = {key: shortened(storable_text(value), LONGEST_DETAIL) for key, value in detail.items()}
    try:
        run = _run_of(detail.get("id"))
        with transaction() as txn:
            txn.audit(actor, action, run and run.job, **stored, **({"run": str(run.id)} if run else {}))
    except db.Error as error:
        logger.error("Flower: the audit trail lacks %r by %s, %s: %s", action, actor, stored, error)


def _run_of(task_id: str | None) -> Run | None:
    if not (parsed := messages.ledger_id(task_id)):
        return None
    run_id = Part.objects.filter(pk=parsed).values_list("run_id", flat=True).first() or parsed
    return Run.objects.select_related("job").filter(pk=run_id).first()
