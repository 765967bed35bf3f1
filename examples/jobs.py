"""Executors for the jobs in jobs.yaml. Try them with: steadybeat up examples/jobs.py examples/jobs.yaml"""

import logging
import random
import shutil
import time

from pydantic import BaseModel, Field

from steadybeat import Executor

logger = logging.getLogger(__name__)


class Greet(Executor):
    """The smallest useful executor: typed settings in, a note and an output out."""

    type = "greet"
    name = "Greet someone"

    class Settings(BaseModel):
        who: str = "world"

    def do_execute(self, run):
        run.note(f"Hello, {run.settings.who}")
        return {"greeted": run.settings.who}


class SendInvoices(Executor):
    """A longer body, which shows its progress and stops when it is asked to."""

    type = "send-invoices"
    name = "Send invoices (make-believe)"

    class Settings(BaseModel):
        customers: int = Field(default=20, ge=1, description="How many customers to bill")

    def do_execute(self, run):
        total = 0
        for customer in range(1, run.settings.customers + 1):
            if run.cancelled:
                break
            time.sleep(0.1)
            total += (amount := random.randint(10, 500))
            logger.info("Billed customer %d for %d", customer, amount)  # Logging lands in the run's log too.
            run.progress(customer, run.settings.customers, f"{total} billed so far")
        return {"total": total}


class CheckDisk(Executor):
    """Raising fails the run. Set `least_free_percent: 100` to see a failure and its retries."""

    type = "check-disk"
    name = "Check free disk space"

    class Settings(BaseModel):
        path: str = "."
        least_free_percent: float = Field(default=1, ge=0, le=100)

    def do_execute(self, run):
        usage = shutil.disk_usage(run.settings.path)
        free = round(100 * usage.free / usage.total, 1)
        if free < run.settings.least_free_percent:
            raise RuntimeError(f"only {free}% of the disk is free")
        return {"free_percent": free}
