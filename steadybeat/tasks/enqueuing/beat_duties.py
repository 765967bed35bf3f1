"""Beat's hints for enqueued runs: for those whose delay has ended, and for those whose own hint was lost."""

import time
from collections.abc import Sequence

from celery import Celery

from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued.sweeping import Sweeper
from steadybeat.ledger.models import Job
from steadybeat.tasks.broker.monitor import BrokerMonitor
from steadybeat.tasks.broker.publisher import BrokerDownError, Publisher
from steadybeat.tasks.enqueuing.rate_waiters import RateWaiters

HINT_SECONDS = 0.25
BUSY_HINT_SECONDS = 5
"""A queue that has messages probably has a hint among them, so it gets one less often."""
COUNT_SECONDS = 0.5
"""How often the jobs' counts are brought up to date during a drain."""


class EnqueuedDuties:
    def __init__(self, app: Celery, broker: BrokerMonitor) -> None:
        self._broker = broker
        self._publisher = Publisher(app)
        self._sweeper = Sweeper()
        self._rates = RateWaiters(self._publisher, broker, self.hint_for)
        self._hinted_at: dict[str, float] = {}
        self._count_at = 0.0

    def sweep(self) -> bool:
        if updates_counts := time.monotonic() >= self._count_at:
            self._count_at = time.monotonic() + COUNT_SECONDS
        waiting, outgoing = self._sweeper.sweep(
            admits_plain_tasks=not self._broker.down_since, updates_counts=updates_counts
        )
        waiting = [job for job in waiting if self._unhinted_for(self._publisher.queue_of_executor(job)) >= HINT_SECONDS]
        try:
            self._publisher.send(outgoing)
            for queue in self._served_queues(waiting, self._publisher):
                if self._unhinted_for(queue) >= BUSY_HINT_SECONDS or self._publisher.is_empty(queue):
                    self._hint(queue, self._publisher)
        except BrokerDownError as error:
            self._broker.report_down(error)
        return self._rates.serve() or bool(outgoing)

    def hint_for(self, jobs: Sequence[Job], publisher: Publisher) -> None:
        """Called by the firing loop, with its own publisher."""
        startable = [job for job in jobs if job.starts_enqueued_runs and not job.is_plain_task]
        try:
            for queue in self._served_queues(startable, publisher):
                self._hint(queue, publisher)
        except BrokerDownError as error:
            self._broker.report_down(error)

    def _served_queues(self, jobs: Sequence[Job], publisher: Publisher) -> set[str]:
        """Hints would pile up in a queue that no worker serves."""
        if not jobs or self._broker.down_since:
            return set()
        return set(map(publisher.queue_of_executor, jobs)) & nodes.served_queues(database.now())

    def _unhinted_for(self, queue: str) -> float:
        return time.monotonic() - self._hinted_at.get(queue, 0)

    def _hint(self, queue: str, publisher: Publisher) -> None:
        self._hinted_at[queue] = time.monotonic()
        publisher.send_hint(queue)
