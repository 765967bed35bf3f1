"""The executor of an outside job."""

from datetime import timedelta

from pydantic import Field, field_validator

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor
from steadybeat.executors.jobs.fields import PositiveDuration, Section
from steadybeat.executors.registry import EXTERNAL


class External(Executor):
    """Something else runs the job, such as cron on another machine, and reports to its ping URL."""

    type = EXTERNAL

    class Settings(Section):
        grace: PositiveDuration = Field(
            default=timedelta(hours=1),
            description="How long a report may take after a slot, and the end after a start",
        )

        @field_validator("grace")
        @classmethod
        def _at_most_a_year(cls, grace: timedelta) -> timedelta:
            if grace > timedelta(days=365):
                raise ValueError("must be 365 days or less")
            return grace

    def do_execute(self, run: RunContext) -> None:
        run.errored("this is an outside job, so no worker can run it")
