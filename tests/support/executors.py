"""Executors that tests share, in process and in workers."""

import json
import os
import time
from pathlib import Path

from pydantic import BaseModel

from steadybeat import Executor


def witness(event, **facts):
    """Record what really happened, apart from the ledger."""
    line = json.dumps({"event": event, "at": time.time(), "pid": os.getpid(), **facts})
    with Path(os.environ["TEST_FOLDER"], "witness.jsonl").open("a") as file:
        file.write(line + "\n")


def pass_gate(name):
    """Block until the test opens the gate."""
    while not Path(os.environ["TEST_FOLDER"], f"gate-{name}").exists():
        time.sleep(0.02)


class Noop(Executor):
    type = "noop"

    def do_execute(self, run):
        return None


class Probe(Executor):
    """Writes its start and end to the witness file."""

    type = "probe"

    class Settings(BaseModel):
        gate: str = ""
        seconds: float = 0
        fail: bool = False
        fail_attempts: int = 0

    def do_execute(self, run):
        facts = {"job": run.job_name, "run": run.id, "slot": run.scheduled_for.isoformat(), "attempt": run.attempt}
        witness("start", **facts)
        try:
            run.note("started")
            if run.settings.gate:
                pass_gate(run.settings.gate)
            time.sleep(run.settings.seconds)
        finally:
            witness("end", **facts)
        if run.settings.fail or run.attempt <= run.settings.fail_attempts:
            raise RuntimeError("the probe was told to fail")
        return {"attempt": run.attempt}
