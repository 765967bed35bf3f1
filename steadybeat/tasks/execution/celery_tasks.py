"""The two Celery tasks that carry executors' work."""

import os
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import shared_task
from celery.exceptions import Ignore

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import registry
from steadybeat.ledger import pace
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import claiming, parts, postgres_fast_path
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.tasks.broker import messages
from steadybeat.tasks.execution import executor_run, follow_on


class RunFailed(Exception):
    """Tells Celery's monitors that a run failed. The ledger has the details."""


# Whatever the host's defaults: the ledger redelivers and records, so Celery must do neither.
_OPTIONS: dict[str, Any] = {
    "bind": True,
    "acks_late": False,
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    "throws": (RunFailed,),
}


@shared_task(name=messages.RUN_TASK, **_OPTIONS)
def run(task: Any) -> str:
    outcome = _execute(task, partial(_claim_run, task.request.shadow))
    if outcome.status is Status.FAILED:
        raise RunFailed(outcome.reason)
    return str(outcome.status)


@shared_task(name=messages.PART_TASK, **_OPTIONS)
def part(task: Any) -> None:
    _execute(task, parts.claim_part)


def _execute(task: Any, take: Callable[[uuid.UUID, Claimant], Claim | None]) -> Outcome:
    return executor_run.execute(task.app, _claim(task, take), partial(_claimant, task))


def _claim_run(job_name: str, run_id: uuid.UUID, claimant: Claimant) -> Claim | None:
    code_job = job_name if job_name in registry.hooks else ""
    claim = postgres_fast_path.claim(run_id, claimant, tuple(registry.executors), code_job)
    return claim or claiming.claim_run(run_id, claimant)


def _claimant(task: Any) -> Claimant:
    return Claimant(task.request.hostname, os.getpid(), executor_run.what_is_lacking, uuid.UUID(task.request.id))


def _claim(task: Any, take: Callable[[uuid.UUID, Claimant], Claim | None]) -> Claim:
    work_id, claimant = uuid.UUID(task.request.id), _claimant(task)
    try:
        claim = database.with_retries(
            lambda: take(work_id, claimant), purpose="claim a run", timeout=pace.lease().total_seconds()
        )
    except database.OUTAGES:
        raise Ignore from None  # It will be sent again; waiting on would keep the worker from shutting down.
    if claim is None:
        queue = (task.request.delivery_info or {}).get("routing_key") or ""
        follow_on.found_nothing_to_claim(task.app, work_id, claimant.worker, queue)
        raise Ignore
    return claim
