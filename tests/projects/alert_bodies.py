"""Jobs that fail in the ways that alerts have to tell of."""

import logging
import os
import subprocess
from pathlib import Path

from celery import shared_task
from pydantic import BaseModel

from steadybeat import Executor


class FailsThenSucceeds(Executor):
    type = "fails-then-succeeds"

    class Settings(BaseModel):
        failures: int

    def do_execute(self, run):
        tally = Path(os.environ["TEST_FOLDER"], f"{run.job_name}.tally")
        with tally.open("a") as file:
            file.write(".")
        if (number := tally.stat().st_size) <= run.settings.failures:
            raise RuntimeError(f"failure {number}")


class Leaky(Executor):
    """Lets its secret into a command line, the log, a local variable and its error."""

    type = "leaky"

    class Settings(BaseModel):
        password: str

    def do_execute(self, run):
        password = run.settings.password
        subprocess.run(["true", password], check=True)
        logging.getLogger("shop").warning("logging in with %s", password)
        raise PermissionError(f"<!channel> {password} was refused")


@shared_task(name="alerts.charge")
def charge(card):
    raise ValueError(f"a card of {len(card)} digits was declined")
