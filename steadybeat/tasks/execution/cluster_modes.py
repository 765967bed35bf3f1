"""Sharded and broadcast jobs on a cluster: which parts they have, and for which workers."""

import time
from collections.abc import Iterator

from steadybeat.executors.runtime import shards
from steadybeat.ledger import nodes, pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Node
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.runs.spreading import NewPart
from steadybeat.tasks.execution.parts import BATCH


def parts_of(claim: Claim) -> Iterator[list[NewPart]]:
    run_key = claim.run.idempotency_key(claim.job)
    if claim.job.policy.shards:
        keyed = shards.keyed_items(run_key, shards.SHARDS, claim.job.policy.shards)
        parts = [NewPart(level, 0, item, key) for level, item, key in keyed]
    else:
        workers = _addressees(claim)
        keyed = shards.keyed_items(run_key, shards.WORKERS, [node.name for node in workers])
        parts = [
            NewPart(level, 0, item, key, node.pk, node.own_queue)
            for node, (level, item, key) in zip(workers, keyed, strict=True)
        ]
    return (parts[at : at + BATCH] for at in range(0, len(parts), BATCH))


def _addressees(claim: Claim) -> list[Node]:
    if not database.with_retries(lambda: nodes.database_has_been_steady(database.now()), purpose="list the workers"):
        # Just after an outage, every worker looks dead until its next heartbeat.
        time.sleep(2 * pace.heartbeat().total_seconds())
    # With no part at all, the run would succeed without having run anywhere.
    return database.with_retries(lambda: _live_workers(claim.job) or [_claimant(claim)], purpose="list the workers")


def _live_workers(job: Job) -> list[Node]:
    """Of a job with a queue, those that serve it."""
    queue = job.policy.queue
    live = nodes.taking_work(database.now()).order_by("name", "started_at")
    # A worker that was killed and restarted still has its former life on record.
    return list({node.name: node for node in live if not queue or queue in node.queues}.values())


def _claimant(claim: Claim) -> Node:
    """The worker that has taken the run. If the ledger does not know it, its part is lost and fails the run."""
    return nodes.worker_named(claim.run.worker) or Node(name=claim.run.worker)
