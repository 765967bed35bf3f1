"""Options whose value is JSON, and becomes a step's output."""

import os
import sys
from typing import Any


def read(option: str, given: str | None) -> Any:
    """The value "-" stands for standard input. Call `open_ledger` first."""
    from steadybeat.ledger.on_demand.marks import parse_output

    if given is None:
        return None
    return parse_output(sys.stdin.buffer.read() if given == "-" else os.fsencode(given), option)
