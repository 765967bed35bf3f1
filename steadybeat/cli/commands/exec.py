import os
import sys

import click

from steadybeat.cli.wrapping.reports import Reports
from steadybeat.cli.wrapping.wrapped_command import URL_VARIABLE, WrappedCommand, warn

_WRAPPED = "steadybeat.wrapped"


class _Wrapper(click.Command):
    """Takes what follows `--` aside. Click would not say whether a URL came before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_WRAPPED] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@click.command(cls=_Wrapper, context_settings={"ignore_unknown_options": True})
@click.argument("urls", nargs=-1, metavar="[URL] -- COMMAND...")
@click.option(
    "--report-within",
    type=click.IntRange(1, 3600),
    default=10,
    metavar="SECONDS",
    help="How long to try reporting once the command has ended. The default is 10.",
)
@click.pass_context
def command(ctx: click.Context, urls: tuple[str, ...], report_within: int) -> None:
    """Run a command, and report it to an outside job.

    The command runs, and keeps its output and exit status, even if no report gets through.
    Without URL, the address comes from STEADYBEAT_PING_URL, which `ps` does not show.
    """
    if len(urls) > 1 or not ctx.meta[_WRAPPED]:
        ctx.fail('give one URL, then "--", then the command, as in: steadybeat exec URL -- backup.sh --full')
    wrapped = WrappedCommand(ctx.meta[_WRAPPED])
    reports = Reports(urls[0] if urls else os.environ.get(URL_VARIABLE, ""), report_within)
    reports.start()
    status = wrapped.wait()
    if problem := reports.finish(status, bytes(wrapped.tail)):
        warn(f"this run was not reported: {problem}")
    sys.exit(status)
