"""The `stale` rule: no success for a set time."""

from datetime import datetime

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event
from steadybeat.alerts.models import Rule, StaleCheck
from steadybeat.alerts.rules import job_checks
from steadybeat.alerts.rules.waiting import free_since
from steadybeat.alerts.settings import Rules, project_rules, rules_of
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import EVERYTHING, Job

BATCH = 200


def reschedule_check(job: Job, rules: Rules, now: datetime) -> None:
    """Update a job's check after the job has changed. `sweep` deletes an obsolete check when it falls due."""
    if not rules.stale_after:
        return
    checks = StaleCheck.objects.filter(pk=job.pk)
    if not (rules.enabled and job.is_schedulable):
        checks.delete()
    elif not checks.update(due_at=now):
        check = StaleCheck(job_id=job.pk, since=now, due_at=now + rules.stale_after)
        StaleCheck.objects.bulk_create([check], ignore_conflicts=True)


def apply_project_default() -> None:
    """At start-up, apply the default `stale_after` to jobs that were saved before it was set or shortened."""
    if not (limit := project_rules().stale_after):
        return
    now = database.now()
    running = queries.jobs(EVERYTHING).filter(enabled=True, paused=False, retired_at=None)
    unchecked = running.exclude(pk__in=StaleCheck.objects.values("pk")).values_list("pk", flat=True)
    checks = [StaleCheck(job_id=job_id, since=now, due_at=now + limit) for job_id in unchecked]
    StaleCheck.objects.bulk_create(checks, ignore_conflicts=True, batch_size=1000)
    StaleCheck.objects.filter(due_at__gt=now + limit).update(due_at=now + limit)


def sweep() -> bool:
    """Run the checks that are due. True if there may be more."""
    return job_checks.run_due(StaleCheck, _run_check, BATCH)


def _run_check(job: Job, check: StaleCheck, now: datetime) -> None:
    rules = rules_of(job)
    if not (rules.enabled and rules.stale_after and job.is_schedulable):
        check.delete()
        return
    since = free_since(job, max(check.since, job.last_success_at or check.since), now)
    check.due_at = since + rules.stale_after
    if check.due_at <= now:
        check.due_at = now + rules.stale_after
        if job.state() != "finished":
            elapsed = incidents.roughly(now - (job.last_success_at or check.since))
            incidents.report(job, Event(Rule.STALE, f"No success for {elapsed}.", since=since), now)
    check.save()
