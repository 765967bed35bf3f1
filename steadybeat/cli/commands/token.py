from datetime import UTC, datetime, timedelta

import click

from steadybeat.cli import project
from steadybeat.cli.commands.user import role_option
from steadybeat.cli.failures import Failure, parsed
from steadybeat.cli.terminal import escaped, json_option, local_time, print_json, print_table, say
from steadybeat.schedules import parse_duration


@click.group()
def command() -> None:
    """Create, list and revoke tokens for the API and /metrics."""


@command.command()
@click.argument("name")
@role_option
@click.option("--expires-in", metavar="DURATION", help='Such as "90d". The default is never.')
@click.option("--group", "groups", multiple=True, help="Let it answer the approvals that name this group. Repeatable.")
def create(name: str, role: str, expires_in: str | None, groups: tuple[str, ...]) -> None:
    """Print a new token, and nothing else, on standard output."""
    lifetime = None if expires_in is None else parsed("--expires-in", expires_in, parse_duration)
    if lifetime == timedelta(0):
        raise Failure("--expires-in must be longer than zero; leave it out for a token that never expires")
    project.open_ledger()
    from steadybeat.access import tokens
    from steadybeat.access.roles import Role

    click.echo(tokens.create(name, Role[role.upper()], actor=project.actor(), lifetime=lifetime, groups=groups))
    click.echo(escaped(f'Created the {role} token "{name}". Store it now; it cannot be shown again.'), err=True)


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    project.open_ledger()
    from steadybeat.access.models import Token
    from steadybeat.access.roles import Role

    def shown(instant: datetime | None) -> str | None:
        if instant is None:
            return None
        return instant.isoformat() if as_json else local_time(instant, UTC)

    tokens = [
        {
            "name": token.name,
            "role": Role(token.role).word,
            "created_by": token.created_by,
            "created_at": shown(token.created_at),
            "last_used_at": shown(token.last_used_at),
            "expires_at": shown(token.expires_at),
            "groups": (token.groups or []) if as_json else ", ".join(token.groups or []),
        }
        for token in Token.objects.order_by("name")
    ]
    rows = ([*(str(cell or "-") for cell in token.values()), ""] for token in tokens)
    if as_json:
        print_json(tokens)
    elif not print_table(("token", "role", "created by", "created", "last used", "expires", "groups"), rows):
        say('No tokens yet. Add one with "steadybeat token create NAME --role ROLE".')


@command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Make a token stop working at once."""
    project.open_ledger()
    from steadybeat.access import tokens

    tokens.revoke(name, actor=project.actor())
    say(f'The token "{name}" is revoked.')
