"""Bodies write what they really do to a file that owes nothing to the ledger.

As a script, it is a body's subprocess. So it imports only the standard library.
"""

import asyncio
import json
import os
import sys
import time
import uuid
from pathlib import Path

PULSE_SECONDS = 0.1
LINGER_SECONDS = 12


def true_time():
    return time.time() - int(os.environ.get("TEST_CLOCK_SKEW", 0))


def facts_of(run, step):
    return {"job": run.job_name, "run": run.id, "attempt": run.attempt, "step": step, "pid": os.getpid()}


def pass_time(facts, seconds, **options):
    for pause in _pauses(facts, seconds, **options):
        time.sleep(pause)


async def await_time(facts, seconds):
    for pause in _pauses(facts, seconds):
        await asyncio.sleep(pause)


def _pauses(facts, seconds, *, fails=False, until=lambda: False):
    """Show all along that the body is going on, since a killed one cannot write its end."""
    body = uuid.uuid4().hex

    def write(event):
        with Path(os.environ["TEST_FOLDER"], "witness.jsonl").open("a") as file:
            file.write(json.dumps({"event": event, "at": true_time(), "body": body, **facts}) + "\n")

    write("start")
    ends = (last := time.monotonic()) + seconds
    while (left := ends - time.monotonic()) > 0 and not until():
        yield min(left, PULSE_SECONDS)
        # A body that was frozen past its lease would go on for long, unless its worker stops it.
        if time.monotonic() - last > float(os.environ["STEADYBEAT_LEASE_SECONDS"]) + 1:
            ends = time.monotonic() + LINGER_SECONDS
        last = time.monotonic()
        write("pulse")
    write("failed" if fails else "succeeded")


if __name__ == "__main__":
    if not os.fork():  # Its parent exits, so it descends from no worker.
        os.setsid()
        pass_time(json.loads(sys.argv[1]), float(sys.argv[2]))
