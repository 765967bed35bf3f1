"""A long history, made in SQL."""

from benchmarks.rig import execute
from steadybeat.ledger.models import Run

RUNS = 1_000_000
# The n-th of a million instants, a second apart, and a time-ordered id for it.
NTH_TIME = f"(now() - ({RUNS} + 60 - n) * interval '1 second')"
NTH_ID = (
    f"(lpad(to_hex((extract(epoch FROM {NTH_TIME}) * 1000)::bigint), 12, '0') || '7' || left(md5(n::text), 19))::uuid"
)


def add_past_runs(**expressions):
    """A million copies of the first run."""
    ids = dict.fromkeys(("id", "task_id", "series"), NTH_ID)
    times = dict.fromkeys(("scheduled_for", "created_at", "ready_at", "started_at", "finished_at", "due_at"), NTH_TIME)
    copy_rows(Run, RUNS, **ids, **times, **expressions)


def copy_rows(model, count, **expressions):
    """Copies of the table's first row, with these SQL expressions of their number `n` for some columns."""
    kept = {field.column: f'"{field.column}"' for field in model._meta.concrete_fields if not field.primary_key}
    columns, table = kept | expressions, model._meta.db_table
    names = ", ".join(f'"{name}"' for name in columns)
    execute(
        f"INSERT INTO {table} ({names}) SELECT {', '.join(columns.values())} "
        f"FROM (SELECT * FROM {table} ORDER BY id LIMIT 1) first, generate_series(1, {count}) n"
    )
