"""Runs the alert duties in beats and, while no beat is alive, in workers."""

import atexit
import os
import threading
from contextlib import suppress
from datetime import datetime
from typing import Any

from celery import current_app
from django import db
from django.core import checks

from steadybeat.alerts import platform
from steadybeat.alerts.delivery import channels, due, outbox
from steadybeat.alerts.delivery.dispatcher import Dispatcher
from steadybeat.alerts.rules import deadlines, followup, overdue, stale, workflows
from steadybeat.alerts.rules.database_down import DatabaseWatch
from steadybeat.config import ConfigError
from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import custom_schedulers, handover
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs import channel_names
from steadybeat.ledger.models import Node, NodeKind
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.tasks.broker import messages
from steadybeat.tasks.sentry import client
from steadybeat.tasks.worker import shutdown

EXIT_TIMEOUT_SECONDS = 5


def check_options() -> None:
    """Raises ConfigError for an alert or Sentry option that would stop a beat or a worker."""
    _checked_channels()
    client.check_dsn()


def _checked_channels() -> list[channels.Channel]:
    # Reading an option raises ConfigError if it is invalid.
    platform.grace_period()
    outbox.gather_window()
    outbox.digest_interval(1)
    return channels.configured()


def check_configuration(**_: Any) -> list[checks.CheckMessage]:
    try:
        check_options()
    except ConfigError as error:
        return [checks.Error(str(error), id="steadybeat.E100")]
    return []


class BridgedSchedulers:
    """Implements `platform.OtherSchedulers` from what the bridge has recorded."""

    def last_seen_at(self) -> datetime | None:
        return custom_schedulers.other_beat_seen_at()

    def own_periodic_tasks(self) -> bool:
        return Mirror.objects.exists() and not handover.current().since

    def stopped_second_beats(self, now: datetime) -> list[platform.SecondBeat]:
        stopped = [each for each in custom_schedulers.expected_beside() if not each.is_alive(now)]
        return [platform.SecondBeat(each.name, each.loss, each.last_seen_at) for each in stopped]


class AlertDuties:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._default_queue = messages.default_queue(current_app)
        self._pid = os.getpid()
        self._channels = _checked_channels()
        self._dispatcher = Dispatcher(self._channels, node.pk)
        self._database_watch = DatabaseWatch(self._channels, node)
        self._is_active = node.role == NodeKind.BEAT
        self._has_applied_defaults = False

    def start(self, stopping: threading.Event) -> None:
        """Start the thread that alerts on a database outage, and finish sending alerts at exit."""
        watch = self._database_watch.watch
        threading.Thread(target=watch, args=[stopping], name="steadybeat-database-watch", daemon=True).start()
        atexit.register(self._finish_sending)

    def check_conditions(self) -> None:
        """Poll for the problems that have no due time, such as missing beats or workers and overdue jobs."""
        live = nodes.snapshot()
        self._database_watch.refresh(live)
        self._is_active = self._node.role == NodeKind.BEAT or not live.beats
        if self._node.role == NodeKind.BEAT and not self._has_applied_defaults:
            channel_names.record(self._node)
            stale.apply_project_default()
            deadlines.apply_project_default()
            self._has_applied_defaults = True
        # A stopping worker may outlive its beat until its last run ends, and must not report that beat as missing.
        if self._is_active and not shutdown.has_begun():
            platform.check(self._node, live, BridgedSchedulers())
        if self._is_active and self._can_detect_lateness(live.now):
            overdue.sweep(live, self._default_queue)

    def process_due(self) -> bool:
        """Send the due alerts, and run the due follow-ups and checks. Returns True if more are due."""
        self._dispatcher.record_results()
        if not self._is_active:
            return False
        pending = due.check()
        # Deliveries come first, so that an error in another duty cannot delay them.
        has_more = pending.deliveries and self._dispatcher.dispatch()
        has_more |= pending.follow_ups and followup.follow_up(self._default_queue)
        has_more |= pending.stale_checks and self._can_detect_lateness(database.now()) and stale.sweep()
        has_more |= pending.deadlines and deadlines.sweep()
        has_more |= pending.failed_steps and workflows.sweep()
        return has_more

    def _can_detect_lateness(self, now: datetime) -> bool:
        """False for one lease after a start or an outage, so that other processes can connect and catch up."""
        node = self._node
        if shutdown.has_begun() or not node.steady_since:
            return False
        # Until the first heartbeat after an outage, `steady_since` is still the time from before it.
        return now - node.seen_at <= nodes.lease() / 2 and now - node.steady_since >= nodes.lease()

    def prune(self) -> bool:
        return self._is_active and followup.prune([channel.name for channel in self._channels])

    def _finish_sending(self) -> None:
        """Wait for sends in progress and record their results. An alert with no recorded result would be sent again."""
        if os.getpid() == self._pid:
            self._dispatcher.wait(EXIT_TIMEOUT_SECONDS)
            with suppress(db.Error), database.own_connection():
                self._dispatcher.record_results()
