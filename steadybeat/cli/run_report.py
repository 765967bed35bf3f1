"""Formats a run, its log and its outcome for the terminal."""

import json
import logging
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import click

from steadybeat.cli.terminal import coloured, escaped, local_time, rough_duration, say
from steadybeat.ledger.models import LogLine, Run, Stage, Status, Trigger


def took(run: Run, now: datetime) -> str:
    return rough_duration((run.finished_at or now) - run.started_at) if run.started_at else ""


def remarks(run: Run, zone: ZoneInfo) -> list[str]:
    """Notes on how the run differs from a first attempt that ran on schedule."""
    found = [] if run.trigger == Trigger.SCHEDULE else [run.trigger]
    if run.attempt > 1:
        found.append(f"attempt {run.attempt}")
    if run.slot_count > 1 and run.last_slot:
        found.append(f"{run.slot_count:,} slots, up to {local_time(run.last_slot, zone)}")
    if run.key is not None:
        found.append(f"key {run.key}")
    if run.enqueue_priority:
        found.append(f"priority {run.enqueue_priority}")
    if run.status == Status.QUEUED and (run.retries or run.stage == Stage.DELAYED):
        found.append(f"due {local_time(run.ready_at, zone)}")
    if run.progress and run.status != Status.SUCCEEDED:
        done = run.progress["done"]
        total = run.progress["total"]
        amount = f"{done:,}" if total is None else f"{done:,} of {total:,}"
        found.append(f"{amount} done {run.progress['message']}".strip())
    return [*found, *part_counts(run), *filter(None, [run.reason])]


def part_counts(run: Run) -> list[str]:
    return [
        f"{level['name']}: {level['succeeded']:,} of {level['total']:,} parts succeeded"
        + (f", {level['failed']:,} failed" if level["failed"] else "")
        for level in run.levels or []
    ]


def print_settings(settings: dict[str, Any] | None) -> None:
    if settings:
        say(f"settings: {json.dumps(settings, ensure_ascii=False)}")


def print_line(line: LogLine, zone: ZoneInfo) -> None:
    time = click.style(f"{line.at.astimezone(zone):%H:%M:%S}", dim=True)
    level = "" if line.level == logging.INFO else f"{logging.getLevelName(line.level)} "
    colour = "red" if line.level >= logging.ERROR else "yellow" if line.level >= logging.WARNING else None
    text = escaped(line.text, lines=True).rstrip("\n").replace("\n", "\n" + " " * 10)
    click.echo(f"{time}  {click.style(level, fg=colour)}{text}")


def print_outcome(run: Run) -> None:
    for counts in part_counts(run):
        say(counts)
    if run.output is not None:
        say(run.output if isinstance(run.output, str) else json.dumps(run.output, indent=2, ensure_ascii=False))
    if run.error and run.error != run.reason:
        say(run.error.rstrip())
    duration = f" after {took(run, run.finished_at)}" if run.started_at and run.finished_at else ""
    click.echo(coloured(run.status) + duration + (f": {escaped(run.reason)}" if run.reason else ""))
