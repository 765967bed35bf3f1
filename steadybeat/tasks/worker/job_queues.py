"""Has a worker serve every queue that a job names, where it is the only worker there is."""

import logging
from typing import Any

from celery import signals as celery_signals

from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from steadybeat.tasks import lifecycle
from steadybeat.tasks.upkeep import Upkeep

logger = logging.getLogger(__name__)

LOOK_SECONDS = 5


def named_queues() -> set[str]:
    jobs = Job.objects.filter(retired_at=None, policy_json__contains='"queue":')
    policies = jobs.order_by().values_list("policy_json", flat=True).distinct()
    return {queue for policy in policies if (queue := Job(policy_json=policy).policy.queue)}


def serve_job_queues() -> None:
    """Call before the worker starts."""
    follower = _Follower()
    lifecycle.worker_started.connect(follower.start, weak=False)
    celery_signals.worker_ready.connect(follower.attach, weak=False)


class _Follower:
    _consumer: Any = None

    def start(self, app: Any, upkeep: Upkeep, **_: Any) -> None:
        for name in database.with_retries(named_queues, purpose="read the jobs' queues"):
            app.amqp.queues.select_add(app.amqp.queues[name])
        # Jobs that are declared in code are stored by beat, which may start later than this worker.
        upkeep.every(LOOK_SECONDS, self._follow)

    def attach(self, sender: Any, **_: Any) -> None:
        self._consumer = sender

    def _follow(self) -> None:
        if consumer := self._consumer:
            for name in named_queues() - set(consumer.app.amqp.queues.consume_from):
                logger.info("Now also serving the queue %s.", name)
                consumer.call_soon(consumer.add_task_queue, name)
