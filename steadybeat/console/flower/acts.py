"""Puts what people do in Flower into the audit trail. Stopping a run is a cancel, as in the console."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from django import db

from steadybeat.ledger.on_demand import celery_commands
from steadybeat.tasks.broker import messages

logger = logging.getLogger(__name__)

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
    """Returns whether the task had any. As in Celery, a revoke alone does not stop what has started."""
    parsed = messages.ledger_id(task_id)
    return bool(parsed and celery_commands.cancel_runs_of(parsed, even_if_running=action != REVOKED, actor=actor))


def record(actor: str, action: str, detail: Mapping[str, str]) -> None:
    """For an act that has been sent. That cannot be undone, so a database error is only logged."""
    try:
        celery_commands.record(action, detail, messages.ledger_id(detail.get("id")), actor=actor)
    except db.Error as error:
        logger.error("Flower: the audit trail lacks %r by %s, %s: %s", action, actor, detail, error)
