"""The options `--team` and `--tag` of the commands that list things."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from steadybeat.ledger.models import Scope

F = TypeVar("F", bound=Callable[..., Any])


def options(command: F) -> F:
    team = click.option("--team", metavar="TEAM", help="Only this team's jobs.")
    tags = click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only jobs with this tag. Repeatable.")
    return team(tags(command))


def scope(team: str | None, tags: Sequence[str]) -> "Scope":
    """Call `open_ledger` first."""
    from steadybeat.ledger.models import Scope

    teams = None if team is None else frozenset([_label("--team", team)])
    return Scope(teams=teams, tags=frozenset(_label("--tag", tag) for tag in tags))


def _label(option: str, text: str) -> str:
    from steadybeat.executors.jobs.fields import parse_label

    try:
        return parse_label(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None
