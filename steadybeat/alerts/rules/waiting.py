"""Why runs have not started, and since when an enqueued run could have."""

from datetime import datetime
from functools import cached_property

from django.db.models import Q

from steadybeat.ledger import nodes
from steadybeat.ledger.models import Change, Job, Node, NodeKind, Place, Run, Stage, Status

_NEVER_STARTED = (Status.CANCELLED, Status.SKIPPED, Status.MISSED)
"""A run may end so without any worker."""


class WaitReasons:
    """Explains why a run has not started, from the live beats and workers."""

    def __init__(self, now: datetime, default_queue: str = "") -> None:
        self._now = now
        self._default_queue = default_queue

    @cached_property
    def beats(self) -> list[Node]:
        return list(nodes.live(NodeKind.BEAT, self._now))

    @cached_property
    def _workers(self) -> list[Node]:
        return list(nodes.accepting_work(self._now))

    @cached_property
    def _running(self) -> set[tuple[int, str]]:
        """Pairs of a job's id and a worker's name."""
        return set(Run.objects.filter(stage=Stage.RUNNING).values_list("job_id", "worker").distinct())

    def is_running(self, job: Job) -> bool:
        return any(job_id == job.pk for job_id, _ in self._running)

    def why_waiting(self, job: Job, run: Run) -> str:
        if run.stage == Stage.DELAYED or (run.stage == Stage.PENDING and job.is_plain_task):
            return self._why_unsent()
        if run.stage == Stage.PENDING:
            return self._why_not_pulled(job)
        return run.reason if run.stage == Stage.BLOCKED or run.declined_at else self.why_unclaimed(run)

    def why_unclaimed(self, run: Run) -> str:
        if self._is_broker_down or not run.queue:
            return self._why_unsent()
        return _no_worker(run.queue) if not self._workers_of(run.queue) else _busy(run.queue)

    def _why_not_pulled(self, job: Job) -> str:
        queue = job.policy.queue or self._default_queue
        if self._is_broker_down:
            return self._why_unsent()
        if not (workers := self._workers_of(queue)):
            return _no_worker(queue)
        if not (able := {worker.name for worker in workers if job.executor in worker.executors}):
            return f'no worker of its queue "{queue}" has the executor "{job.executor}"'
        if not self.beats:
            return self._why_unsent()
        if able & {worker for _, worker in self._running}:
            return _busy(queue)
        return f'the workers of its queue "{queue}" are busy with other tasks, or lack its code'

    def _why_unsent(self) -> str:
        if self._is_broker_down:
            return "the broker is unreachable"
        return "it has not reached the broker" if self.beats else "no beat is ticking"

    @property
    def can_publish(self) -> bool:
        return bool(self.beats) and not self._is_broker_down

    @property
    def _is_broker_down(self) -> bool:
        return bool(self.beats) and all(beat.broker_down_since for beat in self.beats)

    def _workers_of(self, queue: str) -> list[Node]:
        return [worker for worker in self._workers if queue in worker.queues]


def last_progress(job: Job) -> datetime | None:
    """When a worker last ended one of the job's runs, as far as the job's row shows."""
    return job.last_success_at if job.last_status in _NEVER_STARTED else job.last_finished_at


def free_since(job: Job, instant: datetime, now: datetime) -> datetime:
    """The instant, or the end of a later hold. The time until then never counts against a job."""
    return now if job.on_hold else max(instant, job.released_at or instant)


def lock_was_held_up(run: Run, since: datetime) -> bool:
    """Whether a lock that the run waits for belongs to a workflow that a hold has stopped since then."""
    names = Place.objects.filter(run_id=run.id, granted=False).values("name")
    holders = Place.objects.filter(name__in=names, granted=True, run__steps_left__isnull=False)
    return holders.filter(Q(run__job__on_hold=True) | Q(run__job__released_at__gte=since)).exists()


def was_resumed_since(job: Job, instant: datetime) -> bool:
    """Whether it was resumed or enabled. Until then its enqueued runs were meant to wait."""
    changes = Change.objects.filter(job_id=job.pk, at__gt=instant).values_list("action", "detail")
    return any(action == "resumed" or "enabled" in detail.get("differences", ()) for action, detail in changes)


def _no_worker(queue: str) -> str:
    return f'no live worker serves its queue "{queue}"'


def _busy(queue: str) -> str:
    return f'the workers of its queue "{queue}" are busy'
