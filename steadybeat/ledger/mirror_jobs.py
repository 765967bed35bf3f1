"""Makes jobs match django-celery-beat's rows."""

import logging
from collections.abc import Callable, Collection

from steadybeat.ledger import (
    defining,
    edits,
    firing,
    mirror_charge,
    mirror_planning,
    mirror_runs,
    places,
    planning,
    signals,
    tables,
)
from steadybeat.ledger.declarations import BEAT_SCHEDULE
from steadybeat.ledger.mirror_planning import RowImage
from steadybeat.ledger.mirroring import DEFAULTS
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.models.job import policy_json
from steadybeat.ledger.models.mirror import STALE, Mirror
from steadybeat.ledger.transaction import Transaction, transaction

logger = logging.getLogger(__name__)

ACTOR = "django-celery-beat"
_DEFAULT_POLICY = policy_json(DEFAULTS)

RowReader = Callable[[Collection[int]], dict[int, RowImage]]


def mirror_rows(row_ids: Collection[int], read_rows: RowReader) -> None:
    """Create, update or retire the jobs of these rows. Safe to repeat, and to call from several processes."""
    with transaction() as txn:
        _Batch(txn, read_rows).mirror(set(row_ids))


class _Batch:
    def __init__(self, txn: Transaction, read_rows: RowReader) -> None:
        self._txn, self._read_rows = txn, read_rows
        self._mirrors: dict[int, Mirror] = {}
        self._rows: dict[int, RowImage] = {}

    def mirror(self, ids: set[int]) -> None:
        self._gather(ids)
        self._charge = mirror_charge.current()
        changed = [row for row in self._rows.values() if self._is_changed(row)]
        gone = [mirror for mirror in self._mirrors.values() if mirror.pk not in self._rows]
        linked = [*gone, *(self._mirrors[row.id] for row in changed if row.id in self._mirrors)]
        jobs = self._lock_jobs([mirror.job_id for mirror in linked])
        self._txn.read_clock_again()
        for mirror in gone:
            self._retire(jobs[mirror.job_id], mirror)
        own = {row.id: jobs[self._mirrors[row.id].job_id] for row in changed if row.id in self._mirrors}
        created = self._name_jobs(changed, own)
        for row in changed:
            self._define(own[row.id], row, is_new=row.id in created)

    def _gather(self, ids: set[int]) -> None:
        """Rows are read under their mirrors' locks, so an older reading never replaces a newer one."""
        while ids:
            locked = self._txn.lock(Mirror, f"id IN ({tables.marks(ids)}) ORDER BY id", list(ids))
            self._mirrors |= {mirror.pk: mirror for mirror in locked}
            rows = self._read_rows(ids)
            self._rows |= rows
            # A job that holds one of these names for another row must give it up in the same transaction.
            holders = Mirror.objects.filter(job__name__in=[row.name for row in rows.values()])
            ids = set(holders.values_list("pk", flat=True)) - ids - self._mirrors.keys()

    def _is_changed(self, row: RowImage) -> bool:
        mirror = self._mirrors.get(row.id)
        return not mirror or (mirror.digest, mirror.armed) != (row.digest, self._charge.since is not None)

    def _lock_jobs(self, job_ids: list[int]) -> dict[int, Job]:
        where = f"id IN ({tables.marks(job_ids)}) ORDER BY id"
        return {job.pk: job for job in self._txn.lock(Job, where, job_ids, whole=True)} if job_ids else {}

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
        for row_id in old_names:  # Two rows may have swapped names.
            own[row_id].name = f"\t(renaming {row_id})"
        txn.flush()
        holders = {job.name: job for job in defining.lock_by_name(txn, [row.name for row in unnamed])}
        names = {}
        for row in unnamed:
            holder, name = holders.get(row.name), row.name
            if holder and not (holder.retired_at or (holder.origin, holder.owner) == (Origin.CODE, BEAT_SCHEDULE)):
                name = f"{row.name} (periodic task {row.id})"
                where = defining.where_to_edit(holder)
                logger.warning('The name "%s" is taken in %s, so its periodic task runs as "%s"', row.name, where, name)
            elif holder and row.id in own:
                holder.name, holder.retired_at = f"{row.name} (retired {holder.pk})", holder.retired_at or txn.now
                holder.next_run_at = None
            elif holder:
                own[row.id] = holder
            names[row.id] = name
        txn.flush()
        for row_id, old_name in old_names.items():
            own[row_id].name = names[row_id]
            if old_name != names[row_id]:
                txn.audit(ACTOR, "renamed", own[row_id], differences={"name": (old_name, names[row_id])})
        new = {names[row.id]: row.id for row in unnamed if row.id not in own}
        still_running = places.deleted_jobs_still_running(new)
        for name in new:
            values = {"executor": "", "schedule": "manual", "settings": {}, "tallies": {}, "version": 0}
            txn.add(
                Job,
                name=name,
                origin="",
                created_at=txn.now,
                anchor=txn.now,
                follows_deleted=name in still_running,
                **values,
            )
        txn.flush()
        own |= {new[job.name]: job for job in defining.lock_by_name(txn, list(new))}
        return set(new.values())

    def _define(self, job: Job, row: RowImage, *, is_new: bool) -> None:
        txn, charge = self._txn, self._charge
        mirror = self._mirrors.get(row.id) or self._link(job, row)
        enabled, action = row.enabled and charge.since is not None, "created" if is_new or job.retired_at else "updated"
        is_switching = mirror_planning.is_switching(row, mirror, charge)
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
        mirror_planning.change_policy(job, expires=row.expires_after)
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
            mirror_planning.plan(self._txn, job, mirror, row, self._charge)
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
            uncounted_from=mirror_runs.lowest_id_at(self._txn.now),
        )


def look_again(*, flagged: bool = False, names: Collection[str] = ()) -> None:
    """Have the next reconciliation mirror these rows although they have not changed."""
    jobs = Job.objects.filter(origin=Origin.BRIDGE, retired_at=None)
    chosen = jobs.exclude(problem="") if flagged else jobs.filter(name__in=list(names))
    Mirror.objects.filter(job__in=chosen.values("pk")).update(digest=STALE)
