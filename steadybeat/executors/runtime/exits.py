"""Handles the two ways in which user code ends without returning or raising an error: `sys.exit`, and forking."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from steadybeat.executors.contract import awaited
from steadybeat.executors.runtime.log_capture import flush_streams


class CleanExit(SystemExit):
    """The code called `sys.exit(0)`, as management commands do when all went well."""


def call_user_code(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a sync or `async` function of the user's, and return its value."""
    return guarding_exits(lambda: awaited(function(*arguments)))


def guarding_exits(call: Callable[[], Any]) -> Any:
    """Raise CleanExit for `sys.exit(0)`, and end any forked child that comes back from `call`.

    A child that returned from here would record the run's outcome, and then claim more work.
    """
    pid = os.getpid()
    try:
        result = call()
    except BaseException as error:
        if os.getpid() != pid:
            _end_fork(error)
        # Not subclasses of SystemExit: Celery raises those to shut a worker down.
        if type(error) is SystemExit and _exit_code(error) == 0:
            raise CleanExit(error.code).with_traceback(error.__traceback__) from None
        raise
    if os.getpid() != pid:
        _end_fork(SystemExit())
    return result


def _exit_code(error: BaseException) -> int:
    code = error.code if isinstance(error, SystemExit) else 1
    return code if isinstance(code, int) else int(code is not None)


def _end_fork(error: BaseException) -> NoReturn:
    """Exit as the interpreter would, but skip its clean-up, which would close the parent's connections."""
    with suppress(BaseException):
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif not isinstance(error.code, int | None):
            sys.stderr.write(f"{error.code}\n")
        flush_streams()
    os._exit(_exit_code(error) & 0xFF)
