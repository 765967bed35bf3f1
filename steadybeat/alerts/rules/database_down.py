"""Tells the channels directly when the database is away, since the outbox is in it."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import psutil

from steadybeat.alerts import incidents, mutes, platform
from steadybeat.alerts.delivery import messages, outbox
from steadybeat.alerts.delivery.channels import Channel, select
from steadybeat.alerts.models import Alert, AlertState, Delivery, DeliveryState, Incident, Rule
from steadybeat.ledger import nodes, pace
from steadybeat.ledger.models import Node, Role
from steadybeat.ledger.models.run import ordered_id
from steadybeat.ledger.transaction import transaction

logger = logging.getLogger("steadybeat.alerts")

STEP_SECONDS = 0.5
SECOND_VOICE = 5
"""A worker cannot ask a distant beat whether it has spoken, so it waits this many times as long."""


@dataclass
class _Send:
    channel: Channel
    result: Future[str] | None = None
    attempts: int = 0
    retry_at: float = 0


@dataclass
class _Outage:
    id: uuid.UUID
    since: datetime
    alert: Alert
    sends: list[_Send] = field(default_factory=list)
    is_over: bool = False


class DatabaseWatch:
    """Watches its node's heartbeat from a thread that never touches the database, which may be frozen."""

    def __init__(self, channels: Sequence[Channel], node: Node) -> None:
        self._channels, self._node = select(channels, ()), node
        self._last_heartbeat: datetime | None = None
        self._silence = timedelta()
        self._outage: _Outage | None = None
        # As last seen in the database.
        self._is_spokesman = True
        self._relies_on_beat = node.role == Role.WORKER
        self._local_beat: int | None = None
        self._muted_until = datetime.now(UTC)

    def watch(self, stopping: threading.Event) -> None:
        # Steps are counted rather than the clock read, so that a process that was suspended blames nobody.
        while not stopping.wait(STEP_SECONDS):
            self.step(timedelta(seconds=STEP_SECONDS))

    def step(self, elapsed: timedelta) -> None:
        is_back = self._node.seen_at != self._last_heartbeat
        self._last_heartbeat = self._node.seen_at
        self._silence = timedelta() if is_back else self._silence + elapsed
        is_down = self._silence >= max(platform.grace_period(), pace.lease() / 2)
        if is_down and not self._outage and self._may_speak():
            self._outage = self._begin()
        if outage := self._outage:
            outage.is_over = not is_down
            for send in outage.sends if is_down else ():
                self._attempt(send, outage)

    def refresh(self, live: nodes.Snapshot) -> None:
        """While the database answers: learn who would speak, and put an outage that is over on record."""
        now, beats, workers = live
        self._is_spokesman = self._node in (*beats[:1], *workers[:1])
        self._relies_on_beat = bool(beats) and self._node.role == Role.WORKER
        place, _, pid = beats[0].name.rpartition(":") if self._relies_on_beat else ("", "", "")
        self._local_beat = int(pid) if place == f"beat@{socket.gethostname()}" else None
        mute = mutes.mute_of(None, now)
        self._muted_until = mute.until if mute else now
        outage = self._outage
        if outage and outage.is_over and all(send.result and send.result.done() for send in outage.sends):
            self._record(outage)
            self._outage = None

    def _may_speak(self) -> bool:
        """The oldest beat speaks. The oldest worker stands in, unless it can see that this beat still lives."""
        if self._local_beat:
            if psutil.pid_exists(self._local_beat):
                return False
        elif self._relies_on_beat and self._silence < SECOND_VOICE * platform.grace_period():
            return False
        is_muted = datetime.now(UTC) < self._muted_until or platform.is_ignored(Rule.DATABASE_DOWN)
        return self._is_spokesman and not is_muted

    def _begin(self) -> _Outage:
        now = datetime.now(UTC)
        summary = f"{self._node.name} has not reached the database for {incidents.roughly(self._silence)}."
        alert = Alert(subject="database", rule=Rule.DATABASE_DOWN, summary=summary, created_at=now)
        logger.warning("Alert: %s", messages.line(alert))
        return _Outage(ordered_id(now), now - self._silence, alert, [_Send(channel) for channel in self._channels])

    def _attempt(self, send: _Send, outage: _Outage) -> None:
        has_failed = send.result and send.result.done() and send.result.result()
        if not send.result or (has_failed and time.monotonic() >= send.retry_at):
            send.attempts += 1
            send.retry_at = time.monotonic() + outbox.backoff(send.attempts).total_seconds()
            send.result = send.channel.send(messages.compose([outage.alert], outage.id))

    def _record(self, outage: _Outage) -> None:
        """From here the outbox takes over: it sends what failed, and then the recovery."""
        alert = outage.alert
        with transaction() as txn:
            if Incident.objects.filter(pk=outage.id).exists():
                return
            incident = Incident(
                id=outage.id, subject=alert.subject, rules=[alert.rule], summary=alert.summary, opened_at=outage.since
            )
            alert.pk, alert.incident_id = None, incident.id
            alert.state = AlertState.ROUTED if outage.sends else AlertState.UNROUTED
            alert.save()
            for send in outage.sends:
                error = send.result.result() if send.result else ""
                txn.add(
                    Delivery,
                    alert_id=alert.pk,
                    channel=send.channel.name,
                    state=DeliveryState.PENDING if error else DeliveryState.SENT,
                    attempts=send.attempts,
                    last_error=error,
                    created_at=txn.now,
                    sent_at=None if error else alert.created_at,
                    page=outage.id,
                )
            incidents.recover(incident, None, txn.now)
