import time

import pytest

AMPLE_SECONDS = 4
"""For a limit that must strike only after a body has got going, also on a busy machine."""


def wait_for(condition, timeout=60, interval=0.05):
    """The first true value of `condition`. The deadline is generous, since only a failing test reaches it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            pytest.fail(f"still false after {timeout} s: {where}")
        time.sleep(interval)
    return value
