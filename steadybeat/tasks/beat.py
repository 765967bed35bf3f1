"""The beat scheduler. Any number may run at once; each takes what is due and not yet taken."""

import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from celery import beat
from django import db

from steadybeat.ledger import nodes, pace
from steadybeat.ledger.bridge import entry_jobs
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, Role
from steadybeat.ledger.runs import firing, outbox, pauses, startup
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.upkeep import due, edits, pruning, reaping, rollups, unreadable
from steadybeat.tasks import probes
from steadybeat.tasks.alerting import AlertDuties
from steadybeat.tasks.bridge import beat_schedule, tenancy
from steadybeat.tasks.bridge.other_beats import refusals
from steadybeat.tasks.broker.monitor import BrokerWatch
from steadybeat.tasks.broker.publisher import BrokerDownError, Publisher
from steadybeat.tasks.preflight import check_database, start_up_or_exit
from steadybeat.tasks.schedulers import DeclarationWatch
from steadybeat.tasks.sentry import client, reporting
from steadybeat.tasks.upkeep import ThrottledErrorLog, Upkeep

LONGEST_SLEEP = 0.25
CONTENDED_SLEEP = 0.01
"""Something is due, but another process has it locked."""
BRISK_SLEEP = 0.02
"""While a second-delay job with a delay under the longest sleep is cycling."""


class LedgerScheduler(beat.Scheduler):
    fires_from_ledger = True
    """How the bridge tells this scheduler from all others."""

    def setup_schedule(self) -> None:
        # Celery's own handler would build a second scheduler in order to close it.
        _on_stop_signals(lambda: sys.exit(0))
        self.max_interval = 1  # Only tells Celery how long a silence means a stalled beat.
        self.last_tick = time.monotonic()
        """When a tick last ended, with or without the database."""
        self.node = Node(role=Role.BEAT, name=f"beat@{socket.gethostname()}:{os.getpid()}")
        self._upkeep = Upkeep()
        self._complaints = ThrottledErrorLog("Firing")
        self._waits = firing.Waits(0, 0)
        self._next_pulse = self._brisk_until = 0.0
        self._startup_is_settled = False
        with start_up_or_exit(self.app):
            self._courier = Publisher(self.app)
            self._broker = BrokerWatch(self.app)
            self._start()
        # Looking through all that was imported would hold up a tick for tens of milliseconds.
        gc.freeze()
        # After each of its round trips, a tick may wait this long for an upkeep thread. Python's default is 5 ms.
        sys.setswitchinterval(0.001)
        self._upkeep.start()

    def _start(self) -> None:
        """A beat's start-up steps, in order, and then its recurring duties. An exception stops the beat."""
        app = self.app
        node = self.node
        stopping = self._upkeep.stopping

        with database.own_connection():
            check_database()
        refusals.refuse_to_start(app)
        database.with_retries(lambda: startup.announce_beat(node), purpose="start beat")
        client.start(in_worker=False)
        alerts = AlertDuties(node)
        alerts.start(stopping)
        declarations = DeclarationWatch(node)
        declarations.declare_schedulers()
        entries = beat_schedule.read(app)
        rows = None
        if tenancy.has_rows():
            from steadybeat.tasks.bridge import duties  # It imports django-celery-beat's models.

            rows = duties.Duties(node)
            entries = duties.start(app, rows, entries)
        invalid_entries = beat_schedule.declare(app, declarations, entries)
        probes.start(node, stopping, last_progress=lambda: self.last_tick, has_started=lambda: True)

        # Intervals are in seconds. Each lane is one thread.
        every = self._upkeep.every
        heartbeat = pace.heartbeat().total_seconds()

        every(0.25, self._settle_startup)
        every(0.5, lambda: due.has_edits() and edits.follow(self._courier.queues_of))
        every(1, lambda: due.has_paused_slots() and pauses.skip_due_slots())
        every(min(1, heartbeat), lambda: due.may_need_reaping() and reaping.reap())
        every(heartbeat, declarations.check)  # Even with no schedulers of its own, to notice vanished ones.
        if invalid_entries:
            every(heartbeat, partial(entry_jobs.flag, invalid_entries))

        every(0.25, self._broker.look, lane="broker")
        every(60, self._broker.forget_dead_nodes, lane="broker")

        if slug := reporting.beat_monitor_slug():
            every(heartbeat, reporting.BeatMonitor(node, slug).check_in, lane="alerts")
        every(2 * heartbeat, alerts.check_conditions, lane="alerts")
        every(0.5, alerts.process_due, lane="alerts")
        every(600, alerts.prune, lane="alerts")

        if rows:
            every(1, partial(duties.reconnecting, rows.reconcile), lane="bridge")
            every(1, partial(duties.reconnecting, rows.write_back), lane="bridge")

        every(1, lambda: due.has_prunable_jobs() and pruning.prune(), lane="pruning")
        every(1, lambda: due.has_part_sweeps() and pruning.sweep_parts(), lane="pruning")
        every(600, unreadable.review_policies, lane="pruning")
        every(600, pruning.prune_records, lane="pruning")
        if beat_schedule.needs_result_cleanup(app):
            every(3600, partial(beat_schedule.clean_up_results, app), lane="pruning")
        every(5, rollups.fold, lane="pruning")

    def tick(self, *_: Any, **__: Any) -> float:
        try:
            with database.own_connection():
                return self._tick()
        except Exception as error:
            self._complaints.log(error)
            return LONGEST_SLEEP
        finally:
            self.last_tick = time.monotonic()

    def close(self) -> None:
        if hasattr(self, "node"):
            self._upkeep.stop()
            with suppress(db.Error), database.own_connection():
                nodes.report_stopped(self.node)

    @property
    def info(self) -> str:
        return f"    . ledger -> {database.connection().vendor}"

    def _tick(self) -> float:
        expected = self._waits
        parcels = firing.fire_due_jobs() if expected.job <= LONGEST_SLEEP else []
        self._send(parcels)
        if expected.outbox <= LONGEST_SLEEP and not self._broker.down_since:
            self._send(unsent := outbox.take_due())
            parcels += unsent
        self._pulse()
        self._waits = firing.look_ahead()
        wait = self._waits.job if self._broker.down_since else min(self._waits)
        if wait <= 0:
            return CONTENDED_SLEEP if min(expected) <= 0 and not parcels else 0
        return min(wait, BRISK_SLEEP if time.monotonic() < self._brisk_until else LONGEST_SLEEP)

    def _send(self, parcels: Sequence[Outgoing]) -> None:
        if not parcels or self._broker.down_since:
            return
        try:
            self._courier.send(parcels)
        except BrokerDownError as error:
            self._broker.report_down(error)
        delays = (job.timetable.delay for job, _ in parcels if job.is_second_delay and not job.problem)
        if any(delay is not None and delay.total_seconds() < LONGEST_SLEEP for delay in delays):
            self._brisk_until = time.monotonic() + 2

    def _pulse(self) -> None:
        # Written by the tick itself, so that a beat whose ticks stall does not count as alive.
        if time.monotonic() >= self._next_pulse:
            nodes.report_alive(self.node, broker_down_since=self._broker.down_since, queue_depths=self._broker.depths)
            self._next_pulse = time.monotonic() + pace.heartbeat().total_seconds()

    def _settle_startup(self) -> None:
        self._startup_is_settled = self._startup_is_settled or startup.settle_startup(self.node)


def finish_tick_on_shutdown(sender: Any, **_: Any) -> None:
    """Celery's own handler exits in mid-tick, which could leave a plain task's send in doubt."""
    if isinstance(sender.scheduler, LedgerScheduler):
        _on_stop_signals(sender.stop)


def _on_stop_signals(stop: Callable[[], object]) -> None:
    def handle(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, handle)
