"""Secret settings are never shown again, and an edit that leaves them alone keeps them."""

from typing import Any

from steadybeat.executors.jobs import redaction
from steadybeat.executors.jobs.problems import InvalidJobError, field_problem
from steadybeat.executors.secrets import MASK


def hidden(executor: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings that are fit to show. Of an executor that is not loaded here, every value is hidden."""
    return dict(redaction.without_secrets(executor, settings, MASK))


def restored(executor: str, submitted: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The submitted settings with the stored values where they were hidden.

    Raises InvalidJobError for a placeholder that stands for nothing stored, as in a URL that was edited around it.
    """
    settings = redaction.with_stored_secrets(executor, submitted, stored, MASK)
    if fields := list(redaction.unrestored_fields(settings, stored, MASK)):
        complaint = f"{MASK} has no stored value to keep here; enter the secret again"
        raise InvalidJobError(field_problem("", field, complaint) for field in fields)
    return dict(settings)
