"""Monitors the broker for a beat, on an upkeep thread so that firing never waits for it."""

import logging
import time
from datetime import datetime, timedelta

from celery import Celery
from django import db

from steadybeat.config.mode import is_standalone
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.upkeep import resending
from steadybeat.ledger.upkeep.resending import PlainResends
from steadybeat.tasks.broker.connection import BrokerLink, is_fully_supported
from steadybeat.tasks.broker.shared_queues import SharedQueues

logger = logging.getLogger(__name__)

RECOVERY_PERIOD = timedelta(seconds=2)
"""A full broker answers queries but refuses messages, so an outage ends only after this long with no failed publish."""


class BrokerMonitor:
    def __init__(self, app: Celery) -> None:
        self.down_since: datetime | None = None
        self.depths: dict[str, int] = {}
        self._default_queue: str = app.conf.task_default_queue
        self._shared_queues = SharedQueues(app)
        self._link = BrokerLink(app)
        self._plain_resends = _plain_resends(app)
        self._is_fully_supported = is_fully_supported(app)
        self._next_check = 0.0
        self._outage_began: datetime | None = None
        self._answered_at: datetime | None = None

    def report_down(self, error: BaseException) -> None:
        if not (began := self._outage_began):
            began = database.now()
            logger.warning("The broker is unreachable: %s. Runs wait in the outbox.", database.describe(error))
        self.down_since = began
        self._outage_began = began

    def check(self) -> None:
        """Probe the broker if it is down. If it is up, measure the queue depths and look for lost messages."""
        if self.down_since is None and time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + nodes.heartbeat_interval().total_seconds()
        try:
            queues = {self._default_queue, *nodes.known_queues()}
            self.depths = {queue: depth for queue in sorted(queues) if (depth := self._link.depth(queue)) is not None}
            if self.down_since:
                self.down_since = None
                self._answered_at = database.now()
            elif self._outage_began and self._answered_at and database.now() - self._answered_at >= RECOVERY_PERIOD:
                self._outage_began = None
                logger.warning("The broker is back.")
            resending.find_lost_messages(
                self._depth,
                self._plain_resends,
                is_exact=self._is_fully_supported,
                queues_of_others=self._shared_queues.find,
            )
            self._shared_queues.check_open_incidents()
        except db.Error:
            raise
        except Exception as error:
            self._link.reset()
            if not self._link.is_outage(error):
                raise
            self.report_down(error)

    def forget_dead_nodes(self) -> None:
        for node in nodes.delete_dead(database.now()):
            if node.queues and self._is_fully_supported and not self.down_since:
                self._link.purge(node.own_queue)

    def _depth(self, queue: str) -> int | None:
        return self._link.depth(queue) if queue else 0


def _plain_resends(app: Celery) -> PlainResends:
    if is_standalone():
        return PlainResends.ALL
    redelivers = app.connection_for_write().transport.driver_type in ("amqp", "sqs")
    return PlainResends.NONE if redelivers else PlainResends.RESERVED
