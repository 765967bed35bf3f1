import click

from steadybeat.cli import json_option, project
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import say


@click.command()
@click.argument("name")
@click.option("--payload", metavar="JSON", help='The output of the step that gets it. "-" reads standard input.')
@click.option("--key", default="", help="An idempotency key: a second event with this name and key is not stored.")
def command(name: str, payload: str | None, key: str) -> None:
    """Send an event to the workflows that wait for it, now or later."""
    project.open_ledger()
    data = json_option.read("--payload", payload)
    from steadybeat.ledger.workflows import events

    try:
        event = events.send(name, data, actor=project.actor(), idempotency_key=key)
    except events.InvalidEventError as error:
        raise Failure(str(error)) from None
    say(f'Stored event {event.id}, "{event.name}"')
