import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import json_option, print_json, print_table, say
from steadybeat.ledger.errors import RefusedError

_ROLES = click.Choice(["viewer", "operator", "admin"], case_sensitive=False)
role_option = click.option("--role", type=_ROLES, default="viewer", help="The default is viewer.")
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
@role_option
@_password_option
@click.option("--if-missing", is_flag=True, help="Succeed without a change if the user exists.")
def create(name: str, role: str, variable: str | None, if_missing: bool) -> None:
    """Add a user."""
    project.open_ledger()
    from steadybeat.access import accounts, roles

    try:
        if accounts.find_user(name):
            raise RefusedError(f'the user "{name}" exists already')
        with _new_password(variable) as password:
            accounts.create_user(name, password, roles.Role[role.upper()], actor=project.actor())
            say(f'Created the {role} "{name}".')
    except RefusedError:
        # Check again, since another process may have just created the same user.
        if not (if_missing and accounts.find_user(name)):
            raise
        say(f'The user "{name}" exists already, and is left as it is.')


@command.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List the users who have a role."""
    project.open_ledger()
    from steadybeat.access import directory

    users = [
        (a.name, a.roles.everywhere.word, a.groups)
        for a in directory.describe(directory.listed())
        if a.roles.everywhere
    ]
    if as_json:
        print_json([{"name": name, "role": role, "groups": held} for name, role, held in users])
    elif not print_table(
        ("user", "role", "groups"), ([str(name), role, ", ".join(held), ""] for name, role, held in users)
    ):
        say('No user has a role yet. Add one with "steadybeat user create NAME --role ROLE".')


@command.command("set-role")
@click.argument("name")
@click.argument("role", type=click.Choice([*_ROLES.choices, "none"], case_sensitive=False))
def set_role(name: str, role: str) -> None:
    """Give a user another role, or take it away."""
    project.open_ledger()
    from steadybeat.access import accounts, roles

    accounts.set_role(name, None if role == "none" else roles.Role[role.upper()], actor=project.actor())
    say(f'The role of "{name}" is now {role}.')


@command.command("add-to-group")
@click.argument("name")
@click.argument("group")
def add_to_group(name: str, group: str) -> None:
    """Let a user answer the approvals that name a group."""
    project.open_ledger()
    from steadybeat.access import accounts

    accounts.add_to_group(name, group, actor=project.actor())
    say(f'"{name}" is in the group "{group}".')


@command.command("remove-from-group")
@click.argument("name")
@click.argument("group")
def remove_from_group(name: str, group: str) -> None:
    """Take a user out of a group."""
    project.open_ledger()
    from steadybeat.access import accounts

    accounts.remove_from_group(name, group, actor=project.actor())
    say(f'"{name}" is no longer in the group "{group}".')


@command.command("set-password")
@click.argument("name")
@_password_option
def set_password(name: str, variable: str | None) -> None:
    """Give a user a new password, which ends their sessions."""
    project.open_ledger()
    from steadybeat.access import accounts

    with _new_password(variable) as password:
        accounts.set_password(name, password, actor=project.actor())
        say(f'"{name}" has a new password.')


@command.command()
@click.argument("name")
def delete(name: str) -> None:
    """Delete a user. The audit trail keeps their name."""
    project.open_ledger()
    from steadybeat.access import accounts

    accounts.delete_user(name, actor=project.actor())
    say(f'The user "{name}" is deleted.')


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
