"""The queues that are served or in use, each with its workers."""

from collections import Counter
from typing import NamedTuple

from steadybeat.console import queues
from steadybeat.console.status import coverage
from steadybeat.console.vitals import Vitals
from steadybeat.ledger.health import demand
from steadybeat.ledger.models import Scope
from steadybeat.ledger.models.node import OWN_QUEUE_PREFIX


class Queue(NamedTuple):
    name: str
    workers: int
    stopping_workers: int
    jobs: int
    depth: int | None
    needs_worker: bool


def queues_of(scope: Scope, vitals: Vitals) -> list[Queue]:
    """Those that need a worker come first. Each worker's own queue for broadcasts is left out."""
    covered = coverage.of_scope(scope, demand.census(scope).kinds, vitals.accepting)
    accepting, stopping = (
        Counter(queue for worker in workers for queue in worker.queues)
        for workers in (vitals.accepting, vitals.stopping)
    )
    watched = [queue for beat in vitals.beats if not beat.broker_down_since for queue in beat.queue_depths]
    names = {*covered.queues, *filter(queues.known_to(scope), [*accepting, *stopping, *watched])}
    depths = vitals.queue_depths
    found = [
        Queue(
            name, accepting[name], stopping[name], covered.queues[name].jobs, depths.get(name), name in covered.unserved
        )
        for name in names
        if not name.startswith(OWN_QUEUE_PREFIX)
    ]
    return sorted(found, key=lambda queue: (not queue.needs_worker, queue.name))
