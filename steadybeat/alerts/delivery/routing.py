"""Chooses the channels of each alert.

The sending process does this, so that a process that only records an outcome needs no channels configured.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence

from steadybeat.alerts import mutes, platform, teams
from steadybeat.alerts.delivery import messages, mute_ends
from steadybeat.alerts.delivery.channels import Channel, select
from steadybeat.alerts.models import CLOSING_RULES, HARMLESS_RULES, Alert, AlertState, Delivery, Incident, Rule
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.transaction import Transaction, transaction

logger = logging.getLogger("steadybeat.alerts")

BATCH = 500


def route(channels: Sequence[Channel]) -> bool:
    """Create the deliveries of the alerts that are due, and log those alerts. True if there may be more."""
    now = database.now()
    if not (Alert.objects.filter(due_at__lte=now).exists() or mute_ends.have_come(now).exists()):
        return False
    with transaction() as txn:
        txn.lock_marker(platform.MARKER)
        if mute_ends.remind(txn.now):
            return True
        alerts = txn.lock(Alert, f"due_at <= {{now}} ORDER BY due_at, id LIMIT {BATCH}")
        alerts.sort(key=lambda alert: alert.pk)
        unlogged = [alert for alert in alerts if alert.state == AlertState.NEW]
        router = _Router(txn, channels, alerts)
        for alert in alerts:
            router.route(alert)
    for alert in unlogged:
        level = logging.INFO if alert.rule in HARMLESS_RULES else logging.WARNING
        logger.log(level, "Alert%s: %s", " (muted)" if alert.state == AlertState.MUTED else "", messages.line(alert))
    return len(alerts) == BATCH


class _Router:
    def __init__(self, txn: Transaction, channels: Sequence[Channel], alerts: Sequence[Alert]) -> None:
        self._txn = txn
        self._channels = channels
        self._mutes = mutes.InForce(txn.now)
        incident_ids = {alert.incident_id for alert in alerts if alert.incident_id}
        self._open = set(Incident.objects.filter(pk__in=incident_ids, closed_at=None).values_list("pk", flat=True))
        asked = [alert.step_run_id for alert in alerts if alert.step_run_id and alert.rule == Rule.APPROVAL]
        self._unanswered = set(Run.objects.filter(pk__in=asked, finished_at=None).values_list("pk", flat=True))
        # A job may have moved while its alert waited, as it does under a mute.
        jobs = Job.objects.filter(pk__in={alert.job_id for alert in alerts if alert.job_id})
        team_of: dict[int | None, str] = dict(jobs.values_list("pk", "team"))
        for alert in alerts:
            alert.team = team_of.get(alert.job_id, alert.team)
        self._of_team = teams.channels_by_team({alert.team for alert in alerts if alert.team})
        self._notified: defaultdict[object, set[str]] = defaultdict(set)
        earlier = Delivery.objects.filter(alert__incident_id__in=incident_ids)
        for incident_id, channel in earlier.values_list("alert__incident_id", "channel"):
            self._notified[incident_id].add(channel)

    def route(self, alert: Alert) -> None:
        alert.due_at = None
        until = self._mutes.until(alert)
        is_open = alert.incident_id in self._open if alert.incident_id else alert.step_run_id in self._unanswered
        if alert.rule in CLOSING_RULES:
            # Channels that got the problem get its end even when muted. Otherwise a pager would keep paging.
            notified = [channel for channel in self._channels if channel.name in self._notified[alert.incident_id]]
            wanted = [channel for channel in notified if channel.is_pager or alert.rule == Rule.RECOVERED]
            self._add_deliveries(alert, wanted)
        elif until:
            alert.state = AlertState.MUTED
            alert.due_at = until if is_open else None
        elif is_open or alert.state == AlertState.NEW:
            wanted = select(self._channels, alert.channels, self._of_team.get(alert.team, ()))
            self._add_deliveries(alert, [channel for channel in wanted if alert.incident_id or not channel.is_pager])

    def _add_deliveries(self, alert: Alert, channels: Sequence[Channel]) -> None:
        alert.state = AlertState.ROUTED if channels else AlertState.UNROUTED
        for channel in channels:
            self._txn.add(Delivery, alert_id=alert.pk, channel=channel.name, created_at=self._txn.now)
            self._notified[alert.incident_id].add(channel.name)
