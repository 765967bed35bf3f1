"""Beat's part in enqueued runs: it lines up the delayed ones, admits plain tasks, and finds work that needs a hint."""

from typing import NamedTuple

from steadybeat.ledger import sql
from steadybeat.ledger.enqueued import admission, counts, lines, rotation
from steadybeat.ledger.models import CountDelta, Job, Run, Stage
from steadybeat.ledger.runs import finishing, outbox
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import due, edits

BATCH = 500
PLAIN_WINDOW = 100
"""How many plain tasks of one line may have been admitted without having started."""


class Sweep(NamedTuple):
    waiting: list[Job]
    """The jobs with runs that a worker could take now."""
    outgoing: list[Outgoing]


def line_up_due_runs() -> list[Job]:
    """Move a batch of delayed runs to their lines. Returns their jobs."""
    with transaction() as txn:
        is_due = f"due_at <= {{now}} AND stage = '{Stage.DELAYED}' ORDER BY due_at LIMIT {BATCH}"
        if not (runs := txn.lock(Run, is_due, skip_locked=True)):
            return []
        jobs = {job.pk: job for job in sql.select(Job, "id", {run.job_id for run in runs})}
        for run in runs:
            if job := jobs.get(run.job_id):
                Transition.JOIN_LINE.apply(run, run.due_at)
                run.line = lines.line_of(job, run)
            else:
                finishing.end_orphan(txn, run)
        return list(jobs.values())


class Sweeper:
    def __init__(self) -> None:
        self._line_by_group: dict[int, int] = {}
        self._ended_by_job: dict[int, int] = {}

    def sweep(self, *, admits_plain_tasks: bool = True, updates_counts: bool = True) -> Sweep:
        found = Sweep([], [])
        has_lines, has_deltas = due.evaluate(due.has_rows(Run, "line"), due.has_rows(CountDelta, "id"))
        if has_deltas and (updates_counts or not has_lines):
            counts.update_all_jobs()
        groups = lines.groups() if has_lines else []
        self._line_by_group = {group: self._line_by_group.get(group, 0) for group in groups}
        ended_before = self._ended_by_job
        self._ended_by_job = {}
        full_jobs: set[int] = set()
        for group, job in rotation.with_jobs(groups):
            if not job or job.retired_at:
                _withdraw(group, job)
            elif not job.starts_enqueued_runs or job.policy_error:
                continue
            elif not job.is_plain_task:
                found.waiting.extend([job] if lines.of_group(group, limit=1) else [])
            elif admits_plain_tasks and job.pk not in full_jobs and len(found.outgoing) < BATCH:
                self._ended_by_job[job.pk] = job.total_triggered
                lately_ended = job.total_triggered - ended_before.get(job.pk, job.total_triggered)
                found.outgoing.extend(self._admit_plain_tasks(group, lately_ended))
                if not job.policy.limited_per and lines.of_group(group, limit=1, only_open=False):
                    full_jobs.add(job.pk)  # Its runs of lower priority have to wait for these.
        return found

    def _admit_plain_tasks(self, group: int, lately_ended: int) -> list[Outgoing]:
        """A plain task needs a message of its own, which any worker may get."""
        with transaction() as txn:
            admitted: list[Run] = []
            if not (jobs := txn.lock(Job, "id = %s", [lines.job_id_of(group)], skip_locked=True)):
                return []
            [job] = jobs
            # Turns ignore priority. So only one line's runs wait for them, and no more than will soon have had theirs.
            takes_turns = not job.policy.runs_side_by_side
            most = min(max(1, 2 * lately_ended - 1), PLAIN_WINDOW) - job.held if takes_turns else BATCH
            for line in lines.of_group(group, after=self._line_by_group[group], limit=BATCH, only_open=False):
                unstarted = Run.objects.filter(line=-line).count()
                if len(admitted) >= most or (takes_turns and job.held and not unstarted):
                    break
                self._line_by_group[group] = line
                if (room := min(most, PLAIN_WINDOW - unstarted)) > 0:
                    admitted += txn.lock(Run, f"{lines.FRONT} LIMIT {room}", [line, line], skip_locked=True)
            for run in admitted:
                admission.admit(txn, job, run)
            return outbox.reserve(txn, [(job, run) for run in admitted if run.stage == Stage.UNSENT])


def _withdraw(group: int, job: Job | None) -> None:
    """For runs whose transaction committed only after their job was retired or deleted."""
    with transaction() as txn:
        if job:
            for locked in txn.lock(Job, "id = %s AND retired_at IS NOT NULL", [job.pk], skip_locked=True):
                if not locked.withdrawn_at:
                    edits.withdraw_queued_runs(txn, locked)
        else:
            for line in lines.of_group(group, limit=1, only_open=False):
                for run in txn.lock(Run, f"{lines.FRONT} LIMIT {BATCH}", [line, line], skip_locked=True):
                    finishing.end_orphan(txn, run)
