"""Runs a beat's alert duties step by step, in the test's process."""

import uuid

from steadybeat.alerts import platform, settings
from steadybeat.alerts.delivery import channels, due
from steadybeat.alerts.delivery.dispatcher import Dispatcher
from steadybeat.alerts.models import Alert
from steadybeat.alerts.rules import deadlines, followup, overdue, stale, workflows
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.models import Status
from steadybeat.tasks.alerting import BridgedSchedulers
from tests.support import engine


def setting_options(monkeypatch):
    """The body of a fixture that takes options by name, as in `options(ALERT_FAILED="off")`."""

    def set_options(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"STEADYBEAT_{name}", str(value))
        settings.project_rules.cache_clear()

    yield set_options
    settings.project_rules.cache_clear()


def run_once(status, name="job", reason="boom"):
    return engine.execute(operations.run_now(name, actor="test"), status, reason=reason)


def fail(name="job", times=1, reason="boom"):
    return [run_once(Status.FAILED, name, reason) for _ in range(times)][-1]


def succeed(name="job"):
    return run_once(Status.SUCCEEDED, name, "")


def raised(name=None):
    """The rules of the alerts so far, after a round of the sweeps."""
    overdue.sweep(nodes.snapshot())
    if due.check().stale_checks:
        stale.sweep()
    if due.check().deadlines:
        deadlines.sweep()
    if due.check().failed_steps:
        workflows.sweep()
    if due.check().follow_ups:
        followup.follow_up()
    alerts = Alert.objects.filter(subject=name) if name else Alert.objects.all()
    return list(alerts.order_by("id").values_list("rule", flat=True))


def check_platform(observer):
    platform.check(observer, nodes.snapshot(), BridgedSchedulers())


def last_summary():
    return Alert.objects.order_by("id").last().summary


class Sender:
    """One process's dispatcher, for the channels that are configured now."""

    def __init__(self, clock, node_id=None):
        self.clock = clock
        self.dispatcher = Dispatcher(channels.configured(), node_id or uuid.uuid4())

    def work(self, seconds=5, step=1):
        for _ in range(0, seconds, step):
            followup.follow_up()
            if due.check().deliveries:
                self.dispatcher.dispatch()
            self.dispatcher.wait(30)
            self.dispatcher.record_results()
            self.clock.advance(seconds=step)
