import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import json_option, print_json, print_table, say, warn
from steadybeat.config import sso
from steadybeat.ledger.errors import RefusedError

if TYPE_CHECKING:
    from steadybeat.access.directory import Account
    from steadybeat.access.roles import Role, Roles

ROLE_WORDS = ("viewer", "operator", "admin")


def _at_most_one(_context: click.Context, _option: click.Parameter, teams: tuple[str, ...]) -> str | None:
    """click would silently keep only the last one."""
    if len(teams) > 1:
        raise click.BadParameter("give one team at a time, and run set-role for each other one")
    return teams[0] if teams else None


role_argument = click.argument("role", type=click.Choice([*ROLE_WORDS, "none"], case_sensitive=False))
team_option = click.option(
    "--team", multiple=True, callback=_at_most_one, help="The role holds only for this team's jobs, not everywhere."
)
force_option = click.option("--force", is_flag=True, help="Go on even if that leaves no admin.")
_password_option = click.option(
    "--password-env",
    "variable",
    metavar="VAR",
    help="Read the password from this variable. Otherwise a terminal is asked, or one is generated and printed.",
)


@click.group()
def command() -> None:
    """Manage who can log in to the console."""


@command.command()
@click.argument("name")
@click.option(
    "--role", type=click.Choice(ROLE_WORDS, case_sensitive=False), default="viewer", help="The default is viewer."
)
@team_option
@_password_option
@click.option("--if-missing", is_flag=True, help="Succeed without a change if the user exists.")
def create(name: str, role: str, team: str | None, variable: str | None, if_missing: bool) -> None:
    """Add a user."""
    project.open_ledger()
    from steadybeat.access import accounts

    try:
        if accounts.find_user(name):
            raise RefusedError(f'the user "{name}" exists already')
        with _new_password(variable) as password:
            accounts.create_user(name, password, parse_role(role), actor=project.actor(), team=team)
            say(f'Created the {role} "{name}"{in_team(team)}.')
        warn_of_unknown_team(team, role)
    except RefusedError:
        # Check again, since another process may have just created the same user.
        if not (if_missing and accounts.find_user(name)):
            raise
        say(f'The user "{name}" exists already, and is left as it is.')


@command.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List the users. In a Django project, only those who have a role."""
    project.open_ledger()
    from steadybeat.access import directory

    users = directory.describe(directory.listed())
    rows = ([user.name, *role_cells(user.roles), ", ".join(user.groups) or "-", _remark(user)] for user in users)
    if as_json:
        print_json(
            [
                {"name": user.name, **role_fields(user.roles), "groups": user.groups, "locked": user.is_locked}
                for user in users
            ]
        )
    elif not print_table(("user", "role", "teams", "groups"), rows):
        say('No user has a role yet. Add one with "steadybeat user create NAME --role ROLE".')


@command.command("set-role")
@click.argument("name")
@role_argument
@team_option
@force_option
def set_role(name: str, role: str, team: str | None, force: bool) -> None:
    """Give a user another role, or take it away. Their roles elsewhere stay."""
    project.open_ledger()
    from steadybeat.access import accounts, directory

    with offering_force():
        is_changed = accounts.set_role(name, parse_role(role), actor=project.actor(), team=team, force=force)
    say_role(f'"{name}"', role, team, is_changed=is_changed)
    held = directory.get_account(name).roles
    if team is not None and held.everywhere:
        say(f"They are also {held.everywhere.word} everywhere.")
    if (others := held.replacing(team, None)).teams:
        say(f"Their roles in {'teams' if team is None else 'other teams'} stay: {role_cells(others)[1]}.")
    warn_of_unknown_team(team, role)


@command.command("add-to-group")
@click.argument("name")
@click.argument("group")
def add_to_group(name: str, group: str) -> None:
    """Give a user a group's roles, and let them answer the approvals that name it."""
    project.open_ledger()
    from steadybeat.access import accounts

    warnings = accounts.add_to_group(name, group, actor=project.actor())
    say(f'"{name}" is in the group "{group}".')
    for text in warnings:
        warn(text)


@command.command("remove-from-group")
@click.argument("name")
@click.argument("group")
@force_option
def remove_from_group(name: str, group: str, force: bool) -> None:
    """Take a user out of a group."""
    project.open_ledger()
    from steadybeat.access import accounts

    with offering_force():
        accounts.remove_from_group(name, group, actor=project.actor(), force=force)
    say(f'"{name}" is no longer in the group "{group}".')


@command.command("set-password")
@click.argument("name")
@_password_option
def set_password(name: str, variable: str | None) -> None:
    """Give a user a new password, which ends their sessions and unlocks them."""
    project.open_ledger()
    from steadybeat.access import accounts

    with _new_password(variable) as password:
        accounts.set_password(name, password, actor=project.actor())
        say(f'"{name}" has a new password.')


@command.command()
@click.argument("name")
def unlock(name: str) -> None:
    """Let a user log in again after too many wrong passwords, from every address."""
    project.open_ledger()
    from steadybeat.access import accounts

    accounts.unlock(name, actor=project.actor())
    say(f'"{name}" is unlocked.')


@command.command()
@click.argument("name")
@force_option
def delete(name: str, force: bool) -> None:
    """Delete a user. The audit trail keeps their name."""
    project.open_ledger()
    from steadybeat.access import accounts

    with offering_force():
        accounts.delete_user(name, actor=project.actor(), force=force)
    say(f'The user "{name}" is deleted.')


def parse_role(word: str) -> "Role | None":
    from steadybeat.access.roles import Role

    return None if word == "none" else Role[word.upper()]


def say_role(holder: str, role: str, team: str | None, *, is_changed: bool) -> None:
    if is_changed:
        say(f"The role of {holder}{in_team(team)} is now {role}.")
    else:
        say(f"Nothing changed: the {'global ' * (team is None)}role of {holder}{in_team(team)} was {role} already.")


def in_team(team: str | None) -> str:
    return "" if team is None else f' in the team "{team.strip()}"'


def role_cells(roles: "Roles") -> tuple[str, str]:
    in_teams = ", ".join(f"{word} in {team}" for team, word in roles.team_words.items())
    return roles.everywhere.word if roles.everywhere else "-", in_teams or "-"


def role_fields(roles: "Roles") -> dict[str, Any]:
    return {"role": roles.everywhere.word if roles.everywhere else None, "teams": roles.team_words}


def warn_of_unknown_team(team: str | None, role: str) -> None:
    from steadybeat.access import teams

    if team is not None and role != "none":
        for text in teams.warnings([team]):
            warn(text)


@contextmanager
def offering_force() -> Iterator[None]:
    from steadybeat.access.granting import LastAdminError

    try:
        yield
    except LastAdminError as error:
        raise Failure(f"{error}, or add --force") from None


def _remark(user: "Account") -> str:
    return "inactive" if not user.is_active else "locked out" if user.is_locked else ""


@contextmanager
def _new_password(variable: str | None) -> Iterator[str]:
    """Yields the password. A generated password is printed only after the `with` block has stored it."""
    if variable is not None:
        # A secret read from a file usually ends in a line break, which nobody could type into the login form.
        if not (password := os.environ.get(variable, "").rstrip("\r\n")):
            raise Failure(f"--password-env: the variable {variable} is not set, or is empty")
        yield password
    elif sys.stdin.isatty():
        yield click.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        yield (password := secrets.token_urlsafe(18))
        say(f"Password: {password}")
    if not sso.allows_passwords():
        warn("no password logs in while STEADYBEAT_PASSWORD_LOGIN is false")
