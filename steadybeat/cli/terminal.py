"""Writes to a terminal or a pipe. Users' text stays text."""

import json
import re
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Any

import click

from steadybeat.schedules import format_duration

# Control characters, lone surrogates, and the marks that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_COLOURS = (
    dict.fromkeys(("succeeded", "created", "ok"), "green")
    | dict.fromkeys(("queued", "running", "sent"), "cyan")
    | dict.fromkeys(("skipped", "missed", "cancelled", "paused", "disabled", "updated", "warning"), "yellow")
    | dict.fromkeys(("failed", "lost", "invalid", "retired"), "red")
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def inert(text: object, *, lines: bool = False) -> str:
    """The text with escape sequences and the like spelt out. `lines` keeps its line breaks and tabs."""
    kept = "\n\t" if lines else ""
    return _ACTIVE.sub(
        lambda found: found[0] if found[0] in kept else found[0].encode("unicode_escape").decode(),
        str(text).replace("\r\n", "\n"),
    )


def coloured(status: str, width: int = 0) -> str:
    return click.style(status, fg=_COLOURS.get(status)) + " " * (width - len(status))


def say(text: str) -> None:
    click.echo(inert(text, lines=True))


def warn(text: str) -> None:
    click.echo(f"{coloured('warning')}: {inert(text)}", err=True)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def print_json_list(items: Iterable[Any]) -> None:
    """As `print_json`, an item at a time."""
    separator = "["
    for item in items:
        click.echo(f"{separator}\n{json.dumps(item, indent=2)}".replace("\n", "\n  "), nl=False)
        separator = ","
    click.echo("[]" if separator == "[" else "\n]")


def local_time(instant: datetime, zone: tzinfo) -> str:
    return f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def rough_duration(duration: timedelta) -> str:
    seconds = max(duration.total_seconds(), 0)
    return format_duration(timedelta(seconds=round(seconds, 2 if seconds < 10 else None)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
