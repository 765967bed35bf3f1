"""Rules that react to a finished run or a changed job. They run in the ledger's transactions, and only write rows."""

import shlex
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from steadybeat.alerts import incidents, mutes
from steadybeat.alerts.incidents import Event, get_alert_state, update_alert_state
from steadybeat.alerts.models import Rule
from steadybeat.alerts.rules import deadlines, output, replacements, stale, workflows
from steadybeat.alerts.settings import Rules, rules_of
from steadybeat.ledger.models import Cause, Job, LogLine, Origin, Run, Status, Trigger
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.slots import pauses
from steadybeat.ledger.workflows import graph

SUCCESS_NOTICE_GAP = timedelta(minutes=1)
_EXPECTED_MISSES = (
    Cause.PAUSED,
    Cause.HOLD,
    Cause.DISABLED,
    Cause.RETIRED,
    Cause.PREVIOUS_SCHEDULER,
    Cause.INVALID_SCHEDULE,
)
"""Missed slots that are not `overdue`. An invalid schedule has the rule `invalid` instead."""


def on_run_finished(job: Job, run: Run, now: datetime, new_lines: Sequence[LogLine] = (), **_: Any) -> None:
    """For the success of a healthy job this makes no query, unless the job has `on_output`."""
    if job.workflow_id:
        workflows.on_step_finished(job, run, now)
        return
    rules = rules_of(job)
    if not rules.enabled or job.retired_at:
        return
    replacements.on_run_finished(job, run, rules, now)
    printed = output.printed_by(job, run, new_lines) if rules.on_output else ""
    has_alerted = False
    if run.status in (Status.SUCCEEDED, Status.SENT):
        if not (run.is_before_failed_slot(job) or job.paused_after):
            incidents.record_success(job, now)
        if rules.on_success and run.status == Status.SUCCEEDED:
            has_alerted = _report_success(job, run, now, printed)
    elif finishing.counts_as_failure(job, run):
        has_alerted = _report_failure(job, run, rules, now, printed)
    elif rules.overdue and run.status == Status.MISSED and run.cause not in _EXPECTED_MISSES:
        incidents.report(job, Event.for_run(Rule.OVERDUE, run.reason, run), now)
    elif rules.overdue and pauses.skipped_the_last_slot(job, run):
        incidents.report(job, Event.for_run(Rule.OVERDUE, f"{run.reason}, and has no later one", run), now)
    if printed and not has_alerted:
        _report_output(job, run, now, printed)


def on_successes_counted(job: Job, run_id: uuid.UUID, count: int, now: datetime, **_: Any) -> None:
    rules = rules_of(job)
    if rules.enabled and not job.retired_at:
        replacements.count_afresh(job)
        if not job.paused_after:
            incidents.record_success(job, now, count)
        if rules.on_success and (run := Run.objects.filter(pk=run_id).first()):
            _report_success(job, run, now)


def on_job_changed(job: Job, action: str, now: datetime, failed_run: Run | None = None, **_: Any) -> None:
    rules = rules_of(job)
    stale.reschedule_check(job, rules, now)
    deadlines.reschedule_check(job, rules, now)
    replacements.count_afresh(job)
    if action == "deleted":
        mutes.forget(job)
    if job.retired_at or not rules.enabled:
        if incident := incidents.open_incident_of(job):
            why = f"the job was {action}" if job.retired_at else "its alerts were switched off"
            incidents.close(incident, job, why, now)
        return
    if failed_run:
        _report_pause(job, failed_run, now)
    elif action == "resumed":
        _resolve_pause(job, now)
    if job.problem:
        _report_flag(job, now)
    elif job.alert_state:
        update_alert_state(job, never_valid=None, unstarted_since=None, unstarted_told=None)
        _resolve_invalid(job, now)


def _report_failure(job: Job, run: Run, rules: Rules, now: datetime, printed: str) -> bool:
    """Returns whether it sent an alert."""
    is_failing = job.failure_streak > rules.consecutive_failures
    event = Event.for_run(Rule.FAILING if is_failing else Rule.FAILED, _error_of(run), run)._replace(printed=printed)
    if step := graph.first_failure(run):
        event = workflows.with_failed_step(event, step)
    return incidents.report(job, event, now, is_failure=True, notify=is_failing or rules.failed)


def _report_output(job: Job, run: Run, now: datetime, printed: str) -> None:
    """A notice without an incident, so it reaches no pager."""
    ending = run.status if run.status in (Status.SUCCEEDED, Status.FAILED) else f"was {run.status}"
    retry = " and will be retried" if run.retried else ""
    summary = f"A run printed something. It {ending}{retry}{f': {run.reason}' if run.reason else '.'}"
    incidents.enqueue_alert(None, job, Event.for_run(Rule.OUTPUT, summary, run)._replace(printed=printed), now)


def _error_of(run: Run) -> str:
    return f"lost: {run.reason}" if run.status == Status.LOST else run.reason or "no reason was given"


def _report_pause(job: Job, run: Run, now: datetime) -> None:
    """The incident stays open until the job is resumed, even if a manual run succeeds before that."""
    name = shlex.quote(job.name)
    failures = "1 failure" if job.paused_after == 1 else f"{job.paused_after:,} failures in a row"
    sentences = [f'It was paused after {failures}. Resume it on its page, or with "steadybeat resume {name}".']
    if job.held and run.trigger != Trigger.ENQUEUED:
        sentences.append(f'Runs that wait for their turn go on; "steadybeat cancel --job {name}" ends them.')
    summary = " ".join([*sentences, f"Last error: {_error_of(run)}"])
    # If no earlier rule has opened an incident, none has counted the failures.
    is_first = not incidents.open_incident_of(job)
    incidents.report(job, Event.for_run(Rule.PAUSED, summary, run), now, is_failure=is_first)


def _resolve_pause(job: Job, now: datetime) -> None:
    """The rule leaves the incident, so that another pause alerts again."""
    incident = incidents.open_incident_of(job)
    if not (incident and Rule.PAUSED in incident.rules):
        return
    incident.rules = [rule for rule in incident.rules if rule != Rule.PAUSED] or [Rule.FAILED]
    incident.summary = "It was resumed after its failures had paused it."
    incident.save()
    if not job.failure_streak:
        incidents.record_success(job, now)


def _report_success(job: Job, run: Run, now: datetime, printed: str = "") -> bool:
    """Returns whether it sent an alert."""
    # Measured between slots, so that a job that runs each minute gets each notice, however its run times vary.
    moment = (now if run.trigger == Trigger.ENQUEUED else run.ready_at).timestamp()
    if abs(moment - (get_alert_state(job, "noticed") or 0)) < SUCCESS_NOTICE_GAP.total_seconds():
        return False
    update_alert_state(job, noticed=moment)
    summary = f"It took {incidents.roughly(now - run.started_at)}." if run.started_at else "It has succeeded."
    event = Event.for_run(Rule.SUCCEEDED, summary, run)
    incidents.enqueue_alert(None, job, event._replace(printed=printed), now)
    return True


def _report_flag(job: Job, now: datetime) -> None:
    # No alert for a periodic task that was never valid. It has not stopped running, and old tables have many.
    if job.origin == Origin.BRIDGE and (job.created_at == now or get_alert_state(job, "never_valid")):
        update_alert_state(job, never_valid=True)
    elif job.enabled and not job.paused:
        incidents.report(job, Event(Rule.INVALID, f"It has stopped running: {job.problem}"), now)


def _resolve_invalid(job: Job, now: datetime) -> None:
    incident = incidents.open_incident_of(job)
    if incident and incident.rules == [Rule.INVALID]:
        incidents.recover(incident, job, now)
    elif incident and Rule.INVALID in incident.rules:
        incident.rules = [rule for rule in incident.rules if rule != Rule.INVALID]
        incident.save()
