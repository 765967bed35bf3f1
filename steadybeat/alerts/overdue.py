"""Finds runs that wait or last too long. The cost follows the unfinished runs."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from django.db.models import Count, Min, Q, QuerySet

from steadybeat.alerts import incidents
from steadybeat.alerts.census import Census
from steadybeat.alerts.incidents import Trouble, roughly
from steadybeat.alerts.models import Incident, Rule
from steadybeat.alerts.rules import Rules, project_rules, rules_of
from steadybeat.executors.policy import Overlap
from steadybeat.ledger import nodes, tables
from steadybeat.ledger.models import Job, Node, Role, Run, Stage, Status, Trigger
from steadybeat.ledger.models.run import ON_THE_WAY, REPLAYS
from steadybeat.ledger.transaction import Transaction, transaction

BATCH = 200
BLOCKED_SLOTS = 3
_ACTIVE = (*ON_THE_WAY, Stage.BLOCKED, Stage.RUNNING, Stage.SPREAD)
_OWN_RULES = '"alerts"'
_BULKY = ("output", "error", "arguments", "progress", "levels", "job__settings", "job__description")

Finding = tuple[Job, Trouble]


class Causes:
    """What is known of why runs do not start."""

    def __init__(self, now: datetime) -> None:
        self._now = now

    @cached_property
    def beats(self) -> list[Node]:
        return list(nodes.live(Role.BEAT, self._now))

    @cached_property
    def _served_queues(self) -> set[str]:
        return {queue for worker in nodes.live(Role.WORKER, self._now) for queue in worker.queues}

    def of_waiting(self, run: Run) -> str:
        return run.reason if run.stage == Stage.BLOCKED or run.declined_at else self.of_unclaimed(run)

    def of_unclaimed(self, run: Run) -> str:
        if self.beats and all(beat.broker_down_since for beat in self.beats):
            return "the broker is unreachable"
        if not run.queue:
            return "it has not reached the broker" if self.beats else "no beat is ticking"
        if run.queue not in self._served_queues:
            return f'no live worker serves its queue "{run.queue}"'
        return f'the workers of its queue "{run.queue}" are busy'


def sweep(census: Census) -> None:
    """Report what has become overdue or slow."""
    if census.beats and not Run.objects.filter(stage__in=(*_ACTIVE, Stage.HELD)).exists():
        return
    unhealed = Incident.objects.filter(closed_at=None, successes=0, job_id__isnull=False)
    # A backlog that has been told of is not read again and again.
    late = unhealed.filter(rules__contains=f'"{Rule.OVERDUE}"').values("job_id")
    runs, jobs = Run.objects.exclude(status=Status.QUEUED, job_id__in=late), Job.objects.exclude(pk__in=late)
    found = sorted({(job.pk, trouble.rule) for job, trouble in _findings(runs, jobs, census.now)})
    for at in range(0, len(found), BATCH):
        batch = set(found[at : at + BATCH])
        known = unhealed.filter(job_id__in={job_id for job_id, _ in batch}).values_list("job_id", "rules")
        if news := batch - {(job_id, rule) for job_id, rules in known for rule in rules}:
            with transaction() as txn:
                report(lock_jobs(txn, {job_id for job_id, _ in news}), txn.now)


def report(locked: Mapping[int, Job], now: datetime) -> None:
    """Looks afresh under the locks: a run that has just succeeded must not leave an incident behind."""
    runs, jobs = Run.objects.filter(job_id__in=list(locked)), Job.objects.filter(pk__in=list(locked))
    for job, trouble in list(_findings(runs, jobs, now)):
        incidents.report(locked[job.pk], trouble, now)


def lock_jobs(txn: Transaction, job_ids: Collection[int]) -> dict[int, Job]:
    """Those that are free. Firing must not wait for the alerts, and they come round again."""
    where = f"id IN ({tables.marks(job_ids)}) ORDER BY id"
    return {job.pk: job for job in txn.lock(Job, where, list(job_ids), skip_locked=True)} if job_ids else {}


def _findings(runs: QuerySet[Run], jobs: QuerySet[Job], now: datetime) -> Iterator[Finding]:
    causes, jobs = Causes(now), jobs.defer("settings", "description")
    yield from _of_active_runs(runs, causes, now)
    yield from _of_backlogs(runs, jobs, now)
    yield from _of_unfired_slots(jobs, causes, now)


def _of_active_runs(runs: QuerySet[Run], causes: Causes, now: datetime) -> Iterator[Finding]:
    usual = project_rules()
    soonest = min(filter(None, (usual.overdue_after, usual.blocked_after, usual.cycle_limit, usual.slow_after)))
    # Spares beat the reading of a burst of young runs that all follow the project's rules.
    may_be_late = Q(created_at__lte=now - soonest) | Q(retries__gt=0) | Q(job__policy_json__contains=_OWN_RULES)
    for run in runs.filter(may_be_late, stage__in=_ACTIVE).select_related("job").defer(*_BULKY):
        job = run.job
        rules = rules_of(job)
        if not rules.enabled or job.retired_at:
            continue
        if rules.overdue and (summary := _lateness(job, run, rules, causes, now) or _hang(job, run, rules, now)):
            yield job, Trouble.with_run(Rule.OVERDUE, summary, run)
        if rules.slow_after and run.started_at and now - run.started_at > rules.slow_after:
            yield job, Trouble.with_run(Rule.SLOW, f"Still running after {roughly(now - run.started_at)}.", run)


def _lateness(job: Job, run: Run, rules: Rules, causes: Causes, now: datetime) -> str:
    if run.status != Status.QUEUED:
        return ""
    # A retry is ready when its delay ends, a late slot once it is fired, and a held run when it gets its turn.
    turn = job.last_finished_at if job.policy.overlap is not Overlap.ALLOW else None
    if now - max(run.ready_at, run.created_at, turn or run.ready_at) <= rules.overdue_after:
        return ""
    return f"Not started after {roughly(now - run.ready_at)}: {causes.of_waiting(run)}"


def _hang(job: Job, run: Run, rules: Rules, now: datetime) -> str:
    # Attempts that will be retried raise no alert, so together they count as one run.
    is_retrying = run.retries and job.policy.retry.attempts != "unlimited" and run.trigger not in REPLAYS
    if not (since := run.requested_at if is_retrying else run.started_at):
        return ""
    lasted = now - since
    note = f" (attempt {run.attempt})" if is_retrying else ""
    if job.is_second_delay:
        return f"One cycle has lasted {roughly(lasted)}{note}." if lasted >= rules.cycle_limit else ""
    if lasted >= rules.blocked_after and _has_blocked_slots(job, since, now):
        return f"One run has lasted {roughly(lasted)}{note} and blocked at least {BLOCKED_SLOTS} slots."
    return ""


def _has_blocked_slots(job: Job, since: datetime, now: datetime) -> bool:
    if job.policy.overlap is Overlap.ALLOW or not job.is_schedulable:
        return False
    try:
        slots = job.timetable.slots(max(since, job.anchor), now, job.anchor)
        return len(list(islice(slots, BLOCKED_SLOTS))) == BLOCKED_SLOTS
    except ValueError:
        return False  # Firing flags it.


def _of_backlogs(runs: QuerySet[Run], jobs: QuerySet[Job], now: datetime) -> Iterator[Finding]:
    """Waiting for a turn is what `overlap: queue` asks for. A line that grows is not."""
    held = runs.filter(stage=Stage.HELD, trigger=Trigger.SCHEDULE).values_list("job_id")
    lines = list(held.annotate(length=Count("id"), oldest=Min("created_at")).filter(length__gte=BLOCKED_SLOTS))
    by_id = jobs.in_bulk([job_id for job_id, _, _ in lines])
    for job_id, length, oldest in lines:
        if (job := by_id.get(job_id)) and not job.replays and _is_past_grace(job, now - oldest):
            summary = f"{length:,} runs are waiting for their turn, the first for {roughly(now - oldest)}."
            yield job, Trouble(Rule.OVERDUE, summary)


def _of_unfired_slots(jobs: QuerySet[Job], causes: Causes, now: datetime) -> Iterator[Finding]:
    if causes.beats:
        return
    # Every worker looks, and while no beat fires, every job soon has a slot that is due.
    usual = project_rules()
    may_be_late = Q(policy_json__contains=_OWN_RULES)
    if usual.enabled and usual.overdue:
        may_be_late |= Q(next_run_at__lt=now - usual.overdue_after)
    for job in jobs.filter(may_be_late, next_run_at__lt=now).iterator():
        if job.next_run_at and _is_past_grace(job, late := now - job.next_run_at):
            summary = f"Not started after {roughly(late)}: no beat is ticking"
            yield job, Trouble(Rule.OVERDUE, summary, slot=job.next_run_at)


def _is_past_grace(job: Job, waited: timedelta) -> bool:
    rules = rules_of(job)
    return rules.enabled and rules.overdue and not job.retired_at and waited > rules.overdue_after
