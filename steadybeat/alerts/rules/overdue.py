"""The `overdue` and `slow` rules: finds runs that wait or last too long.

The search takes no lock. Each finding is then checked again under its job's lock, which reads only a few rows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, Count, F, Min, Q, QuerySet, When, Window
from django.db.models.functions import Coalesce, Greatest, RowNumber

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event, roughly
from steadybeat.alerts.models import Incident, Rule
from steadybeat.alerts.rules.late_runs import (
    BLOCKED_SLOTS,
    PAGING_CAUSES,
    SLOW_AT_LEAST,
    check_run,
    check_steps,
    only_waits,
)
from steadybeat.alerts.rules.waiting import WaitReasons, free_since, last_progress
from steadybeat.alerts.settings import project_rules, rules_of
from steadybeat.ledger import nodes, queries, sql, workload
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.models import Job, Part, Run, Stage, Status, Trigger
from steadybeat.ledger.models.run import CLAIMABLE, REPLAYS
from steadybeat.ledger.outside import expecting
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import due

BATCH = 50

_ACTIVE = (*CLAIMABLE, Stage.BLOCKED, Stage.RUNNING)
_WATCHED = (*_ACTIVE, Stage.OUTSIDE)
_AT_A_LIMIT = Q(stage=Stage.BLOCKED) & ~Q(cause__in=PAGING_CAUSES)
_ALERTS_KEY = '"alerts"'
_LARGE_COLUMNS = ("output", "error", "arguments", "progress", "levels", "definition", "parameters")


class Finding(NamedTuple):
    job_id: int
    event: Event
    run: Run | None = None


def sweep(live: nodes.Snapshot, default_queue: str = "") -> None:
    """Report what has become overdue or slow. `default_queue` is that of the jobs that name none."""
    unfinished = [due.has_rows(Run, "line"), *(due.has_stage(Run, stage) for stage in (*_WATCHED, Stage.HELD))]
    if live.beats and not due.any_of(*unfinished, *_parts_under_way()):
        return
    ongoing = Incident.objects.filter(closed_at=None, successes=0, job_id__isnull=False)
    # Skip backlogs that are already reported, as reading them is costly. `followup` rechecks them before a recovery.
    late = Incident.objects.filter(closed_at=None, job_id__isnull=False, rules__contains=f'"{Rule.OVERDUE}"')
    late_ids = late.values("job_id")
    of_late = Job.objects.filter(workflow_id__in=late_ids).values("pk")
    runs = Run.objects.exclude(Q(job_id__in=late_ids) | Q(job_id__in=of_late), status=Status.QUEUED)
    jobs = Job.objects.exclude(pk__in=late_ids)
    found = sorted(_findings(runs, jobs, live.now, default_queue), key=lambda finding: finding.job_id)
    for offset in range(0, len(found), BATCH):
        batch = found[offset : offset + BATCH]
        reported = ongoing.filter(job_id__in={finding.job_id for finding in batch}).values_list("job_id", "rules")
        known = {(job_id, rule) for job_id, rules in reported for rule in rules}
        if unreported := [finding for finding in batch if (finding.job_id, finding.event.rule) not in known]:
            with transaction() as txn:
                report(lock_jobs(txn, {finding.job_id for finding in unreported}), unreported, txn.now, default_queue)


def find(job_ids: Collection[int], now: datetime, default_queue: str) -> list[Finding]:
    """The findings for these jobs. Call it before locking them: its cost grows with the runs that are under way."""
    of_steps = Job.objects.filter(workflow_id__in=job_ids).values_list("pk", flat=True)
    return list(
        _findings(queries.admitted([*job_ids, *of_steps]), Job.objects.filter(pk__in=job_ids), now, default_queue)
    )


def report(locked: Mapping[int, Job], findings: Sequence[Finding], now: datetime, default_queue: str) -> None:
    """Recheck the findings of the locked jobs and report them. A run that has just succeeded must open no incident."""
    reasons = WaitReasons(now, default_queue)
    runs = Run.objects.defer(*_LARGE_COLUMNS).in_bulk([finding.run.id for finding in findings if finding.run])
    for job_id, event, found_run in findings:
        if not (job := locked.get(job_id)):
            continue
        if found_run is None:
            is_resolved = job.next_run_at != event.slot if event.slot else job.held < BLOCKED_SLOTS
            events = [] if is_resolved or job.on_hold else [event]
        else:
            run = runs.get(found_run.id)
            if found_run.status == Status.QUEUED and not (run and run.status == Status.QUEUED):
                # In a draining backlog the oldest run has already started, so check the next one.
                run = queries.with_status(Status.QUEUED, found_run.job_id).filter(id__gt=found_run.id).reverse().first()
            events = [each for each in _recheck(job, run, reasons, now) if each.rule == event.rule] if run else []
        for current in events:
            incidents.report(job, current, now)


def _recheck(job: Job, run: Run, reasons: WaitReasons, now: datetime) -> Iterator[Event]:
    if run.step_id:
        return (event for _, _, event in check_steps([run], reasons, now))
    return check_run(job, run, reasons, now)


def _parts_under_way() -> list[str]:
    return [due.has_stage(Part, stage) for stage in _ACTIVE]


def lock_jobs(txn: Transaction, job_ids: Collection[int]) -> dict[int, Job]:
    """Lock the jobs that nobody else has locked. Alerts must not delay firing, and a later sweep gets the rest."""
    where = f"id IN ({sql.marks(job_ids)}) ORDER BY id"
    return {job.pk: job for job in txn.lock(Job, where, list(job_ids), skip_locked=True)} if job_ids else {}


def _findings(runs: QuerySet[Run], jobs: QuerySet[Job], now: datetime, default_queue: str) -> Iterator[Finding]:
    reasons = WaitReasons(now, default_queue)
    jobs = jobs.defer("settings", "description")
    yield from _find_late_runs(runs, reasons, now)
    yield from _find_backlogs(runs, jobs, now)
    yield from _find_unfired_slots(jobs, reasons, now)
    yield from _find_stalled_lines(jobs, reasons, now)
    yield from _find_unreleased_delays(jobs, reasons, now)


def _find_late_runs(runs: QuerySet[Run], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    defaults = project_rules()
    limits = (defaults.overdue_after, defaults.blocked_after, defaults.cycle_limit, defaults.slow_after, SLOW_AT_LEAST)
    # Filter in SQL, so that beat does not read a burst of new runs that cannot be late under the default rules.
    is_old = Q(created_at__lte=now - min(filter(None, limits)))
    is_step = Q(trigger=Trigger.STEP)
    may_be_late = is_old | Q(retries__gt=0) | Q(job__policy_json__contains=_ALERTS_KEY) | is_step
    # Group each job's runs by status and by whether they are retries, and check only the oldest of each group.
    # A workflow's new steps are one group, since it may release a thousand at once.
    owner = Case(
        When(is_step & ~is_old, then=-F("job__workflow_id")), default=F("job_id"), output_field=BigIntegerField()
    )
    group: list[Any] = [owner, "status", Case(When(retries__gt=0, then=1), default=0)]
    rank = Window(RowNumber(), partition_by=group, order_by=Coalesce("started_at", Greatest("ready_at", "created_at")))
    # Any number of workflows may be spread too, so that stage is read only while some run waits for parts.
    stages = (*_WATCHED, Stage.SPREAD) if due.any_of(*_parts_under_way()) else _WATCHED
    oldest = (
        runs.filter(may_be_late, ~_AT_A_LIMIT, stage__in=stages, steps_left=None).annotate(rank=rank).filter(rank=1)
    )
    run_ids = list(oldest.values_list("id", flat=True))
    for offset in range(0, len(run_ids), 10 * BATCH):
        page = Run.objects.filter(pk__in=run_ids[offset : offset + 10 * BATCH]).select_related("job")
        steps = []
        for run in page.defer(*_LARGE_COLUMNS, "job__settings", "job__description"):
            if run.step_id:
                steps.append(run)
            else:
                yield from (Finding(run.job_id, event, run) for event in check_run(run.job, run, reasons, now))
        yield from (Finding(job.pk, event, run) for run, job, event in check_steps(steps, reasons, now))


def _find_backlogs(runs: QuerySet[Run], jobs: QuerySet[Job], now: datetime) -> Iterator[Finding]:
    """Under `overlap: queue` runs are meant to wait, so only a backlog of several old runs is overdue."""
    held = runs.filter(stage=Stage.HELD, trigger=Trigger.SCHEDULE).values_list("job_id")
    backlogs = list(held.annotate(length=Count("id"), oldest=Min("created_at")).filter(length__gte=BLOCKED_SLOTS))
    by_id = jobs.in_bulk([job_id for job_id, _, _ in backlogs])
    replays = queries.admitted([job.pk for job in by_id.values() if job.replays]).filter(trigger__in=REPLAYS)
    replaying = set(replays.values_list("job_id", flat=True).distinct())
    for job_id, length, oldest in backlogs:
        if (job := by_id.get(job_id)) and job_id not in replaying and _is_past_grace(job, oldest, now):
            if job.is_workflow and _is_held_up_by_waits(job):
                continue
            summary = f"{length:,} runs are waiting for their turn, the first for {roughly(now - oldest)}."
            yield Finding(job_id, Event(Rule.OVERDUE, summary))


def _is_held_up_by_waits(job: Job) -> bool:
    started = queries.with_status(Status.RUNNING, job.pk).exclude(steps_left=None).only("id").first()
    return bool(started and only_waits(started))


def _find_unfired_slots(jobs: QuerySet[Job], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    if reasons.beats:
        return
    # Filter in SQL: every worker runs this, and while no beat fires, every job soon has a slot that is due.
    defaults = project_rules()
    may_be_late = Q(policy_json__contains=_ALERTS_KEY)
    if defaults.enabled and defaults.overdue:
        may_be_late |= Q(next_run_at__lt=now - defaults.overdue_after)
    for job in jobs.filter(may_be_late, on_hold__in=[False], next_run_at__lt=now).iterator():
        if job.is_outside and job.next_run_at and now < job.next_run_at + expecting.grace_of(job):
            continue  # Its report needs no beat.
        if job.next_run_at and _is_past_grace(job, job.next_run_at, now):
            since = free_since(job, job.next_run_at, now)
            summary = f"Not started after {roughly(now - since)}: no beat is ticking"
            yield Finding(job.pk, Event(Rule.OVERDUE, summary, slot=job.next_run_at, since=since))


def _find_stalled_lines(jobs: QuerySet[Job], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    """Checks the fronts of open lines. A line is closed by a run that `_find_late_runs` sees."""
    groups = lines.groups()
    by_id = jobs.in_bulk({lines.job_id_of(group) for group in groups})
    for group in groups:
        job = by_id.get(lines.job_id_of(group))
        if not (job and job.starts_enqueued_runs and _is_past_grace(job, last_progress(job) or job.created_at, now)):
            continue
        if job.is_plain_task and reasons.can_publish:
            continue  # Beat holds these back only while earlier ones have not started.
        for line in lines.of_group(group, limit=1):
            front = workload.in_lines(group).filter(line__gte=line)
            yield from _check_first(job, front, reasons, now)


def _find_unreleased_delays(jobs: QuerySet[Job], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    if reasons.beats or not due.any_of(due.is_due(Run, stage=Stage.DELAYED)):
        return
    for job in workload.with_delayed_runs(jobs, due_by=now):
        yield from _check_first(job, queries.enqueued(job.pk, Stage.DELAYED), reasons, now)


def _check_first(job: Job, runs: QuerySet[Run], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    for run in runs.defer(*_LARGE_COLUMNS)[:1]:
        yield from (Finding(job.pk, event, run) for event in check_run(job, run, reasons, now))


def _is_past_grace(job: Job, since: datetime, now: datetime) -> bool:
    rules = rules_of(job)
    waited = now - free_since(job, since, now)
    return rules.enabled and rules.overdue and not job.retired_at and waited > rules.overdue_after
