"""Runs the alert duties in beats and, while no beat is alive, in workers."""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.worker import state as worker_state
from django import db
from django.core import checks
from django.dispatch import receiver

from steadybeat.alerts import channels, followup, outbox, outcomes, overdue, platform, stale
from steadybeat.alerts.database_watch import DatabaseWatch
from steadybeat.alerts.dispatcher import Dispatcher
from steadybeat.config import ConfigError
from steadybeat.ledger import database, nodes, pace
from steadybeat.ledger import signals as ledger_signals
from steadybeat.ledger.models import Node, Role
from steadybeat.tasks import sentry, sentry_client, signals  # noqa: F401 - sentry connects its own receivers
from steadybeat.tasks.upkeep import Upkeep

DISPATCH_SECONDS = 0.5
LAST_WORDS_SECONDS = 5

ledger_signals.run_finished.connect(outcomes.on_run_finished)
ledger_signals.job_changed.connect(outcomes.on_job_changed)


def check_options() -> None:
    """Raises ConfigError for an option of the alerts or of Sentry that would stop a beat or a worker."""
    _checked_channels()
    sentry_client.check_dsn()


def _checked_channels() -> list[channels.Channel]:
    platform.patience(), outbox.gathering(), outbox.rest_after(1)
    return channels.configured()


@checks.register("steadybeat")
def _system_check(**_: Any) -> list[checks.CheckMessage]:
    try:
        check_options()
    except ConfigError as error:
        return [checks.Error(str(error), id="steadybeat.E100")]
    return []


@receiver([signals.beat_started, signals.worker_started])
def _start(node: Node, upkeep: Upkeep, **_: Any) -> None:
    _Duties(node).plan(upkeep)


class _Duties:
    def __init__(self, node: Node) -> None:
        self._node, self._pid = node, os.getpid()
        self._channels = _checked_channels()
        self._dispatcher = Dispatcher(self._channels, node.pk)
        self._database_watch = DatabaseWatch(self._channels, node)
        self._is_on_duty = node.role == Role.BEAT
        self._has_adopted_defaults = False

    def plan(self, upkeep: Upkeep) -> None:
        def every(seconds: float, duty: Callable[[], object]) -> None:
            upkeep.every(seconds, lambda: self._is_on_duty and duty(), lane="alerts")

        heartbeat = pace.heartbeat().total_seconds()
        upkeep.every(heartbeat, self._keep_up, lane="alerts")
        upkeep.every(DISPATCH_SECONDS, self._dispatcher.settle, lane="alerts")
        every(DISPATCH_SECONDS, self._dispatcher.dispatch)
        every(heartbeat, followup.follow_up)
        every(heartbeat, self._check_platform)
        every(2 * heartbeat, self._sweep)
        every(600, lambda: followup.prune([channel.name for channel in self._channels]))
        watch = self._database_watch.watch
        threading.Thread(target=watch, args=[upkeep.stopping], name="steadybeat-database-watch", daemon=True).start()
        atexit.register(self._finish_sending)

    def _keep_up(self) -> None:
        self._database_watch.keep_up()
        if self._node.role == Role.WORKER:
            self._is_on_duty = not nodes.live(Role.BEAT, database.now()).exists()
        elif not self._has_adopted_defaults:
            stale.adopt_project_default()
            self._has_adopted_defaults = True

    def _check_platform(self) -> None:
        if not _is_winding_down():
            platform.check(self._node)

    def _sweep(self) -> bool:
        # After a start or an outage, the others get a lease's time to arrive and to catch up.
        since = self._node.steady_since
        if _is_winding_down() or not since or database.now() - since < pace.lease():
            return False
        overdue.sweep()
        return stale.sweep()

    def _finish_sending(self) -> None:
        """A message that is left in doubt would be sent again."""
        if os.getpid() == self._pid:
            self._dispatcher.wait(LAST_WORDS_SECONDS)
            with suppress(db.Error), database.own_connection():
                self._dispatcher.settle()


def _is_winding_down() -> bool:
    """A worker that was told to stop may outlast its beat by as long as its last run takes."""
    return worker_state.should_stop is not None or worker_state.should_terminate is not None
