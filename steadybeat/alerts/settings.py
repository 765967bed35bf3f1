"""A job's alert rules, with the project's defaults filled in."""

from dataclasses import dataclass, replace
from datetime import time, timedelta
from functools import cache

from pydantic import ValidationError

from steadybeat.config import ConfigError, raw_option
from steadybeat.executors.jobs.policy import AlertRules
from steadybeat.executors.jobs.wording.messages import message_of
from steadybeat.ledger.models import Job


@dataclass(frozen=True)
class Rules:
    """A duration of zero switches its rule off."""

    enabled: bool = True
    channels: tuple[str, ...] = ()
    failed: bool = True
    consecutive_failures: int = 10
    recover_after: timedelta = timedelta(seconds=60)
    recover_enqueued_after: timedelta = timedelta(hours=1)
    """Longer, since among many runs a success soon follows each failure. Giving `recover_after` sets this too."""
    remind_after: timedelta = timedelta(hours=24)
    overdue: bool = True
    overdue_after: timedelta = timedelta(minutes=5)
    blocked_after: timedelta = timedelta(minutes=5)
    cycle_limit: timedelta = timedelta(hours=1)
    slow_after: timedelta | None = None
    """None derives the limit from the durations of the job's recent runs."""
    stale_after: timedelta = timedelta()
    finish_by: time | None = None
    on_success: bool = False
    on_output: bool = False
    sentry_monitor: bool = False

    def overridden_by(self, given: AlertRules) -> "Rules":
        changes = {name: value for name, value in vars(given).items() if value is not None}
        if given.recover_after is not None:
            changes["recover_enqueued_after"] = given.recover_after
        return replace(self, **changes) if changes else self


@cache
def project_rules() -> Rules:
    """Each key of a job's `alerts` section has its default in the option ALERT_<KEY>."""
    given = {name: raw_option(f"ALERT_{name.upper()}") for name in AlertRules.model_fields}
    try:
        return Rules().overridden_by(AlertRules.model_validate(given))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        message = message_of(first)
        raise ConfigError(f'STEADYBEAT_ALERT_{name.upper()} is "{given[name]}": {message}') from None


def rules_of(job: Job) -> Rules:
    return project_rules().overridden_by(job.policy.alerts)
