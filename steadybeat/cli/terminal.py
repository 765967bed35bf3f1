"""Prints text, JSON and tables to a terminal or a pipe. Control characters in user-supplied text are escaped."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo
from itertools import chain, islice
from typing import Any

import click
from rich.cells import cell_len

from steadybeat.schedules import format_duration

# Control characters, lone surrogates, and the marks that reorder or break a line.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_COLOURS = (
    dict.fromkeys(("succeeded", "created", "ok"), "green")
    | dict.fromkeys(("queued", "running", "sent"), "cyan")
    | dict.fromkeys(("failed", "lost", "invalid", "retired", "worker gone"), "red")
    | dict.fromkeys(("skipped", "missed", "cancelled", "paused", "held", "disabled", "updated", "warning"), "yellow")
)

_ROWS_MEASURED = 1000
_GAP = "  "
_INDENT = "    "
_STATUS_COLUMNS = ("state", "status", "last run")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def escaped(text: object, *, lines: bool = False) -> str:
    """Escapes control characters, so that the terminal does not act on them. `lines` keeps line breaks and tabs."""
    kept = "\n\t" if lines else ""
    return _UNSAFE_CHARACTERS.sub(
        lambda found: found[0] if found[0] in kept else found[0].encode("unicode_escape").decode(),
        str(text).replace("\r\n", "\n"),
    )


def coloured(status: str, width: int = 0) -> str:
    return click.style(status, fg=_COLOURS.get(status)) + " " * (width - len(status))


def say(text: str) -> None:
    click.echo(escaped(text, lines=True))


def warn(text: str) -> None:
    click.echo(f"{coloured('warning')}: {escaped(text)}", err=True)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def print_json_list(items: Iterable[Any]) -> None:
    """Prints the same as `print_json`, but streams the items."""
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


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> int:
    """Streams a table without truncating any cell, and returns the number of rows.

    Each row ends with an extra cell that has no heading: a remark, which may be empty. A row takes one line, or a short
    block if the terminal is too narrow.
    """
    safe = ([escaped(cell) for cell in row] for row in rows)
    if not (first := list(islice(safe, _ROWS_MEASURED))):
        return 0
    widths = [max(len(heading), *(cell_len(row[at]) for row in first)) for at, heading in enumerate(headings)]
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    fits = sum(widths) + len(_GAP) * (len(widths) - 1) <= max_width
    if fits:
        click.secho(_GAP.join(map(str.ljust, map(str.upper, headings), widths)).rstrip(), bold=True)
    count = 0
    for *cells, remark in chain(first, safe):
        lines = _as_line(headings, cells, widths) if fits else _as_block(headings, cells, max_width)
        if remark and fits and cell_len(click.unstyle(lines) + _GAP + remark) <= max_width:
            lines += _GAP + remark
        elif remark:
            lines += "\n" + textwrap.fill(remark, max(max_width, 20), initial_indent=_INDENT, subsequent_indent=_INDENT)
        click.echo(lines.rstrip())
        count += 1
    return count


def _as_line(headings: Sequence[str], cells: Sequence[str], widths: Sequence[int]) -> str:
    columns = zip(headings, cells, widths, strict=True)
    return _GAP.join(_styled(heading, cell) + " " * (width - cell_len(cell)) for heading, cell, width in columns)


def _as_block(headings: Sequence[str], cells: Sequence[str], max_width: int) -> str:
    block = click.style(cells[0], bold=True)
    used = max_width
    for heading, cell in zip(headings[1:], cells[1:], strict=True):
        if cell == "-":
            continue
        width = cell_len(f"{heading} {cell}")
        if used + len(_GAP) + width > max_width:
            block += f"\n{_INDENT}"
            used = len(_INDENT) + width
        else:
            block += _GAP
            used += len(_GAP) + width
        block += f"{click.style(heading, dim=True)} {_styled(heading, cell)}"
    return block


def _styled(heading: str, cell: str) -> str:
    return coloured(cell) if heading in _STATUS_COLUMNS else cell
