"""Tables that stream, and that never cut a cell short."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import click
from rich.cells import cell_len

from steadybeat.cli.terminal import coloured, inert

_ROWS_MEASURED = 1000
_GAP = "  "
_INDENT = "    "
_STATUS_COLUMNS = ("state", "status", "last run")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> int:
    """Returns the number of rows. Each has one cell more than the headings: a remark, which may be empty.

    A pipe gets one line a row. A terminal that is too narrow for that gets a short block for each.
    """
    safe = ([inert(cell) for cell in row] for row in rows)
    if not (first := list(islice(safe, _ROWS_MEASURED))):
        return 0
    widths = [max(len(heading), *(cell_len(row[at]) for row in first)) for at, heading in enumerate(headings)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    fits = sum(widths) + len(_GAP) * (len(widths) - 1) <= room
    if fits:
        click.secho(_GAP.join(map(str.ljust, map(str.upper, headings), widths)).rstrip(), bold=True)
    count = 0
    for *cells, remark in chain(first, safe):
        lines = _as_line(headings, cells, widths) if fits else _as_block(headings, cells, room)
        if remark and fits and cell_len(click.unstyle(lines) + _GAP + remark) <= room:
            lines += _GAP + remark
        elif remark:
            lines += "\n" + textwrap.fill(remark, max(room, 20), initial_indent=_INDENT, subsequent_indent=_INDENT)
        click.echo(lines.rstrip())
        count += 1
    return count


def _as_line(headings: Sequence[str], cells: Sequence[str], widths: Sequence[int]) -> str:
    columns = zip(headings, cells, widths, strict=True)
    return _GAP.join(_styled(heading, cell) + " " * (width - cell_len(cell)) for heading, cell, width in columns)


def _as_block(headings: Sequence[str], cells: Sequence[str], room: int) -> str:
    block, used = click.style(cells[0], bold=True), room
    for heading, cell in zip(headings[1:], cells[1:], strict=True):
        if cell == "-":
            continue
        width = cell_len(f"{heading} {cell}")
        if used + len(_GAP) + width > room:
            block, used = f"{block}\n{_INDENT}", len(_INDENT) + width
        else:
            block, used = block + _GAP, used + len(_GAP) + width
        block += f"{click.style(heading, dim=True)} {_styled(heading, cell)}"
    return block


def _styled(heading: str, cell: str) -> str:
    return coloured(cell) if heading in _STATUS_COLUMNS else cell
