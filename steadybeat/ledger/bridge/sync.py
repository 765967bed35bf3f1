"""Creates, updates, renames and retires jobs to match django-celery-beat's rows."""

import logging
from collections.abc import Callable, Collection
from typing import Any

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import revisions, signals, sql
from steadybeat.ledger.bridge import admin_log, next_slot, run_counts, sync_context
from steadybeat.ledger.bridge.next_slot import RowImage
from steadybeat.ledger.bridge.policies import DEFAULTS
from steadybeat.ledger.bridge.run_counts import Correction
from steadybeat.ledger.bridge.sync_context import Context
from steadybeat.ledger.jobs import definition, differences, takeover
from steadybeat.ledger.models import Cause, Job, Origin
from steadybeat.ledger.models.job import BEAT_SCHEDULE, policy_json
from steadybeat.ledger.models.periodic_task import STALE, Mirror
from steadybeat.ledger.runs.next_slot import flag
from steadybeat.ledger.slots import firing
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import edits
from steadybeat.ledger.workflows import following

logger = logging.getLogger(__name__)

ACTOR = "django-celery-beat"
_DEFAULT_POLICY = policy_json(DEFAULTS)

RowReader = Callable[[Collection[int]], tuple[dict[int, RowImage], Context]]


def mirror_rows(row_ids: Collection[int], read_rows: RowReader, created: Collection[int] = ()) -> list[Correction]:
    """Create, update or retire the jobs of these rows. Safe to repeat, and to call from several processes.

    The rows in `created` were just inserted, so their jobs are not looked up. If one has a job after all, this may
    raise IntegrityError.
    """
    with transaction() as txn:
        return _Batch(txn, read_rows).mirror(set(row_ids), set(created))


class _Batch:
    """Syncs a set of rows in one transaction."""

    def __init__(self, txn: Transaction, read_rows: RowReader) -> None:
        self._txn = txn
        self._read_rows = read_rows
        self._actor = admin_log.actor() or ACTOR
        self._mirrors: dict[int, Mirror] = {}
        self._rows: dict[int, RowImage] = {}
        self._jobs: dict[int, Job] = {}
        """By row id."""
        self._taken_names: set[str] = set()
        self._still_running: set[str] = set()
        self._awaited_names: set[str] = set()

    def mirror(self, ids: set[int], created: set[int]) -> list[Correction]:
        self._load(ids, created)
        changed = [row for row in self._rows.values() if self._is_changed(row)]
        for row_id in self._mirrors.keys() - self._rows.keys():
            self._retire(self._jobs[row_id], self._mirrors[row_id])
        job_of = {row.id: self._jobs[row.id] for row in changed if row.id in self._jobs}
        new = self._name_jobs(changed, job_of)
        for row in changed:
            self._update_job(job_of[row.id], row, is_new=row.id in new)
        corrections = (
            run_counts.correction_of(self._rows[pk], self._mirrors[pk], self._jobs[pk], self._txn.now)
            for pk in self._mirrors.keys() & self._rows.keys()
        )
        return [correction for correction in corrections if correction]

    def _load(self, ids: set[int], created: set[int]) -> None:
        """Lock the mirrors and then read the rows, so that an older read never overwrites a newer one."""
        while ids:
            self._lock(ids - created)
            rows, context = self._read_rows(ids)
            self._rows |= rows
            self._handover = context.handover
            self._txn.set_clock(context.now)
            wanted = [row.name for pk, row in rows.items() if pk not in self._jobs or self._jobs[pk].name != row.name]
            use = sync_context.name_use(wanted)
            self._taken_names |= use.jobs.keys()
            self._still_running |= use.still_running
            self._awaited_names |= use.awaited
            # If another row's job has one of these names, sync that row too: it was renamed or deleted.
            holders = {pk for pk in use.jobs.values() if pk is not None}
            ids = holders - (ids - created) - self._mirrors.keys()
            created = set()

    def _lock(self, ids: set[int]) -> None:
        if len(ids) == 1:  # As when a host saves a row, and waits for each query.
            [row_id] = ids
            if locked := self._txn.lock_with_job(Mirror, row_id):
                self._mirrors[row_id] = locked[0]
                self._jobs[row_id] = locked[1]
            return
        mirrors = ids and self._txn.lock(Mirror, f"id IN ({sql.marks(ids)}) ORDER BY id", list(ids))
        if mirrors:
            self._mirrors |= {mirror.pk: mirror for mirror in mirrors}
            row_of = {mirror.job_id: mirror.pk for mirror in mirrors}
            jobs = self._txn.lock(Job, f"id IN ({sql.marks(row_of)}) ORDER BY id", list(row_of), whole=True)
            self._jobs |= {row_of[job.pk]: job for job in jobs}

    def _is_changed(self, row: RowImage) -> bool:
        mirror = self._mirrors.get(row.id)
        return not mirror or (mirror.digest, mirror.armed) != (row.digest, self._handover.since is not None)

    def _retire(self, job: Job, mirror: Mirror) -> None:
        """Unlike `definition.retire`, this keeps queued runs: under the stock scheduler, they outlive their row too."""
        txn = self._txn
        firing.account_for_due_slots(txn, job, missed_because=Cause.RETIRED)
        job.retired_at = txn.now
        job.next_run_at = None
        job.version += 1
        Mirror.objects.filter(pk=mirror.pk).delete()
        txn.audit(self._actor, "retired", job)
        txn.send_signal(signals.job_changed, job, action="retired")

    def _name_jobs(self, rows: list[RowImage], job_of: dict[int, Job]) -> set[int]:
        """Add a job to `job_of` for each new row, and rename the others. Returns the ids of the rows with a new job."""
        txn = self._txn
        unnamed = [row for row in rows if row.id not in job_of or job_of[row.id].name != row.name]
        old_names = {row.id: job_of[row.id].name for row in unnamed if row.id in job_of}
        holders = {}
        if any(row.name in self._taken_names for row in unnamed):
            for row_id in old_names:  # Two rows may have swapped names.
                job_of[row_id].name = f"\t(renaming {row_id})"
            if old_names:
                txn.flush()
            holders = {job.name: job for job in definition.lock_by_name(txn, [row.name for row in unnamed])}
        names = {}
        for row in unnamed:
            holder = holders.get(row.name)
            name = row.name
            if holder and not (holder.retired_at or (holder.origin, holder.owner) == (Origin.CODE, BEAT_SCHEDULE)):
                name = f"{row.name} (periodic task {row.id})"
                where = definition.where_to_edit(holder)
                logger.warning('The name "%s" is taken in %s, so its periodic task runs as "%s"', row.name, where, name)
            elif holder and row.id in job_of:
                holder.retired_at = holder.retired_at or txn.now
                holder.next_run_at = None
                takeover.set_aside(txn, holder, actor=self._actor)
            elif holder and not takeover.continues_as_row(holder, row.executor):
                takeover.set_aside(txn, holder, actor=self._actor)
            elif holder:
                job_of[row.id] = holder
            names[row.id] = name
        if holders and old_names:
            txn.flush()
        for row_id, old_name in old_names.items():
            job_of[row_id].name = names[row_id]
            if old_name != names[row_id]:
                txn.audit(self._actor, "renamed", job_of[row_id], differences={"name": (old_name, names[row_id])})
        new = {names[row.id]: row.id for row in unnamed if row.id not in job_of}
        if new and old_names:  # A new job may take a name that another has just given up.
            txn.flush()
        job_of |= {new[job.name]: job for job in self._insert_jobs(new)}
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

    def _update_job(self, job: Job, row: RowImage, *, is_new: bool) -> None:
        txn = self._txn
        handover = self._handover
        mirror = self._mirrors.get(row.id) or self._create_mirror(job, row)
        enabled = row.enabled and handover.since is not None
        action = "created" if is_new or job.retired_at else "updated"
        before = None if is_new else job.spec
        old_problem = job.problem
        is_switching = next_slot.is_switching(row, mirror, handover)
        must_plan = is_switching or (mirror.timing, job.enabled, job.problem) != (row.timing, enabled, row.problem)
        if must_plan and handover.since and not is_switching:
            firing.account_for_due_slots(txn, job, missed_because=None if enabled else Cause.DISABLED)
        if job.origin != Origin.BRIDGE:
            job.origin = Origin.BRIDGE
            job.policy_json = _DEFAULT_POLICY
        was_already_flagged = bool(row.problem) and job.problem == row.problem
        job.owner = str(row.id)
        job.description = row.description
        if (job.executor, job.settings) != (row.executor, row.settings):
            edits.record(txn, job)
        revisions.keep(txn, job, row.executor, row.settings)
        job.executor = row.executor
        job.settings = row.settings
        job.schedule = row.schedule
        job.set_timezone(row.timezone, txn.now)
        job.enabled = enabled
        job.set_problem(row.problem or job.policy_error)
        job.retired_at = None
        job.version += 1
        if job.awaits or job.name in self._awaited_names:
            following.link(txn, [job])
        next_slot.change_policy(job, expires=row.expires_after)
        if must_plan:
            self._plan(job, mirror, row)
        # The switch is not audited: it is not an edit, and would write one record for every row.
        if mirror.digest != row.digest and handover.is_settled:
            txn.audit(self._actor, action, job, **(_detail(before, old_problem, job, mirror, row) if before else {}))
        mirror.digest = row.digest
        mirror.timing = row.timing
        mirror.armed = handover.since is not None
        if job.problem and not was_already_flagged:
            flag(txn, job, job.problem)
        else:
            txn.send_signal(signals.job_changed, job, action=action)

    def _plan(self, job: Job, mirror: Mirror, row: RowImage) -> None:
        try:
            next_slot.plan(self._txn, job, mirror, row, self._handover)
        except (ValueError, OverflowError) as error:
            job.set_problem(str(error))

    def _create_mirror(self, job: Job, row: RowImage) -> Mirror:
        return self._txn.add(
            Mirror,
            id=row.id,
            job_id=job.pk,
            digest=STALE,
            timing=[],
            triggered_seen=job.total_triggered,
            uncounted_from=run_counts.lowest_id_at(self._txn.now),
        )


def _detail(before: JobSpec, old_problem: str, job: Job, mirror: Mirror, row: RowImage) -> dict[str, Any]:
    """Call after the job has been updated, and before its mirror is."""
    found = differences.between(before, job.spec)
    found.pop("settings.options.headers.periodic_task_name", None)  # A rename has its own record.
    if mirror.timing and mirror.timing[-1] != row.one_off:
        found["one_off"] = (not row.one_off, row.one_off)
    if old_problem != job.problem:
        found["problem"] = (old_problem or "none", job.problem or "none")
    return differences.as_detail(found) if found else {}


def mark_stale(*, flagged: bool = False, names: Collection[str] = ()) -> None:
    """Make the next reconciliation sync the flagged or the named rows, even if they have not changed."""
    jobs = Job.objects.filter(origin=Origin.BRIDGE, retired_at=None)
    chosen = jobs.exclude(problem="") if flagged else jobs.filter(name__in=list(names))
    Mirror.objects.filter(job__in=chosen.values("pk")).update(digest=STALE)
