"""How many runs are running, waiting and delayed. A job's row cannot say, since enqueuing never writes to it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery

from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.health.workerless import Workerless
from steadybeat.ledger.models import Job, Run, Scope, Stage, Status, Trigger

COUNT_LIMIT = 10_000
"""Counts of waiting and delayed runs stop here, so this number means "or more"."""
_COUNTS_AT_ONCE = 150
_SIFTED = 5000


class Workload(NamedTuple):
    running: int = 0
    waiting: int = 0
    """Runs that have not started, other than the delayed ones."""
    delayed: int = 0
    """Enqueued runs whose time has not come."""
    worker_gone: int = 0
    """Those of the running ones whose worker is gone."""

    @property
    def unfinished(self) -> int:
        return self.running + self.waiting + self.delayed

    @property
    def executing(self) -> int:
        return max(self.running - self.worker_gone, 0)

    def in_words(self) -> str:
        """For the command line, such as "2 running, 10,000+ waiting"."""
        counts = {"running": f"{self.executing:,}", "whose worker is gone": f"{self.worker_gone:,}"}
        counts |= {"waiting": capped(self.waiting), "delayed": capped(self.delayed)}
        return ", ".join(f"{count} {kind}" for kind, count in counts.items() if count != "0")


def capped(count: int, write: Callable[[int], str] = "{:,}".format) -> str:
    return write(count) + ("+" if count >= COUNT_LIMIT else "")


def workloads(jobs: Sequence[Job], now: datetime) -> Mapping[int, Workload]:
    """By job id, in the order given. A page of jobs takes five queries."""
    job_ids = {job.pk for job in jobs}
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for job_id, status, count in queries.admitted(job_ids).values_list("job_id", "status").annotate(count=Count("*")):
        counts[job_id]["running" if status == Status.RUNNING else "waiting"] += count
    backlogs = [
        (job_id, "waiting", in_lines(group))
        for group in lines.groups()
        if (job_id := lines.job_id_of(group)) in job_ids
    ]
    for job_id in with_delayed_runs(Job.objects.filter(pk__in=job_ids)).values_list("pk", flat=True):
        backlogs += [(job_id, *each) for each in _due_and_not(queries.enqueued(job_id, Stage.DELAYED), now)]
    for (job_id, kind, _), count in zip(backlogs, _count([runs for _, _, runs in backlogs]), strict=True):
        counts[job_id][kind] += count
    if any(of_job["running"] for of_job in counts.values()):
        for job_id in Workerless(now).runs().values_list("job_id", flat=True):
            counts[job_id]["worker_gone"] += 1
    return {job.pk: _workload(counts[job.pk]) for job in jobs}


def workload_of(job: Job, now: datetime) -> Workload:
    return workloads([job], now)[job.pk]


def total(scope: Scope, now: datetime) -> Workload:
    """Of the scope's jobs. A workflow counts as one running run, whatever its steps do."""
    if not (scope.is_everything or scope.jobs().exists()):
        return Workload()
    counts = Counter[str]()
    admitted = scope.sift(queries.admitted().filter(queries.NOT_A_STEP))
    for status, count in admitted.values_list("status").annotate(count=Count("*")):
        counts["running" if status == Status.RUNNING else "waiting"] += count
    backlogs = [*(("waiting", runs) for runs in _pending(scope)), *_delayed(scope, now)]
    for (kind, _), count in zip(backlogs, _count([runs for _, runs in backlogs]), strict=True):
        counts[kind] += count
    if counts["running"]:
        counts["worker_gone"] = count_workerless(scope, now)
    return _workload(counts)


def count_workerless(scope: Scope, now: datetime) -> int:
    return scope.sift(Workerless(now).runs().filter(queries.NOT_A_STEP)).count()


def _pending(scope: Scope) -> list[QuerySet[Run]]:
    pending = Run.objects.filter(stage=Stage.PENDING).order_by("due_at")
    if _can_be_sifted(scope, pending):
        return [scope.sift(pending)]
    groups = lines.groups()
    visible = scope.jobs().only("pk").in_bulk({lines.job_id_of(group) for group in groups})
    return [in_lines(group) for group in groups if lines.job_id_of(group) in visible]


def _delayed(scope: Scope, now: datetime) -> list[tuple[str, QuerySet[Run]]]:
    delayed = Run.objects.filter(stage=Stage.DELAYED).order_by("due_at")
    if _can_be_sifted(scope, delayed):
        return _due_and_not(scope.sift(delayed), now)
    if not (job_ids := list(with_delayed_runs(scope.jobs()).values_list("pk", flat=True))):
        return []
    # As in `queries.enqueued`: only the index of each job's enqueued runs has this order.
    own = delayed.filter(job_id__in=[*job_ids, 0], trigger=Trigger.ENQUEUED).order_by("job_id", "stage", "due_at")
    return _due_and_not(own, now)


def _can_be_sifted(scope: Scope, backlog: QuerySet[Run]) -> bool:
    """Otherwise the count might have to read past a million runs of other jobs."""
    return scope.is_everything or not backlog.values("due_at")[_SIFTED : _SIFTED + 1]


def in_lines(group: int) -> QuerySet[Run]:
    """The runs in a group's lines."""
    # The bits that `group_of` clears are those in which a group's lines differ.
    return Run.objects.filter(line__gte=group, line__lte=group | ~lines.group_of(-1)).order_by("line", "id")


def with_delayed_runs(jobs: QuerySet[Job], *, due_by: datetime | None = None) -> QuerySet[Job]:
    # Not `Exists`, which a database may turn into a join that reads every delayed run.
    starts = queries.enqueued(OuterRef("pk"), Stage.DELAYED).values("due_at")
    has_one = Q(first_start__lte=due_by) if due_by else Q(first_start__isnull=False)
    return jobs.alias(first_start=Subquery(starts[:1])).filter(has_one)


def _due_and_not(delayed: QuerySet[Run], now: datetime) -> list[tuple[str, QuerySet[Run]]]:
    """A run whose time has come stays in its stage until a beat moves it."""
    return [("waiting", delayed.filter(due_at__lte=now)), ("delayed", delayed.filter(due_at__gt=now))]


def _count(backlogs: Sequence[QuerySet[Run]]) -> list[int]:
    """Each must be in the order of an index."""
    counts: list[int] = []
    for at in range(0, len(backlogs), _COUNTS_AT_ONCE):
        batch = [runs.values("job_id")[:COUNT_LIMIT] for runs in backlogs[at : at + _COUNTS_AT_ONCE]]
        parts = [runs.query.get_compiler(runs.db).as_sql() for runs in batch]
        columns = ", ".join(f"(SELECT COUNT(*) FROM ({text}) counted)" for text, _ in parts)
        with database.connection().cursor() as cursor:  # A prepared statement could not use a partial index.
            cursor.execute(f"SELECT {columns}", [value for _, values in parts for value in values])
            counts += cursor.fetchone()
    return counts


def _workload(counts: Counter[str]) -> Workload:
    waiting, delayed = (min(counts[kind], COUNT_LIMIT) for kind in ("waiting", "delayed"))
    return Workload(counts["running"], waiting, delayed, counts["worker_gone"])
