"""Creates jobs and runs in bulk with SQL. Saving a million one by one would take longer than the measurement."""

from benchmarks.rig import execute, vacuum
from steadybeat import enqueue
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.upkeep import rollups
from tests.support import engine

IDLE_JOBS = 100_000
RUNS = 1_000_000
# The n-th of a million instants, a second apart, and a time-ordered id for it.
NTH_TIME = f"(now() - ({RUNS} + 60 - n) * interval '1 second')"


def id_at(instant):
    milliseconds = f"(extract(epoch FROM {instant}) * 1000)::bigint"
    return f"(lpad(to_hex({milliseconds}), 12, '0') || '7' || left(md5(n::text), 19))::uuid"


NTH_ID = id_at(NTH_TIME)


def add_jobs(prefix, count, schedule="0 0 1 1 *", executor="noop"):
    """Identical jobs named `prefix-1` to `prefix-count`, with no `next_run_at`."""
    original = engine.define(f"{prefix}-1", schedule, executor)
    Job.objects.filter(pk=original.pk).update(next_run_at=None)
    copy_rows(Job, count - 1, where=f"id = {original.pk}", name=f"'{prefix}-' || (n + 1)")
    return Job.objects.filter(name__startswith=f"{prefix}-")


def add_idle_jobs(count=IDLE_JOBS):
    """Jobs that are next due in over a month."""
    add_jobs("idle", count)
    execute("UPDATE steadybeat_job SET next_run_at = now() + (3e6 + id) * interval '1 second' WHERE name ^@ 'idle-'")
    vacuum()


def add_past_runs(count=RUNS, **expressions):
    """Copies of the first run, a second apart. A million of them end a minute ago."""
    ids = dict.fromkeys(("id", "task_id", "series"), NTH_ID)
    times = dict.fromkeys(("scheduled_for", "created_at", "ready_at", "started_at", "finished_at", "due_at"), NTH_TIME)
    copy_rows(Run, count, **ids, **times, **expressions)


def add_enqueued_runs(name, *, finished=RUNS, pending=RUNS, delayed=RUNS // 5):
    """A job whose delayed runs are the oldest and whose pending runs the newest. One in a thousand has failed."""
    job = engine.define(name, overlap="allow")
    enqueue(name, {"n": 1})
    first = f"job_id = {job.pk}"

    def copy(count, days_ago, **expressions):
        instant = f"(now() - interval '{days_ago} days' - ({count} + 1000 - n) * interval '50 ms')"
        ids = dict.fromkeys(("id", "task_id", "series"), id_at(instant))
        times = dict.fromkeys(("created_at", "ready_at", "due_at"), instant)
        given = {column: text.format(instant=instant) for column, text in expressions.items()}
        copy_rows(Run, count, where=f"{first} AND stage = 'pending'", **ids | times | given)

    later = "{instant} + interval '30 days'"
    copy(delayed, 4, stage="'delayed'", line="NULL", due_at=later, ready_at=later)
    status = "CASE WHEN mod(n, 1000) = 0 THEN 'failed' ELSE 'succeeded' END"
    copy(finished, 2, stage="'done'", status=status, line="NULL", started_at="{instant}", finished_at="{instant}")
    copy(pending, 0)
    return job


def catch_up_on_history():
    """Vacuum and roll up the inserted runs, as an installation would have done while they accumulated."""
    vacuum()
    while rollups.advance():
        pass


def copy_rows(model, count, *, where="TRUE", **expressions):
    """Copy the first row that matches `where`. `expressions` set columns in SQL, where `n` is the copy's number."""
    kept = {field.column: f'"{field.column}"' for field in model._meta.concrete_fields if not field.primary_key}
    columns = kept | expressions
    table = model._meta.db_table
    names = ", ".join(f'"{name}"' for name in columns)
    execute(
        f"INSERT INTO {table} ({names}) SELECT {', '.join(columns.values())} "
        f"FROM (SELECT * FROM {table} WHERE {where} ORDER BY id LIMIT 1) first, generate_series(1, {count}) n"
    )
