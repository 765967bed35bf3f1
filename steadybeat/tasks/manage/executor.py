"""The `manage` executor: a Django management command, in the worker's own process."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from django.apps import apps
from django.core.management.base import CommandError, SystemCheckError
from django.utils.translation import gettext_lazy
from pydantic import ConfigDict, Field, ValidationInfo, field_validator

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor
from steadybeat.executors.jobs.fields import Section
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.runtime.exits import CleanExit, guarding_exits
from steadybeat.tasks.manage import command_line, no_input


class ManageSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    command: str = Field(description="The management command's name, such as clearsessions")
    args: list[str] = Field(default=[], validate_default=True, description="Its arguments and options, a word each")

    @field_validator("command")
    @classmethod
    def _exists(cls, name: str) -> str:
        if apps.apps_ready:  # A scheduler may be declared before that.
            command_line.check_name(name)
        return name

    @field_validator("args")
    @classmethod
    def _are_accepted(cls, arguments: list[str], info: ValidationInfo) -> list[str]:
        if apps.ready and "command" in info.data:
            command_line.check_arguments(info.data["command"], arguments)
        return arguments


class Manage(Executor):
    """Runs a Django management command, as manage.py would."""

    type = "manage"
    name = gettext_lazy("Run a management command")
    Settings = ManageSettings
    runs_code = True

    def execute(self, run: RunContext[ManageSettings]) -> None:
        argv = [command_line.PROGRAM, run.settings.command, *run.settings.args]
        run.verdict = _outcome_of(argv)


def _outcome_of(argv: list[str]) -> Outcome:
    try:
        with no_input.empty_stdin(), _as_sys_argv(argv):
            guarding_exits(partial(_call, argv))
    except CleanExit:
        pass
    except CommandError as error:
        sys.stderr.write(f"{error}\n" if isinstance(error, SystemCheckError) else f"{type(error).__name__}: {error}\n")
        return _failure(error, error.returncode, str(error))
    except SystemExit as error:
        if type(error) is not SystemExit:  # Celery is stopping the worker.
            raise
        return _exited(error)
    except EOFError as error:
        if str(error) != no_input.UNANSWERED:
            raise
        return _failure(error, 1, "it asked for input, which a job cannot give; try its option --noinput")
    return Outcome(Status.SUCCEEDED, {"exit_code": 0})


def _call(argv: list[str]) -> None:
    command = command_line.load(argv[1])
    if command_line.reads_its_own_arguments(command):
        command.run_from_argv(argv)
        return
    # `call_command` would skip the system checks, and `run_from_argv` would close a test's database connection.
    parser = command.create_parser(*argv[:2])
    options = vars(parser.parse_args(argv[2:]))
    options["no_color"] = options["no_color"] or not options["force_color"]
    command._called_from_command_line = True  # type: ignore[attr-defined]
    command.execute(*options.pop("args", ()), **options)


@contextmanager
def _as_sys_argv(argv: list[str]) -> Iterator[None]:
    """Not in the threads pool, where other runs would see it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    original = sys.argv
    sys.argv = list(argv)
    try:
        yield
    finally:
        sys.argv = original


def _exited(error: SystemExit) -> Outcome:
    if isinstance(error.code, int):
        return _failure(
            error, error.code, str(error.__context__) if isinstance(error.__context__, CommandError) else ""
        )
    sys.stderr.write(f"{error.code}\n")
    return _failure(error, 1, str(error.code))


def _failure(error: BaseException, code: int, message: str) -> Outcome:
    reason = ": ".join(filter(None, [f"exit code {code}", message.removeprefix("Error: ")]))
    return replace(Outcome.of_error(error, {"exit_code": code}), reason=reason)
