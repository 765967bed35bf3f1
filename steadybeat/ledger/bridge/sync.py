"""Makes jobs match django-celery-beat's rows."""

import logging
from collections.abc import Callable, Collection
from typing import Any

from steadybeat.ledger import signals, sql
from steadybeat.ledger.bridge import next_slot, run_counts, sync_context
from steadybeat.ledger.bridge.next_slot import RowImage
from steadybeat.ledger.bridge.policies import DEFAULTS
from steadybeat.ledger.bridge.run_counts import Correction
from steadybeat.ledger.bridge.sync_context import Context
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.models.job import BEAT_SCHEDULE, policy_json
from steadybeat.ledger.models.periodic_task import STALE, Mirror
from steadybeat.ledger.runs import firing
from steadybeat.ledger.runs import next_slot as planning
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import edits

logger = logging.getLogger(__name__)

ACTOR = "django-celery-beat"
_DEFAULT_POLICY = policy_json(DEFAULTS)

RowReader = Callable[[Collection[int]], tuple[dict[int, RowImage], Context]]


def mirror_rows(row_ids: Collection[int], read_rows: RowReader, created: Collection[int] = ()) -> list[Correction]:
    """Create, update or retire the jobs of these rows. Safe to repeat, and to call from several processes.

    Those just `created` are expected to have no job; if one has, this may raise IntegrityError.
    """
    with transaction() as txn:
        return _Batch(txn, read_rows).mirror(set(row_ids), set(created))


class _Batch:
    def __init__(self, txn: Transaction, read_rows: RowReader) -> None:
        self._txn, self._read_rows = txn, read_rows
        self._mirrors: dict[int, Mirror] = {}
        self._rows: dict[int, RowImage] = {}
        self._jobs: dict[int, Job] = {}
        """By the id of the row."""
        self._taken_names: set[str] = set()
        self._still_running: set[str] = set()

    def mirror(self, ids: set[int], created: set[int]) -> list[Correction]:
        self._gather(ids, created)
        changed = [row for row in self._rows.values() if self._is_changed(row)]
        for row_id in self._mirrors.keys() - self._rows.keys():
            self._retire(self._jobs[row_id], self._mirrors[row_id])
        own = {row.id: self._jobs[row.id] for row in changed if row.id in self._jobs}
        new = self._name_jobs(changed, own)
        for row in changed:
            self._define(own[row.id], row, is_new=row.id in new)
        corrections = (
            run_counts.correction_of(self._rows[pk], self._mirrors[pk], self._jobs[pk], self._txn.now)
            for pk in self._mirrors.keys() & self._rows.keys()
        )
        return [correction for correction in corrections if correction]

    def _gather(self, ids: set[int], created: set[int]) -> None:
        """Rows are read under their mirrors' locks, so an older reading never replaces a newer one."""
        while ids:
            self._lock(ids - created)
            rows, context = self._read_rows(ids)
            self._rows |= rows
            self._charge = context.charge
            self._txn.set_clock(context.now)
            wanted = [row.name for pk, row in rows.items() if pk not in self._jobs or self._jobs[pk].name != row.name]
            use = sync_context.use_of(wanted)
            self._taken_names |= use.jobs.keys()
            self._still_running |= use.still_running
            # A job that holds one of these names for another row must give it up in the same transaction.
            holders = {pk for pk in use.jobs.values() if pk is not None}
            ids, created = holders - (ids - created) - self._mirrors.keys(), set()

    def _lock(self, ids: set[int]) -> None:
        mirrors = ids and self._txn.lock(Mirror, f"id IN ({sql.marks(ids)}) ORDER BY id", list(ids))
        if mirrors:
            self._mirrors |= {mirror.pk: mirror for mirror in mirrors}
            row_of = {mirror.job_id: mirror.pk for mirror in mirrors}
            jobs = self._txn.lock(Job, f"id IN ({sql.marks(row_of)}) ORDER BY id", list(row_of), whole=True)
            self._jobs |= {row_of[job.pk]: job for job in jobs}

    def _is_changed(self, row: RowImage) -> bool:
        mirror = self._mirrors.get(row.id)
        return not mirror or (mirror.digest, mirror.armed) != (row.digest, self._charge.since is not None)

    def _retire(self, job: Job, mirror: Mirror) -> None:
        """Unlike other retirements it cancels nothing: deleting a row has never recalled its messages."""
        txn = self._txn
        firing.account_for_due_slots(txn, job, unrun_reason="the job was retired")
        job.retired_at, job.next_run_at = txn.now, None
        job.version += 1
        Mirror.objects.filter(pk=mirror.pk).delete()
        txn.audit(ACTOR, "retired", job)
        txn.announce(signals.job_changed, job, action="retired")

    def _name_jobs(self, rows: list[RowImage], own: dict[int, Job]) -> set[int]:
        """Add to `own` a job for each new row, and rename the others. Returns the rows whose job is new."""
        txn = self._txn
        unnamed = [row for row in rows if row.id not in own or own[row.id].name != row.name]
        old_names = {row.id: own[row.id].name for row in unnamed if row.id in own}
        holders = {}
        if any(row.name in self._taken_names for row in unnamed):
            for row_id in old_names:  # Two rows may have swapped names.
                own[row_id].name = f"\t(renaming {row_id})"
            if old_names:
                txn.flush()
            holders = {job.name: job for job in definition.lock_by_name(txn, [row.name for row in unnamed])}
        names = {}
        for row in unnamed:
            holder, name = holders.get(row.name), row.name
            if holder and not (holder.retired_at or (holder.origin, holder.owner) == (Origin.CODE, BEAT_SCHEDULE)):
                name = f"{row.name} (periodic task {row.id})"
                where = definition.where_to_edit(holder)
                logger.warning('The name "%s" is taken in %s, so its periodic task runs as "%s"', row.name, where, name)
            elif holder and row.id in own:
                holder.name, holder.retired_at = f"{row.name} (retired {holder.pk})", holder.retired_at or txn.now
                holder.next_run_at = None
            elif holder:
                own[row.id] = holder
            names[row.id] = name
        if holders and old_names:
            txn.flush()
        for row_id, old_name in old_names.items():
            own[row_id].name = names[row_id]
            if old_name != names[row_id]:
                txn.audit(ACTOR, "renamed", own[row_id], differences={"name": (old_name, names[row_id])})
        new = {names[row.id]: row.id for row in unnamed if row.id not in own}
        if new and old_names:  # A new job may take a name that another has just given up.
            txn.flush()
        own |= {new[job.name]: job for job in self._insert_jobs(new)}
        return set(new.values())

    def _insert_jobs(self, names: Collection[str]) -> list[Job]:
        txn = self._txn
        blank: dict[str, Any] = {"executor": "", "schedule": "manual", "settings": {}, "tallies": {}, "version": 0}
        blank |= {"origin": "", "created_at": txn.now, "anchor": txn.now}
        jobs = [blank | {"name": name, "follows_deleted": name in self._still_running} for name in names]
        if len(jobs) <= 1:
            return [txn.insert_now(Job(**values)) for values in jobs]
        for values in jobs:
            txn.add(Job, **values)
        txn.flush()
        return definition.lock_by_name(txn, list(names))

    def _define(self, job: Job, row: RowImage, *, is_new: bool) -> None:
        txn, charge = self._txn, self._charge
        mirror = self._mirrors.get(row.id) or self._link(job, row)
        enabled, action = row.enabled and charge.since is not None, "created" if is_new or job.retired_at else "updated"
        is_switching = next_slot.is_switching(row, mirror, charge)
        must_plan = is_switching or (mirror.timing, job.enabled, job.problem) != (row.timing, enabled, row.problem)
        if must_plan and charge.since and not is_switching:
            firing.account_for_due_slots(txn, job, unrun_reason="" if enabled else "the job was disabled")
        if job.origin != Origin.BRIDGE:
            job.origin, job.policy_json = Origin.BRIDGE, _DEFAULT_POLICY
        was_flagged_so = bool(row.problem) and job.problem == row.problem
        job.owner, job.description = str(row.id), row.description
        if (job.executor, job.settings) != (row.executor, row.settings):
            edits.note(txn, job)
        job.executor, job.settings = row.executor, row.settings
        job.schedule, job.timezone, job.enabled = row.schedule, row.timezone, enabled
        job.problem, job.retired_at = row.problem or job.policy_fault, None
        job.version += 1
        next_slot.change_policy(job, expires=row.expires_after)
        if must_plan:
            self._plan(job, mirror, row)
        # The switch is no edit, and would leave a record for each row in the table.
        if mirror.digest != row.digest and charge.is_settled:
            txn.audit(ACTOR, action, job)
        mirror.digest, mirror.timing, mirror.armed = row.digest, row.timing, charge.since is not None
        if job.problem and not was_flagged_so:
            planning.flag(txn, job, job.problem)
        else:
            txn.announce(signals.job_changed, job, action=action)

    def _plan(self, job: Job, mirror: Mirror, row: RowImage) -> None:
        try:
            next_slot.plan(self._txn, job, mirror, row, self._charge)
        except (ValueError, OverflowError) as error:
            job.problem = str(error)

    def _link(self, job: Job, row: RowImage) -> Mirror:
        return self._txn.add(
            Mirror,
            id=row.id,
            job_id=job.pk,
            digest=STALE,
            timing=[],
            triggered_seen=job.total_triggered,
            uncounted_from=run_counts.lowest_id_at(self._txn.now),
        )


def mark_stale(*, flagged: bool = False, names: Collection[str] = ()) -> None:
    """Have the next reconciliation mirror these rows although they have not changed."""
    jobs = Job.objects.filter(origin=Origin.BRIDGE, retired_at=None)
    chosen = jobs.exclude(problem="") if flagged else jobs.filter(name__in=list(names))
    Mirror.objects.filter(job__in=chosen.values("pk")).update(digest=STALE)
