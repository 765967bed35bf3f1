"""Where Django looks for the app's models."""

from steadybeat.alerts.models import *  # noqa: F403
from steadybeat.ledger.models import *  # noqa: F403
