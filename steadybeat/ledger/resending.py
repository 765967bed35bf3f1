"""Finds messages that the broker has lost.

Waiting long is no evidence, or a backlog would multiply messages. Evidence is an empty queue, or a later
message that has started. The run is then a suspect for a while, in which a worker may still report it.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from django.db.models import Max, Q, QuerySet

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger import database, finishing, nodes, pace, reaping
from steadybeat.ledger.leases import WORK_MODELS
from steadybeat.ledger.models import Job, Part, Run, Stage
from steadybeat.ledger.transaction import Transaction

BATCH = 2000
OVERTAKING_MARGIN = timedelta(seconds=2)
"""Several beats and workers reorder messages by less than this."""
_PLAIN = Q(job__executor__startswith=CELERY_PREFIX)


def find_lost_messages(depth_of: Callable[[str], int]) -> None:
    """One round, given a way to ask the broker how many messages a queue holds."""
    now = database.now()
    _settle_suspects(now)
    for model in WORK_MODELS:
        unclaimed = model.objects.filter(stage__in=[Stage.SENT, Stage.SENDING], due_at__lte=now)
        for queue, priority in unclaimed.values_list("queue", "priority").distinct():
            suspects = unclaimed.filter(queue=queue, priority=priority)
            if depth_of(queue):
                suspects = suspects.filter(_overtaken(queue, priority, now) | _never_to_be_claimed(queue))
            _suspect(suspects, now)


def _suspect(found: QuerySet[Run] | QuerySet[Part], now: datetime) -> None:
    # Giving up a plain task raises an alert, where a needless resend costs one message.
    batches = [(found, 2 * pace.heartbeat())]
    if found.model is Run:
        batches = [(found.exclude(_PLAIN), 2 * pace.heartbeat()), (found.filter(_PLAIN), pace.lease() / 2)]
    for rows, benefit in batches:
        ids = list(rows.values_list("id", flat=True)[:BATCH])
        still = found.model.objects.filter(pk__in=ids, stage__in=[Stage.SENT, Stage.SENDING], due_at__lte=now)
        still.update(stage=Stage.SUSPECT, due_at=now + benefit)


def _settle_suspects(now: datetime) -> None:
    due = Q(stage=Stage.SUSPECT, due_at__lte=now)
    for rows in (Run.objects.filter(due).exclude(_PLAIN), Part.objects.filter(due)):
        ids = list(rows.values_list("id", flat=True)[:BATCH])
        rows.model.objects.filter(due, pk__in=ids).update(stage=Stage.UNSENT)
    if nodes.database_has_been_steady(now):
        reaping.for_each_run(Run.objects.filter(due, _PLAIN), _give_up)


def _give_up(txn: Transaction, job: Job, run: Run) -> None:
    what = (
        "its message left the broker without reaching a Steadybeat worker"
        if run.sends
        else "beat was cut off while sending it"
    )
    reason = f"{what}; a plain Celery task is never sent twice"
    finishing.finish(txn, job, run, Outcome(Status.LOST, reason=reason))


def _overtaken(queue: str, priority: int, now: datetime) -> Q:
    # Only a first send is a witness: a resent run may have started from its older message.
    recent = Q(stage__in=[Stage.RUNNING, Stage.DONE], due_at__gte=now - pace.lease() / 2)
    witnesses = Q(recent, queue=queue, priority=priority, sends=1, started_at__isnull=False)
    latest = [model.objects.filter(witnesses).aggregate(at=Max("sent_at"))["at"] for model in WORK_MODELS]
    return Q(sent_at__lt=max(filter(None, latest)) - OVERTAKING_MARGIN) if any(latest) else Q(pk=None)


def _never_to_be_claimed(queue: str) -> Q:
    return Q(pk=None) if queue in nodes.known_queues() else Q(stage=Stage.SENDING)
