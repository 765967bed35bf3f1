"""`manage.py steadybeat ...`: every command, with the project's settings and Celery app."""

import argparse
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError, CommandParser

from steadybeat.cli import main


class Command(BaseCommand):
    help = 'Runs a Steadybeat command; "steadybeat --help" lists them.'
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has already handled these two options. Click handles all the others, including --help.
        django_options = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        django_options.add_argument("--settings")
        django_options.add_argument("--pythonpath")
        main(django_options.parse_known_args(argv[2:])[1], prog_name=f"{Path(argv[0]).name} steadybeat")

    def print_help(self, prog_name: str, subcommand: str) -> None:
        main(["--help"], prog_name=f"{prog_name} {subcommand}")

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """The entry point for `call_command`, which expects an exception rather than an exit."""
        with redirect_stdout(options.get("stdout") or sys.stdout), redirect_stderr(options.get("stderr") or sys.stderr):
            try:
                status = main(args, prog_name="steadybeat", standalone_mode=False)
            except click.ClickException as error:
                raise CommandError(error.format_message(), returncode=error.exit_code) from None
        if status:
            raise CommandError(f"steadybeat {args[0]} failed", returncode=status)
