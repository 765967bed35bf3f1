"""Finds a management command and reads its arguments, as `manage.py` does."""

import argparse
from collections.abc import Sequence
from typing import Any

from django.core.management import BaseCommand, CommandError, get_commands, load_command_class

from steadybeat.executors.secrets import refers_to_secret
from steadybeat.executors.text import suggestion

PROGRAM = "manage.py"
_OF_THE_PROCESS = ("--settings", "--pythonpath")


def load(name: str) -> BaseCommand:
    found: Any = get_commands()[name]
    return found if isinstance(found, BaseCommand) else load_command_class(found, name)


def reads_its_own_arguments(command: BaseCommand) -> bool:
    return type(command).run_from_argv is not BaseCommand.run_from_argv


def check_name(name: str) -> None:
    if name in get_commands():
        return
    hint = suggestion(name, get_commands()) or "; is its app in INSTALLED_APPS?"
    if len(name.split()) > 1:
        hint = "; give only its name, and each argument as an item of args"
    raise ValueError(f'no management command "{name}"{hint}')


def check_arguments(name: str, arguments: Sequence[str]) -> None:
    """Raises ValueError for what the command is sure to refuse. The rest shows when it runs."""
    for argument in arguments:
        if (option := argument.partition("=")[0]) in _OF_THE_PROCESS:
            raise ValueError(f"{option} cannot be given, since the command runs in the worker, with its settings")
    if refers_to_secret(arguments):
        return
    try:
        command = load(name)
        parser = command.create_parser(PROGRAM, name)
    except (Exception, SystemExit):  # It may need a library that only the workers have.
        return
    if reads_its_own_arguments(command):
        return
    try:
        _without_effects(parser).parse_args(list(arguments))
    except CommandError as error:
        raise ValueError(f"{name}: {str(error).removeprefix('Error: ')}") from None
    except _CannotTellError:
        return


class _CannotTellError(Exception):
    pass


class _GiveUp(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> None:
        raise _CannotTellError


def _without_effects(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Parsing may run any code: `type=FileType("w")` empties a file, and `--help` exits. A check must do neither."""
    for action in parser._actions:
        if action.type not in (None, str, int, float):
            action.type = None
            action.choices = None
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                _without_effects(subparser)
        elif type(action).__module__ != "argparse" or isinstance(
            action, argparse._HelpAction | argparse._VersionAction
        ):
            action.__class__ = _GiveUp
    return parser
