"""Prints a search in runs' logs."""

import click

from steadybeat.cli.search.run_filter import zone_of
from steadybeat.cli.terminal import local_time, print_json, print_table, say, warn
from steadybeat.ledger.paging import InvalidKeyError
from steadybeat.ledger.search import logs
from steadybeat.ledger.search.positions import Found, Position
from steadybeat.ledger.search.run_filter import InvalidFilterError, RunFilter
from steadybeat.schedules import ScheduleError, parse_duration

DEFAULT_LIMIT = 50


def grep(wanted: RunFilter, text: str, *, limit: int | None, time_limit: str, cursor: str, as_json: bool) -> None:
    try:
        seconds = parse_duration(time_limit).total_seconds() if time_limit else None
        start = Position.parse(cursor) if cursor else None
        found = logs.search(wanted, text, limit or DEFAULT_LIMIT, start, sees_arguments=lambda _: True, seconds=seconds)
    except ScheduleError as error:
        raise click.BadParameter(str(error), param_hint="--time-limit") from None
    except InvalidKeyError:
        raise click.BadParameter("it is not one that a search gave out", param_hint="--cursor") from None
    except InvalidFilterError as error:
        raise click.BadParameter(error.problem, param_hint=f"--{error.name}") from None
    if as_json:
        print_json(logs.results_data(found))
    elif not print_table(("run", "job", "status", "time", "in"), map(_cells, found.items)):
        say("Nothing found so far." if found.timed_out else f"No {'further' if cursor else 'kept'} run matches.")
    if found.timed_out:
        warn(f"time ran out; {_unsearched(found, wanted)}. To go on, add --cursor {found.rest}, or raise --time-limit")
    elif found.rest and not as_json:
        say(f"\nMore runs match. To see them, add --cursor {found.rest}")


def _cells(match: logs.Match) -> list[str]:
    run = match.run
    return [str(run.id), run.job.label, run.status, local_time(match.at, match.whole.zone), match.place, match.line]


def _unsearched(found: Found[logs.Match], wanted: RunFilter) -> str:
    if not found.searched_to:
        return "no run that has ended was searched"
    return f"runs that ended before {local_time(found.searched_to, zone_of(wanted.job))} were not searched"
