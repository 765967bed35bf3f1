"""The `overdue` and `slow` rules: finds runs that wait or last too long.

The search takes no lock. Each finding is then checked again under its job's lock, which reads only a few rows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Case, Count, Min, Q, QuerySet, When, Window
from django.db.models.functions import Coalesce, Greatest, RowNumber

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event, roughly
from steadybeat.alerts.models import Incident, Rule
from steadybeat.alerts.rules.waiting import WaitReasons, last_progress, was_resumed_since
from steadybeat.alerts.settings import Rules, project_rules, rules_of
from steadybeat.ledger import nodes, queries, sql, workload
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.models import Cause, Job, Run, Stage, Status, Trigger
from steadybeat.ledger.models.run import CLAIMABLE, EXTRA_RUNS, REPLAYS, time_of_id
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import due

BATCH = 50
BLOCKED_SLOTS = 3
SLOW_AT_LEAST = timedelta(hours=1)
SLOW_FACTOR = 3
RECENT_SUCCESSES = 100

_ACTIVE = (*CLAIMABLE, Stage.BLOCKED, Stage.RUNNING, Stage.SPREAD)
_PAGING_CAUSES = (Cause.WAITING_FOR_LOCK, Cause.UNREADABLE_POLICY)
"""A run that is blocked for any other cause waits at a limit, as its job asks."""
_AT_A_LIMIT = Q(stage=Stage.BLOCKED) & ~Q(cause__in=_PAGING_CAUSES)
_ALERTS_KEY = '"alerts"'
_LARGE_COLUMNS = ("output", "error", "arguments", "progress", "levels", "definition", "parameters")


class Finding(NamedTuple):
    job_id: int
    event: Event
    run: Run | None = None


def sweep(live: nodes.Snapshot, default_queue: str = "") -> None:
    """Report what has become overdue or slow. `default_queue` is that of the jobs that name none."""
    unfinished = [due.has_rows(Run, "line"), *(due.has_stage(Run, stage) for stage in queries.ADMITTED)]
    if live.beats and not due.any_of(*unfinished):
        return
    ongoing = Incident.objects.filter(closed_at=None, successes=0, job_id__isnull=False)
    # Skip backlogs that are already reported, as reading them is costly. `followup` rechecks them before a recovery.
    late = Incident.objects.filter(closed_at=None, job_id__isnull=False, rules__contains=f'"{Rule.OVERDUE}"')
    late_ids = late.values("job_id")
    runs = Run.objects.exclude(status=Status.QUEUED, job_id__in=late_ids)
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
    return list(_findings(queries.admitted(job_ids), Job.objects.filter(pk__in=job_ids), now, default_queue))


def report(locked: Mapping[int, Job], findings: Sequence[Finding], now: datetime, default_queue: str) -> None:
    """Recheck the findings of the locked jobs and report them. A run that has just succeeded must open no incident."""
    reasons = WaitReasons(now, default_queue)
    runs = Run.objects.defer(*_LARGE_COLUMNS).in_bulk([finding.run.id for finding in findings if finding.run])
    for job_id, event, found_run in findings:
        if not (job := locked.get(job_id)):
            continue
        if found_run is None:
            is_resolved = job.next_run_at != event.slot if event.slot else job.held < BLOCKED_SLOTS
            events = [] if is_resolved else [event]
        else:
            run = runs.get(found_run.id)
            if found_run.status == Status.QUEUED and not (run and run.status == Status.QUEUED):
                # In a draining backlog the oldest run has already started, so check the next one.
                run = queries.with_status(Status.QUEUED, job.pk).filter(id__gt=found_run.id).reverse().first()
            events = [each for each in _check_run(job, run, reasons, now) if each.rule == event.rule] if run else []
        for current in events:
            incidents.report(job, current, now)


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
    may_be_late = is_old | Q(retries__gt=0) | Q(job__policy_json__contains=_ALERTS_KEY)
    # Group each job's runs by status and by whether they are retries, and check only the oldest of each group.
    group: list[Any] = ["job_id", "status", Case(When(retries__gt=0, then=1), default=0)]
    rank = Window(RowNumber(), partition_by=group, order_by=Coalesce("started_at", Greatest("ready_at", "created_at")))
    oldest = runs.filter(may_be_late, ~_AT_A_LIMIT, stage__in=_ACTIVE).annotate(rank=rank).filter(rank=1)
    run_ids = list(oldest.values_list("id", flat=True))
    for offset in range(0, len(run_ids), 10 * BATCH):
        page = Run.objects.filter(pk__in=run_ids[offset : offset + 10 * BATCH]).select_related("job")
        for run in page.defer(*_LARGE_COLUMNS, "job__settings", "job__description"):
            yield from (Finding(run.job_id, event, run) for event in _check_run(run.job, run, reasons, now))


def _check_run(job: Job, run: Run, reasons: WaitReasons, now: datetime) -> Iterator[Event]:
    rules = rules_of(job)
    if not rules.enabled or job.retired_at or run.stage in (Stage.HELD, Stage.DONE):
        return
    if summary := rules.overdue and (_late_start(job, run, rules, reasons, now) or _hang(job, run, rules, now)):
        yield Event.for_run(Rule.OVERDUE, summary, run)
        if rules.slow_after is None:
            return  # The default `slow` limit is only for hangs that `overdue` does not report.
    if run.started_at and _is_slow(job, rules, lasted := now - run.started_at):
        yield Event.for_run(Rule.SLOW, f"Still running after {roughly(lasted)}.", run)


def _is_slow(job: Job, rules: Rules, lasted: timedelta) -> bool:
    if rules.slow_after is not None:
        return timedelta() < rules.slow_after < lasted
    if lasted <= SLOW_AT_LEAST:
        return False
    recent = queries.with_status(Status.SUCCEEDED, job.pk).values_list("started_at", "finished_at")
    return all(lasted > SLOW_FACTOR * (end - start) for start, end in recent[:RECENT_SUCCESSES] if start and end)


def _late_start(job: Job, run: Run, rules: Rules, reasons: WaitReasons, now: datetime) -> str:
    if run.status != Status.QUEUED or (run.stage == Stage.BLOCKED and run.cause not in _PAGING_CAUSES):
        return ""
    # A retry is ready when its delay ends, a late slot once it is fired, and a held run when it gets its turn.
    times = [run.ready_at, run.created_at]
    if run.trigger != Trigger.ENQUEUED and not job.policy.runs_side_by_side:
        times.append(job.last_finished_at or run.ready_at)
    if job.policy.limits and run.stage in CLAIMABLE:  # It may have waited at a limit until now.
        times.append(run.sent_at or run.due_at)
    if now - max(times) <= rules.overdue_after:
        return ""
    if run.trigger == Trigger.ENQUEUED and _may_wait(job, run, reasons, now - rules.overdue_after):
        return ""
    return f"Not started after {roughly(now - run.ready_at)}: {reasons.why_waiting(job, run)}"


def _may_wait(job: Job, run: Run, reasons: WaitReasons, since: datetime) -> bool:
    """An enqueued run may wait while its job is stopped, or for as long as the backlog ahead of it is moving."""
    # A delayed run is not behind the others: it needs a beat.
    is_moving = run.stage != Stage.DELAYED and (reasons.is_running(job) or (last_progress(job) or since) > since)
    return is_moving or not job.starts_enqueued_runs or was_resumed_since(job, since)


def _hang(job: Job, run: Run, rules: Rules, now: datetime) -> str:
    # Attempts that will be retried raise no alert, so together they count as one run.
    is_retrying = run.retries and job.policy.retry.attempts != "unlimited" and run.trigger not in EXTRA_RUNS
    if not (since := _first_tried_at(run) if is_retrying else run.started_at):
        return ""
    lasted = now - since
    note = f" (attempt {run.attempt})" if is_retrying else ""
    if job.is_second_delay:
        return f"One cycle has lasted {roughly(lasted)}{note}." if lasted >= rules.cycle_limit else ""
    if lasted >= rules.blocked_after and _has_blocked_slots(job, since, now):
        return f"One run has lasted {roughly(lasted)}{note} and blocked at least {BLOCKED_SLOTS} slots."
    return ""


def _first_tried_at(run: Run) -> datetime:
    """A run that is run again by hand stays in its series, but counts its retries anew."""
    first = run.attempt != run.retries + 1 and queries.attempts_of(run).filter(retries=0).only("created_at").last()
    return first.created_at if first else time_of_id(run.series)


def _has_blocked_slots(job: Job, since: datetime, now: datetime) -> bool:
    if job.policy.runs_side_by_side or not job.is_schedulable:
        return False
    try:
        slots = job.timetable.slots(max(since, job.anchor), now, job.anchor)
        return len(list(islice(slots, BLOCKED_SLOTS))) == BLOCKED_SLOTS
    except ValueError:
        return False  # Firing marks the job as invalid.


def _find_backlogs(runs: QuerySet[Run], jobs: QuerySet[Job], now: datetime) -> Iterator[Finding]:
    """Under `overlap: queue` runs are meant to wait, so only a backlog of several old runs is overdue."""
    held = runs.filter(stage=Stage.HELD, trigger=Trigger.SCHEDULE).values_list("job_id")
    backlogs = list(held.annotate(length=Count("id"), oldest=Min("created_at")).filter(length__gte=BLOCKED_SLOTS))
    by_id = jobs.in_bulk([job_id for job_id, _, _ in backlogs])
    replays = queries.admitted([job.pk for job in by_id.values() if job.replays]).filter(trigger__in=REPLAYS)
    replaying = set(replays.values_list("job_id", flat=True).distinct())
    for job_id, length, oldest in backlogs:
        if (job := by_id.get(job_id)) and job_id not in replaying and _is_past_grace(job, now - oldest):
            summary = f"{length:,} runs are waiting for their turn, the first for {roughly(now - oldest)}."
            yield Finding(job_id, Event(Rule.OVERDUE, summary))


def _find_unfired_slots(jobs: QuerySet[Job], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    if reasons.beats:
        return
    # Filter in SQL: every worker runs this, and while no beat fires, every job soon has a slot that is due.
    defaults = project_rules()
    may_be_late = Q(policy_json__contains=_ALERTS_KEY)
    if defaults.enabled and defaults.overdue:
        may_be_late |= Q(next_run_at__lt=now - defaults.overdue_after)
    for job in jobs.filter(may_be_late, next_run_at__lt=now).iterator():
        if job.next_run_at and _is_past_grace(job, late := now - job.next_run_at):
            summary = f"Not started after {roughly(late)}: no beat is ticking"
            yield Finding(job.pk, Event(Rule.OVERDUE, summary, slot=job.next_run_at))


def _find_stalled_lines(jobs: QuerySet[Job], reasons: WaitReasons, now: datetime) -> Iterator[Finding]:
    """Checks the fronts of open lines. A line is closed by a run that `_find_late_runs` sees."""
    groups = lines.groups()
    by_id = jobs.in_bulk({lines.job_id_of(group) for group in groups})
    for group in groups:
        job = by_id.get(lines.job_id_of(group))
        if not (job and job.starts_enqueued_runs and _is_past_grace(job, now - (last_progress(job) or job.created_at))):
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
        yield from (Finding(job.pk, event, run) for event in _check_run(job, run, reasons, now))


def _is_past_grace(job: Job, waited: timedelta) -> bool:
    rules = rules_of(job)
    return rules.enabled and rules.overdue and not job.retired_at and waited > rules.overdue_after
