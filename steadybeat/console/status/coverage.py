"""Compares the queues and executors that jobs need with those of the workers that are taking work.

Load the users' modules first, or Django's tasks will seem to be missing.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from steadybeat.alerts import platform
from steadybeat.alerts.models import Rule
from steadybeat.config import list_option
from steadybeat.executors.registry import CELERY_PREFIX, registry
from steadybeat.ledger.health import demand
from steadybeat.ledger.models import Job, Node, Run, Scope
from steadybeat.tasks import project
from steadybeat.tasks.broker import messages
from steadybeat.tasks.plain.call import PlainCall


@dataclass
class Use:
    """Of a queue or an executor."""

    jobs: int = 0
    first: demand.Kind | None = None
    waiting: int = 0
    """Runs with a message. They are counted only for a queue without a worker."""

    def add(self, kind: demand.Kind) -> None:
        self.jobs += kind.jobs
        self.first = self.first or kind


@dataclass
class Coverage:
    queues: defaultdict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    """All that are in use."""
    unserved: set[str] = field(default_factory=set)
    missing_executors: defaultdict[str, Use] = field(default_factory=lambda: defaultdict(Use))


def of_scope(scope: Scope, kinds: Sequence[demand.Kind], workers: Sequence[Node]) -> Coverage:
    offers = _Offers(workers)
    coverage = offers.compare(kinds)
    for queue, count in demand.waiting_runs(scope, besides=offers.by_queue).items():
        coverage.queues[queue].waiting = count
        coverage.unserved.add(queue)
    return coverage


def of_job(job: Job, workers: Sequence[Node]) -> Coverage:
    return _Offers(workers).compare([demand.kind_of(job)])


class _Offers:
    def __init__(self, workers: Sequence[Node]) -> None:
        self._app = project.celery_app()
        self._default_queue = messages.default_queue(self._app)
        self._routes: dict[tuple[str, str], str] = {}
        self.by_queue: dict[str, set[str]] = {}
        for worker in workers:
            for queue in worker.queues:
                self.by_queue.setdefault(queue, set()).update(worker.executors)

    def compare(self, kinds: Sequence[demand.Kind]) -> Coverage:
        coverage = Coverage()
        for kind in kinds:
            needs = {(body.executor, queue) for body in kind.bodies if (queue := self._queue_of(body))}
            for queue in {queue for _executor, queue in needs}:
                coverage.queues[queue].add(kind)
            needs = {need for need in needs if not _is_left_to_others(*need)}
            coverage.unserved |= {queue for _executor, queue in needs if queue not in self.by_queue}
            for executor in {executor for executor, queue in needs if self._lacks(executor, queue)}:
                coverage.missing_executors[executor].add(kind)
        return coverage

    def _queue_of(self, body: demand.Body) -> str:
        """Empty if a plain task goes to several, or cannot be routed."""
        if body.queue or not body.executor.startswith(CELERY_PREFIX):
            return body.queue or self._default_queue
        key = body.executor, json.dumps(body.settings)
        if key not in self._routes:
            try:
                job = Job(executor=body.executor)
                self._routes[key] = PlainCall.of(self._app, job, Run(task_id=uuid.uuid4()), key[1]).queue
            except Exception:  # Routers are the project's own code. If one fails in beat too, so does the run.
                self._routes[key] = ""
        return self._routes[key]

    @cached_property
    def _ever_offered(self) -> set[str]:
        """While a queue has no worker, those that have gone say more than this process's own modules."""
        return {name for names in Node.objects.values_list("executors", flat=True).distinct() for name in names}

    def _lacks(self, executor: str, queue: str) -> bool:
        if executor in (self.by_queue.get(queue) or self._ever_offered):
            return False
        if executor.startswith(CELERY_PREFIX):
            return queue in self.by_queue
        # A worker loads one of Django's tasks only when it first runs it, so it cannot list those.
        if registry.find_django_task(executor):
            return False
        known = registry.find(executor)
        return not known or (queue in self.by_queue and known.type not in self.by_queue[queue])


def _is_left_to_others(executor: str, queue: str) -> bool:
    """Any Celery worker can run a plain task, and one without Steadybeat leaves no trace in the ledger."""
    if not executor.startswith(CELERY_PREFIX):
        return False
    return queue in list_option("OUTSIDE_QUEUES") or platform.is_ignored(Rule.NO_WORKER)
