"""Lists, for `steadybeat check`, the rows and entries that would not run. It works before the switch too."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from django import db
from django.apps import apps
from django.core import checks

from steadybeat.executors.jobs.problems import some_names
from steadybeat.executors.registry import CELERY_PREFIX, registry
from steadybeat.executors.text import suggestion
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from steadybeat.tasks import discovery
from steadybeat.tasks.bridge import beat_schedule, tenancy
from steadybeat.tasks.bridge.other_beats import refusals


def check_schedules(databases: Collection[str] | None = None, **_: Any) -> list[checks.CheckMessage]:
    """Runs only in `steadybeat check`: `migrate` loads no Celery app, and a worker's checks name no database."""
    app = discovery.loaded_app()
    if not databases or app is None:
        return []
    try:
        with tenancy.public_schema():
            return [*refusals.findings(app), *_findings(app), *_stray_rows()]
    except db.Error as error:
        return [checks.Error(f"cannot read the periodic tasks: {database.describe(error)}", id="steadybeat.E200")]


def _stray_rows() -> Iterator[checks.CheckMessage]:
    if apps.is_installed("django_celery_beat"):
        from steadybeat.tasks.bridge import stray_rows

        yield from stray_rows.findings()


def _findings(app: Any) -> Iterator[checks.CheckMessage]:
    known = registry.celery_tasks()
    declared = beat_schedule.read(app)
    # Flagged jobs and enabled jobs are left out, since `steadybeat check` reports on those with all other jobs.
    live = Job.objects.filter(retired_at=None)
    flagged = set(live.exclude(problem="").values_list("name", "problem"))
    unknown: defaultdict[str, list[str]] = defaultdict(list)
    for kind, name, executor, problem in _definitions(app, declared):
        if problem and (name, problem) not in flagged:
            yield checks.Error(f'{kind} "{name}" never runs: {problem}', id="steadybeat.E201")
        if (task := executor.removeprefix(CELERY_PREFIX)) not in known:
            unknown[task].append(name)
    listed = set(live.filter(enabled=True).values_list("executor", flat=True).distinct())
    for task, names in unknown.items():
        if CELERY_PREFIX + task not in listed:
            users = some_names(names)
            yield checks.Error(f'{users}: no Celery task "{task}"{suggestion(task, known)}', id="steadybeat.E202")


def _definitions(app: Any, declared: beat_schedule.Entries) -> Iterator[tuple[str, str, str, str]]:
    """Yields the kind, name, executor and problem of each enabled row and each entry."""
    has_rows = tenancy.has_rows()
    copied = set()
    if has_rows:
        from steadybeat.tasks.bridge import table

        # Beat copies an entry over its row, so the entry is what counts.
        copied = set(table.rows().filter(name__in=list(declared)).values_list("name", flat=True))
        enabled = table.rows().filter(enabled=True).exclude(name__in=list(declared))
        for page in table.in_pages(enabled.values_list("pk", flat=True)):
            for row in table.read(page)[0].values():
                yield "the periodic task", row.name, row.executor, row.problem
    for name, entry in declared.items():
        for_job = {key: value for key, value in entry.items() if not (has_rows and key in beat_schedule.ROW_ONLY)}
        spec, problem = beat_schedule.spec_of(app, name, for_job, has_row=name in copied)
        yield "the beat_schedule entry", spec.name, spec.executor, problem
