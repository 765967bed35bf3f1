"""Jobs declared in code. Try them with: steadybeat up examples/shop.py"""

import asyncio
import logging
import random
from datetime import timedelta

from pydantic import BaseModel

from steadybeat import Executor, Scheduler

logger = logging.getLogger(__name__)


def poll_orders():
    return {"orders": random.randint(0, 3)}


async def refresh_rates():
    await asyncio.sleep(0.1)
    return {"EUR": round(random.uniform(1.05, 1.15), 4)}


def close_books(run):
    # The slot, not the clock: a retry or a backfill then closes the right month.
    run.note(f"Closing {run.scheduled_for:%B %Y}")


class RemindCustomers(Executor):
    type = "remind-customers"
    name = "Remind customers of open invoices (make-believe)"

    class Settings(BaseModel):
        overdue_days: int = 14

    def do_execute(self, run):
        return {"due_before": run.scheduled_for.date() - timedelta(days=run.settings.overdue_days)}


class Shop(Scheduler):
    name = "shop"
    timezone = "America/New_York"

    def configure(self):
        self.task("poll").call(poll_orders).second_delay(2)
        self.task("rates").call(refresh_rates).every(15, "minutes").timeout("30s")
        self.task("remind").call(RemindCustomers, overdue_days=30).daily_at("09:00").on_weekdays().locks("books")

        month_end = self.task("close").call(close_books).daily_at("18:00").on_last_business_day_of_month()
        month_end.calendar("US").with_no_overlaps().retry(attempts=3, delay="5m").locks("books")

        self.xtask("sale").call(lambda: "50% off").weekly_on("friday", "08:00")

    def on_error(self, run, error):
        logger.warning("Attempt %d of %s failed: %s", run.attempt, run.job_name, error)
