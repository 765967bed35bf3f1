"""Reports failures and check-ins to Sentry.

What to send is decided in the transaction that records a run, where the job's lock lets all processes share one
rate limit. It is sent after the commit.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db.transaction import on_commit

from steadybeat.alerts.incidents import get_alert_state, update_alert_state
from steadybeat.alerts.settings import rules_of
from steadybeat.config import text_option
from steadybeat.config.mode import is_standalone
from steadybeat.executors.context import RunContext
from steadybeat.executors.outcome import FAILURES, Cause, Outcome
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Node, NodeKind, Run, Status
from steadybeat.ledger.models.run import EXTRA_RUNS
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.workflows import graph
from steadybeat.tasks.sentry import client, events, monitors

logger = logging.getLogger(__name__)

EVENT_BURST = 10
EVENT_INTERVAL = timedelta(minutes=5)
"""After EVENT_BURST events, a job may send one more per this interval."""
CHECK_IN_GAP = timedelta(seconds=20)
"""Sentry accepts six check-ins a minute for each monitor."""
BEAT_CHECK_IN_SECONDS = 30

_recording: ContextVar[tuple[RunContext, Outcome] | None] = ContextVar("steadybeat_recording", default=None)


def report_start(claim: Claim) -> None:
    """Check in at a run's start. Called in the process that is about to execute the run."""
    job = claim.job
    run = claim.run
    is_first_step = not run.retries and run.levels is None
    try:
        if _connect() and is_first_step and _is_monitored(job, run) and monitors.reports_starts(job):
            monitors.check_in(job.name, "in_progress", monitors.config_of(job), run.series)
    except Exception:
        logger.exception("Sentry was not told that a run began; the run goes on")


def filter_events_during_runs(**_: Any) -> None:
    """Called before every task, since a host may create its client at any time and parts skip `report_start`."""
    if client.has_client():
        events.install_event_filter()


def _connect() -> bool:
    is_connected = client.connect()
    filter_events_during_runs()
    return is_connected


@contextmanager
def recording_outcome(context: RunContext, outcome: Outcome) -> Iterator[None]:
    """Wraps the recording of an outcome, to give its Sentry event the live exception and the secrets to mask."""
    token = _recording.set((context, outcome))
    try:
        yield
    finally:
        _recording.reset(token)


def on_run_finished(job: Job, run: Run, now: datetime, **_: Any) -> None:
    if not client.is_on():
        return
    if finishing.counts_as_failure(job, run) and not _was_reported_by_step(run):
        _report_failure(job, run, now)
    # A missed slot gets no check-in, so that Sentry reports it as missed too.
    if _is_monitored(job, run) and not run.retried and run.status != Status.MISSED:
        _report_end(job, run, now)


def on_job_changed(job: Job, **_: Any) -> None:
    """A monitor must not go on expecting the slots of a job that was paused, held, retired or rescheduled."""
    if not (known := get_alert_state(job, "monitor")) or not client.is_on():
        return
    config = monitors.config_of(job) or monitors.IDLE
    if config != known:
        update_alert_state(job, monitor=config)
        _after_commit(partial(monitors.check_in, job.name, _health(job), config))


def _was_reported_by_step(run: Run) -> bool:
    """A step that has failed has sent its own event. One that was cancelled or has expired has not."""
    step = graph.first_failure(run) if run.cause == Cause.STEP_FAILED else None
    return bool(step and step.status in FAILURES)


def _report_failure(job: Job, run: Run, now: datetime) -> None:
    exception, mask = _exception_and_mask(run)
    if exception is not None and events.is_left_to_host(job, exception):
        return
    # Each event moves `events_until` one interval ahead. It may be at most EVENT_BURST intervals ahead of now.
    events_until = max(get_alert_state(job, "events_until") or 0, now.timestamp()) + EVENT_INTERVAL.total_seconds()
    withheld = get_alert_state(job, "events_withheld") or 0
    if events_until > (now + EVENT_BURST * EVENT_INTERVAL).timestamp():
        update_alert_state(job, events_withheld=withheld + 1)
        return
    update_alert_state(job, events_until=events_until, events_withheld=None)
    _after_commit(partial(events.capture_failure, job, run, withheld, exception, mask))


def _exception_and_mask(run: Run) -> tuple[BaseException | None, events.Mask]:
    context, outcome = _recording.get() or (None, None)
    if context and outcome and context.id == str(run.id):
        return outcome.exception, context.mask
    return None, str


def _report_end(job: Job, run: Run, now: datetime) -> None:
    has_reported_start = run.started_at and monitors.reports_starts(job)
    if not has_reported_start:
        if now.timestamp() - (get_alert_state(job, "checked_in") or 0) < CHECK_IN_GAP.total_seconds():
            return
        update_alert_state(job, checked_in=now.timestamp())
    # The check-in at the start of a job's first run creates its monitor, but is not recorded in the job's row.
    has_monitor = has_reported_start or get_alert_state(job, "monitor")
    config = monitors.config_of(job) or (monitors.IDLE if has_monitor else None)
    update_alert_state(job, monitor=config)
    took = now - run.started_at if run.started_at else None
    _after_commit(partial(monitors.check_in, job.name, _health(job), config, run.series, took))


def _health(job: Job) -> str:
    """Based on the failure streak, so that a skipped slot neither opens nor resolves a Sentry issue."""
    return "error" if job.failure_streak else "ok"


def _is_monitored(job: Job, run: Run) -> bool:
    return rules_of(job).sentry_monitor and run.trigger not in EXTRA_RUNS and not job.workflow_id


def _after_commit(send: Callable[[], object]) -> None:
    on_commit(lambda: client.connect() and send(), using=database.alias(), robust=True)


def beat_monitor_slug() -> str | None:
    """Off by default in a host: Sentry bills for each monitor, and the host did not set its DSN for Steadybeat."""
    value = text_option("SENTRY_BEAT_MONITOR", "on" if is_standalone() else "off")
    if value.lower() in ("off", "false", "no", "0", ""):
        return None
    return "steadybeat-beat" if value.lower() in ("on", "true", "yes", "1") else value


class BeatMonitor:
    def __init__(self, node: Node, slug: str) -> None:
        self._node = node
        self._slug = slug
        self._next_check_in = 0.0

    def check_in(self) -> None:
        # Wait for the first tick, by which time a host has created its own client.
        has_ticked = self._node.seen_at > self._node.started_at
        if time.monotonic() < self._next_check_in or not has_ticked or not client.is_on():
            return
        # Only the oldest live beat checks in. A beat whose ticks have stalled does not count as live.
        if nodes.live(NodeKind.BEAT, database.now()).order_by("started_at").first() == self._node:
            self._next_check_in = time.monotonic() + BEAT_CHECK_IN_SECONDS
            if client.connect():
                monitors.check_in(self._slug, "ok", monitors.BEAT)
