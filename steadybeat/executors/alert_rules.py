"""The `alerts` section of a job."""

from pydantic import Field

from steadybeat.executors.fields import Section


class AlertRules(Section):
    """A value left as None follows the project's default."""

    enabled: bool | None = None
    consecutive_failures: int | None = Field(default=None, ge=1)
