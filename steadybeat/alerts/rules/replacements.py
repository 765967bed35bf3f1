"""Under `overlap: replace` no single run waits or lasts long enough to be overdue, so these rules add runs up."""

from datetime import datetime, timedelta

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event, get_alert_state, roughly, update_alert_state
from steadybeat.alerts.models import Rule
from steadybeat.alerts.rules.late_runs import BLOCKED_SLOTS
from steadybeat.alerts.rules.waiting import WaitReasons, free_since
from steadybeat.alerts.settings import Rules
from steadybeat.ledger.models import Cause, Job, Run, Status
from steadybeat.ledger.runs import finishing


def on_run_finished(job: Job, run: Run, rules: Rules, now: datetime) -> None:
    if run.started_at and job.alert_state:
        update_alert_state(job, unstarted_since=None, unstarted_told=None)
    if rules.overdue and run.cause == Cause.REPLACED:
        if not run.started_at:
            _report_unstarted(job, run, rules, now)
        if run.scheduled_for and (run.started_at or run.retries):
            _report_unfinished(job, run, rules, now)
    elif run.status in (Status.SUCCEEDED, Status.SENT) or finishing.counts_as_failure(job, run):
        count_afresh(job)


def count_afresh(job: Job) -> None:
    if get_alert_state(job, "replaced"):
        update_alert_state(job, replaced=None)


def _report_unstarted(job: Job, run: Run, rules: Rules, now: datetime) -> None:
    since = get_alert_state(job, "unstarted_since") or run.ready_at.timestamp()
    update_alert_state(job, unstarted_since=since)
    # One transaction may replace hundreds of runs. It should write the incident only once.
    is_reported = get_alert_state(job, "unstarted_told") == now.timestamp()
    if not is_reported and (waited := timedelta(seconds=now.timestamp() - since)) > rules.overdue_after:
        update_alert_state(job, unstarted_told=now.timestamp())
        summary = f"No run has started for {roughly(waited)}: {WaitReasons(now).why_unclaimed(run)}"
        incidents.report(job, Event.for_run(Rule.OVERDUE, summary, run), now)


def _report_unfinished(job: Job, run: Run, rules: Rules, now: datetime) -> None:
    """Only the runs' own time counts, so that a pause between them does not."""
    count, seconds = get_alert_state(job, "replaced") or (0, 0)
    count += 1
    lasted = timedelta(seconds=seconds) + (now - free_since(job, run.started_at or run.created_at, now))
    update_alert_state(job, replaced=[count, lasted.total_seconds()])
    if count >= BLOCKED_SLOTS and lasted >= rules.blocked_after:
        summary = f"{count:,} runs in a row were replaced before they could finish. They lasted {roughly(lasted)}."
        incidents.report(job, Event.for_run(Rule.OVERDUE, summary, run), now)
