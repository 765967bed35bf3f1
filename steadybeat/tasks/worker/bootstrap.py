"""Joins Steadybeat to any Celery worker of a project that has it installed."""

from contextlib import suppress
from typing import Any

from celery import Celery
from celery import signals as celery_signals
from django import db

from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes, pace
from steadybeat.ledger.db import connection_pool, database, fork_guard
from steadybeat.ledger.models import Node, Role
from steadybeat.tasks import lifecycle
from steadybeat.tasks.broker import own_queue
from steadybeat.tasks.compat import celery
from steadybeat.tasks.execution import green_pools
from steadybeat.tasks.plain import attempt
from steadybeat.tasks.preflight import check_migrations_if_reachable, start_up_or_exit
from steadybeat.tasks.upkeep import Upkeep
from steadybeat.tasks.worker import spawning
from steadybeat.tasks.worker.heartbeat import Heartbeat
from steadybeat.tasks.worker.intake import connection_check, reconnecting
from steadybeat.tasks.worker.intake.bootstep import Intake
from steadybeat.tasks.worker.intake.heartbeat_watch import HeartbeatWatch
from steadybeat.tasks.worker.killed_tasks import KilledTasks
from steadybeat.tasks.worker.pool_watchdog import PoolWatch


class WorkerServices:
    """Steadybeat's part in one worker's main process."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._node = Node(role=Role.WORKER, name=worker.hostname, executors=sorted(registry.executors))
        self._upkeep = Upkeep()
        self._heartbeat = Heartbeat(worker, self._node)
        self._casualties = KilledTasks(worker.hostname, self._heartbeat.executing)

    def start(self) -> None:
        app, upkeep = self._worker.app, self._upkeep
        self._node.concurrency = self._worker.concurrency or 0
        own_queue.serve(self._worker, self._node, upkeep)
        if "prefork" in self._worker.pool_cls.__module__:
            fork_guard.enable()
        interval = pace.heartbeat().total_seconds()
        upkeep.every(interval, HeartbeatWatch(self._worker, self._heartbeat.beat).beat, lane="heartbeat")
        upkeep.every(interval, PoolWatch(self._worker, self._heartbeat.executing).look, lane="heartbeat")
        upkeep.every(interval, self._heartbeat.report_reserved)
        upkeep.every(0.1, self._heartbeat.report_changes)
        upkeep.every(0.1, self._casualties.record)
        upkeep.every(interval, self._heartbeat.stand_in_for_beat)
        # A worker that starts before the database does registers with a later heartbeat.
        with suppress(*database.OUTAGES), database.own_connection():
            check_migrations_if_reachable()
            self._heartbeat.beat()
        lifecycle.worker_started.send(None, app=app, node=self._node, upkeep=upkeep)
        database.close_own_connection()  # This thread needs none until the end, and connections may be few.
        upkeep.start()
        if self._worker.pool_cls.is_green:
            green_pools.repeat_on_a_real_thread(interval / 4, self._stand_in_for_greenlets)

    def _stand_in_for_greenlets(self) -> None:
        if not self._upkeep.stopping.is_set():
            self._heartbeat.stand_in_for_greenlets()

    def stop(self) -> None:
        lifecycle.worker_stopped.send_robust(None, app=self._worker.app, node=self._node)
        self._upkeep.stop()
        with suppress(db.Error), database.own_connection():
            self._casualties.record()
            nodes.report_stopped(self._node)


_presences: dict[Any, WorkerServices] = {}
_watched_apps: list[Celery] = []


def _watch_tasks(app: Celery) -> None:
    attempt.watch_tasks(app)
    connection_check.watch_tasks(app)
    _watched_apps.append(app)


@celery_signals.worker_init.connect
def _load(sender: Any, **_: Any) -> None:
    with start_up_or_exit(sender.app):
        _watch_tasks(sender.app)
        sender.app.steps["consumer"].add(Intake)


@celery_signals.worker_process_init.connect
def _load_if_spawned(**_: Any) -> None:
    if not _watched_apps:
        app = celery.current_app()
        with start_up_or_exit(app):
            _watch_tasks(app)
            spawning.complete_process(app)


@celery_signals.celeryd_after_setup.connect
def _start(instance: Any, **_: Any) -> None:
    with start_up_or_exit(instance.app):
        reconnecting.install(instance.consumer)
        spawning.prepare_worker(instance)
        if instance.pool_cls.is_green:
            green_pools.prepare_worker()
            celery_signals.task_prerun.connect(_share_connections)
        if instance.app.connection_for_read().transport.driver_type == "redis":
            from steadybeat.tasks.broker import redis_qos  # Importing the Redis client takes a tenth of a second.

            redis_qos.install()
        _presences[instance] = WorkerServices(instance)
        _presences[instance].start()


def _share_connections(**_: Any) -> None:
    connection_pool.use_in_this_thread()


@celery_signals.worker_shutdown.connect
def _stop(sender: Any, **_: Any) -> None:
    if presence := _presences.pop(sender, None):
        presence.stop()
