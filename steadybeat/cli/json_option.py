"""Options whose value is JSON."""

import os
import sys
from typing import Any

from pydantic_core import from_json

from steadybeat.cli.failures import Failure


def read(option: str, given: str | None) -> Any:
    """The value "-" stands for standard input."""
    if given is None:
        return None
    try:
        return from_json(sys.stdin.buffer.read() if given == "-" else os.fsencode(given), allow_inf_nan=False)
    except ValueError as error:
        raise Failure(f"{option} is not JSON: {error}") from None
