"""Sharded and broadcast jobs: runs whose parts each execute the whole executor."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from steadybeat.executors.context import Shard
from steadybeat.executors.parts import PartResult
from steadybeat.ledger import database, nodes
from steadybeat.ledger.claiming import Claim
from steadybeat.ledger.models import Job, Node, Role
from steadybeat.ledger.spreading import NewPart
from steadybeat.tasks.spool import BATCH

SHARDS = "shards"
WORKERS = "workers"


def is_used_by(job: Job) -> bool:
    return job.policy.broadcast or job.policy.shards is not None


def parts_of(claim: Claim) -> Iterator[list[NewPart]]:
    shards = claim.job.policy.shards
    if shards is None:
        workers = database.persistently(lambda: _addressees(claim), purpose="list the workers")
        parts = [
            NewPart(WORKERS, 0, asdict(Shard(index, len(workers), node.name)), node.pk, node.own_queue)
            for index, node in enumerate(workers)
        ]
    else:
        parameters = [None] * shards if isinstance(shards, int) else shards
        parts = [
            NewPart(SHARDS, 0, asdict(Shard(index, len(parameters), value))) for index, value in enumerate(parameters)
        ]
    return (parts[at : at + BATCH] for at in range(0, len(parts), BATCH))


def outputs(job: Job, results: Iterable[PartResult]) -> Any:
    """The output of a run whose executor has no `reduce`: one entry for each worker or shard."""
    own = (result for result in results if result.level == (WORKERS if job.policy.broadcast else SHARDS))
    if job.policy.broadcast:
        return [
            {"worker": result.item["parameter"], "status": result.status, "output": result.output} for result in own
        ]
    return [result.output for result in own]


def _addressees(claim: Claim) -> list[Node]:
    """The live workers; of a job with a queue, those that serve it."""
    queue = claim.job.policy.queue
    live = nodes.live(Role.WORKER, database.now()).order_by("name", "started_at")
    # A worker that was killed and restarted still has its former life on record.
    return list({node.name: node for node in live if not queue or queue in node.queues}.values())
