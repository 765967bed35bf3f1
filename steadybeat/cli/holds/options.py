"""The options that say which hold is meant."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def team_and_tag(command: F) -> F:
    team = click.option("--team", metavar="TEAM", multiple=True, callback=_only_one, help="Only this team's jobs.")
    tag = click.option("--tag", metavar="TAG", multiple=True, callback=_only_one, help="Only jobs with this tag.")
    return team(tag(command))


def _only_one(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Click would keep the last, and the others would seem held too."""
    if len(values) > 1:
        raise click.BadParameter("a hold takes only one; repeat the command for each")
    return values[0] if values else None
