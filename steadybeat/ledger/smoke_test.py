"""For `steadybeat check`: runs a beat's and a worker's SQL on a dummy job, and rolls it back."""

import random
import uuid

from django.db.transaction import set_rollback

from steadybeat.ledger import nodes, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Node, NodeKind, Run
from steadybeat.ledger.runs import claiming, leases, outbox, postgres_fast_path
from steadybeat.ledger.slots import firing
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import due

_EXECUTOR = "steadybeat-check"


def fire_and_claim() -> None:
    """Raises the database errors that a beat or a worker would get. It locks no real job, and sends no signal."""
    with database.own_connection(), database.atomic():
        firing.look_ahead()
        due.may_need_reaping()
        claimant = claiming.Claimant(f"{_EXECUTOR}-{uuid.uuid4()}", 1, lambda job: "")
        now = nodes.report_alive(Node(role=NodeKind.WORKER, name=claimant.worker))
        fast = _fire()
        general = _fire()
        outbox.mark_sent([fast, general])
        postgres_fast_path.try_claim(fast.id, claimant, (_EXECUTOR,), "")
        claiming.claim_run(general.id, claimant)
        leases.renew(claimant.worker, {claimant.pid: [fast.id, general.id]}, now)
        sql.execute(f"DELETE FROM {Run._meta.db_table} WHERE id = %s", [general.id])
        set_rollback(True, database.alias())


def _fire() -> Run:
    job_id = -random.randrange(1, 2**62)  # An automatic id would be used up, despite the rollback.
    with transaction() as txn:
        definition = {"name": f"{_EXECUTOR}{job_id}", "executor": _EXECUTOR, "schedule": "@yearly"}
        txn.add(Job, id=job_id, created_at=txn.now, anchor=txn.now, next_run_at=txn.now, **definition)
        txn.flush()
        [job] = txn.lock(Job, "next_run_at <= {now} AND id = %s", [job_id], skip_locked=True)
        firing.account_for_due_slots(txn, job)
        [run] = txn.added(Run)
        outbox.reserve(txn, [(job, run)])
    return run
