from datetime import UTC, datetime, timedelta

import click

from steadybeat.cli import project
from steadybeat.cli.commands.user import ROLE_WORDS
from steadybeat.cli.failures import Failure, parsed
from steadybeat.cli.terminal import escaped, json_option, local_time, print_json, print_table, say, warn
from steadybeat.schedules import parse_duration


@click.group()
def command() -> None:
    """Create, list and revoke tokens for the API and /metrics."""


@command.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice([*ROLE_WORDS, "metrics"], case_sensitive=False),
    default="viewer",
    help="The default is viewer. metrics reads /metrics and nothing else.",
)
@click.option("--team", "teams", multiple=True, help="The role holds only for this team's jobs. Repeatable.")
@click.option("--job", "jobs", multiple=True, help="The role holds only for the job of this name. Repeatable.")
@click.option("--expires-in", metavar="DURATION", help='Such as "90d". The default is never.')
@click.option("--group", "groups", multiple=True, help="Let it answer the approvals that name this group. Repeatable.")
def create(
    name: str, role: str, teams: tuple[str, ...], jobs: tuple[str, ...], expires_in: str | None, groups: tuple[str, ...]
) -> None:
    """Print a new token, and nothing else, on standard output."""
    lifetime = None if expires_in is None else parsed("--expires-in", expires_in, parse_duration)
    if lifetime == timedelta(0):
        raise Failure("--expires-in must be longer than zero; leave it out for a token that never expires")
    project.open_ledger()
    from steadybeat.access import tokens
    from steadybeat.access.roles import Role
    from steadybeat.access.teams import warnings

    secret = tokens.create(
        name, Role[role.upper()], actor=project.actor(), lifetime=lifetime, groups=groups, teams=teams, jobs=jobs
    )
    click.echo(secret)
    click.echo(escaped(f'Created the {role} token "{name}". Store it now; it cannot be shown again.'), err=True)
    for text in warnings(teams, jobs):
        warn(text)


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    project.open_ledger()
    from steadybeat.access.roles import Role
    from steadybeat.access.tokens import listed

    def shown(instant: datetime | None) -> str | None:
        if instant is None:
            return None
        return instant.isoformat() if as_json else local_time(instant, UTC)

    def names(held: list[str] | None) -> list[str] | str:
        return (held or []) if as_json else ", ".join(held or [])

    tokens = [
        {
            "name": token.name,
            "role": Role(token.role).word,
            "created_by": token.created_by,
            "created_at": shown(token.created_at),
            "last_used_at": shown(token.last_used_at),
            "expires_at": shown(token.expires_at),
            "groups": names(token.groups),
            "teams": names(token.teams),
            "jobs": names(token.jobs),
        }
        for token in listed()
    ]
    rows = ([*(str(cell or "-") for cell in token.values()), ""] for token in tokens)
    if as_json:
        print_json(tokens)
    elif not print_table(
        ("token", "role", "created by", "created", "last used", "expires", "groups", "teams", "jobs"), rows
    ):
        say('No tokens yet. Add one with "steadybeat token create NAME --role ROLE".')


@command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Make a token stop working at once."""
    project.open_ledger()
    from steadybeat.access import tokens

    tokens.revoke(name, actor=project.actor())
    say(f'The token "{name}" is revoked.')
