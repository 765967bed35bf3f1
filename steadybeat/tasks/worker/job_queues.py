"""`--job-queues`: makes a worker consume every queue that a job names, for installations with a single worker."""

import logging
from typing import Any

from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job

logger = logging.getLogger(__name__)

_is_enabled = False


def named_queues() -> set[str]:
    jobs = Job.objects.filter(retired_at=None, policy_json__contains='"queue":')
    policies = jobs.order_by().values_list("policy_json", flat=True).distinct()
    read = (Job(policy_json=text).policy for text in policies)
    return {each.queue for policy in read for each in (policy, *policy.steps.values()) if each.queue}


def serve_job_queues() -> None:
    """Turn the feature on. Call before the worker starts."""
    global _is_enabled
    _is_enabled = True


def is_enabled() -> bool:
    return _is_enabled


def select_at_start(app: Any) -> None:
    for name in database.with_retries(named_queues, purpose="read the jobs' queues"):
        app.amqp.queues.select_add(app.amqp.queues[name])


def consume_new(consumer: Any) -> None:
    """Jobs that are declared in code are stored by beat, which may start later than this worker."""
    for name in named_queues() - set(consumer.app.amqp.queues.consume_from):
        logger.info("Now also serving the queue %s.", name)
        consumer.call_soon(consumer.add_task_queue, name)
