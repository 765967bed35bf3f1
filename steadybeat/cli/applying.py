"""Makes the ledger match job files, all or nothing, and shows what changes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from django.db.transaction import set_rollback

from steadybeat.cli import project
from steadybeat.cli.terminal import coloured, inert
from steadybeat.executors.job import JobSpec
from steadybeat.executors.job_file import FileProblem, JobFile, read_job_files
from steadybeat.executors.problems import InvalidJobError
from steadybeat.ledger import database, defining, history
from steadybeat.ledger.models import Origin
from steadybeat.ledger.saving import JobChange, save_jobs

_ACTIONS = ("created", "updated", "retired", "unchanged")


def apply_files(paths: Iterable[str | Path], *, dry_run: bool = False, prune: bool = False) -> list[JobChange]:
    """Call `open_ledger(modules=True)` first. Raises InvalidJobError with every problem of every file."""
    files = read_job_files(
        map(Path, paths), default_timezone=defining.default_timezone(), stored_settings=_stored_settings
    )
    with database.atomic():
        database.now()  # Arms the idle timeout, which the nested transactions leave to this one.
        changes = _save(files, prune=prune)
        if dry_run:
            set_rollback(True, database.alias())
    _show(changes, dry_run=dry_run)
    return changes


def _stored_settings(name: str) -> Any:
    return history.jobs().filter(name=name).values_list("settings", flat=True).first() if name.isprintable() else None


def _save(files: Sequence[JobFile], *, prune: bool) -> list[JobChange]:
    by_owner: defaultdict[str, list[JobSpec]] = defaultdict(list)
    for file in files:
        by_owner[inert(file.path.name)] += file.specs
    problems = [problem for file in files for problem in file.problems]
    changes = []
    # The sound jobs are tried even beside faulty ones, since the ledger may object to them too.
    for owner, specs in by_owner.items():
        try:
            changes += save_jobs(specs, origin=Origin.FILE, owner=owner, actor=project.actor())
        except InvalidJobError as error:
            path_of = {spec.name: file.path for file in files for spec in file.specs}
            problems += [FileProblem(p.job, p.field, p.message, path_of[p.job]) for p in error.problems]
    if problems:
        raise InvalidJobError(problems)
    # Only now, or a job on its way from one file to another would be retired in passing.
    for owner, specs in by_owner.items() if prune else ():
        again = save_jobs(specs, origin=Origin.FILE, owner=owner, actor=project.actor(), prune=True)
        changes += [change for change in again if change.action == "retired"]
    return changes


def _show(changes: Sequence[JobChange], *, dry_run: bool) -> None:
    counts: Counter[str] = Counter()
    for change in changes:
        differences = dict(change.differences)
        former_file = differences.pop("owner", (None,))[0]
        has_only_moved = change.action == "updated" and "owner" in change.differences and not differences
        action = "unchanged" if has_only_moved else change.action
        counts[action] += 1
        if change.action != "unchanged":
            move = f" (taken over from {former_file})" if former_file else ""
            click.echo(coloured(action, 11) + inert(change.name + move))
        for key, (old, new) in differences.items():
            click.echo(inert(f"{'':13}{key}: {_difference(old, new)}"))
    summary = ", ".join(f"{counts[action]:,} {action}" for action in _ACTIONS if counts[action])
    click.echo((summary or "no jobs") + (" (dry run: nothing was saved)" if dry_run else ""))


def _difference(old: Any, new: Any) -> str:
    if defining.HIDDEN in (old, new):
        return "added" if old is None else "removed" if new is None else "changed"
    return f"{_shown(old)} -> {_shown(new)}"


def _shown(value: Any) -> str:
    text = "(default)" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "..."
