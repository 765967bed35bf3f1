"""Joins Steadybeat to any Celery worker of a project that has it installed."""

from contextlib import suppress
from typing import Any

from celery import signals as celery_signals
from django import db
from kombu import Exchange

from steadybeat.executors.registry import registry
from steadybeat.ledger import database, forks, nodes, pace
from steadybeat.ledger.models import Node, Role
from steadybeat.tasks import messages, plain, signals
from steadybeat.tasks.casualties import Casualties
from steadybeat.tasks.heartbeat import Heartbeat
from steadybeat.tasks.pool_watch import PoolWatch
from steadybeat.tasks.preflight import start_up_or_exit
from steadybeat.tasks.upkeep import Upkeep


class _Presence:
    """Steadybeat's part in one worker's main process."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._node = Node(role=Role.WORKER, name=worker.hostname, executors=sorted(registry.executors))
        self._upkeep = Upkeep()
        self._heartbeat = Heartbeat(worker, self._node)
        self._casualties = Casualties(worker.hostname, self._heartbeat.executing)

    def start(self) -> None:
        app, upkeep = self._worker.app, self._upkeep
        self._node.concurrency = self._worker.concurrency or 0
        # Celery would bind it to the default exchange, where Redis keeps a binding for ever.
        app.amqp.queues.select_add(messages.own_queue(self._node.own_queue)).exchange = Exchange("")
        if "prefork" in self._worker.pool_cls.__module__:
            forks.expect()
        interval = pace.heartbeat().total_seconds()
        upkeep.every(interval, self._heartbeat.beat, lane="heartbeat")
        upkeep.every(interval, PoolWatch(self._worker, self._heartbeat.executing).look, lane="heartbeat")
        upkeep.every(interval, self._heartbeat.report_reserved)
        upkeep.every(0.1, self._heartbeat.report_changes)
        upkeep.every(0.1, self._casualties.record)
        upkeep.every(interval, self._heartbeat.stand_in_for_beat)
        # A worker that starts before the database does registers with a later heartbeat.
        with suppress(db.Error), database.own_connection():
            self._heartbeat.beat()
        signals.worker_started.send(None, app=app, node=self._node, upkeep=upkeep)
        upkeep.start()

    def stop(self) -> None:
        signals.worker_stopped.send_robust(None, app=self._worker.app, node=self._node)
        self._upkeep.stop()
        with suppress(db.Error), database.own_connection():
            self._casualties.record()
            nodes.report_stopped(self._node)


def _outlive_lost_connections(consumer: Any) -> None:
    """Celery closes a broken connection twice. On Redis, with messages in hand, the second time can end the worker."""
    recover = consumer.on_connection_error_after_connected

    def recover_safely(error: Exception) -> None:
        close = consumer.connection.close

        def close_what_is_left() -> None:
            with suppress(AttributeError):
                close()

        consumer.connection.close = close_what_is_left
        recover(error)

    consumer.on_connection_error_after_connected = recover_safely


_presences: dict[Any, _Presence] = {}


@celery_signals.worker_init.connect
def _load(sender: Any, **_: Any) -> None:
    with start_up_or_exit(sender.app):
        plain.watch_tasks(sender.app)


@celery_signals.celeryd_after_setup.connect
def _start(instance: Any, **_: Any) -> None:
    with start_up_or_exit(instance.app):
        _outlive_lost_connections(instance.consumer)
        if instance.app.connection_for_read().transport.driver_type == "redis":
            from steadybeat.tasks import redis_receipts  # Importing the Redis client takes a tenth of a second.

            redis_receipts.install()
        _presences[instance] = _Presence(instance)
        _presences[instance].start()


@celery_signals.worker_shutdown.connect
def _stop(sender: Any, **_: Any) -> None:
    if presence := _presences.pop(sender, None):
        presence.stop()
