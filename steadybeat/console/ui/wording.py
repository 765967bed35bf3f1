"""Formats statuses and other stored keys, numbers, durations and times in the viewer's language."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from django.utils import dateformat, numberformat
from django.utils.formats import get_format
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop as noop

_WORDS = {
    # Runs
    "queued": noop("Queued"),
    "running": noop("Running"),
    "succeeded": noop("Succeeded"),
    "failed": noop("Failed"),
    "lost": noop("Lost"),
    "cancelled": noop("Cancelled"),
    "skipped": noop("Skipped"),
    "missed": noop("Missed"),
    "sent": noop("Sent"),
    "schedule": noop("Schedule"),
    "manual": noop("Manual"),
    "startup": noop("Start-up"),
    "catch-up": noop("Catch-up"),
    "backfill": noop("Backfill"),
    "enqueued": noop("Enqueued"),
    "not-enqueued": noop("Not enqueued"),
    "after": noop("After a job"),
    "delayed": noop("Delayed"),
    "worker-gone": noop("Worker gone"),
    # Steps
    "step": noop("Step"),
    "unreleased": noop("Pending"),
    "waiting": noop("Waiting"),
    "asking": noop("Needs approval"),
    # Jobs
    "active": noop("Active"),
    "paused": noop("Paused"),
    "held": noop("Held"),
    "disabled": noop("Disabled"),
    "stock": noop("Stock scheduler"),
    "invalid": noop("Invalid"),
    "finished": noop("Finished"),
    "retired": noop("Retired"),
    "code": noop("Code"),
    "file": noop("File"),
    "console": noop("Console or API"),
    "application": noop("Application (save_job)"),
    "first-use": noop("First enqueue"),
    "django-celery-beat": "django-celery-beat",
    # Alerts
    "failing": noop("Failing"),
    "overdue": noop("Overdue"),
    "slow": noop("Slow"),
    "stale": noop("Stale"),
    "late": noop("Late"),
    "approval": noop("Approval"),
    "reminder": noop("Reminder"),
    "recovering": noop("Recovering"),
    "recovered": noop("Recovered"),
    "closed": noop("Closed"),
    "no-beat": noop("No beat"),
    "no-worker": noop("No worker"),
    "broker-down": noop("Broker down"),
    "database-down": noop("Database down"),
    "new": noop("New"),
    "muted": noop("Muted"),
    "no channel": noop("No channel"),
    "pending": noop("Pending"),
    "sending": noop("Sending"),
    "delivered": noop("Delivered"),
    "abandoned": noop("Abandoned"),
    # Changes
    "created": noop("Created"),
    "updated": noop("Edited"),
    "deleted": noop("Deleted"),
    "resumed": noop("Resumed"),
    "released": noop("Released"),
    "ran": noop("Ran by hand"),
    "backfilled": noop("Backfilled"),
    "runs cancelled": noop("Waiting runs cancelled"),
    "backfill cancelled": noop("Backfill cancelled"),
    "delay ended": noop("Delay ended"),
    "failures": noop("Failures in a row"),
    "unmuted": noop("Unmuted"),
    "resolved": noop("Resolved"),
    "approved": noop("Approved"),
    "refused": noop("Refused"),
    "marked": noop("Marked as succeeded"),
    "event sent": noop("Event sent"),
    "user added to group": noop("Added to a group"),
    "user removed from group": noop("Removed from a group"),
    "ping URL created": noop("Ping URL made"),
    "ping URL rotated": noop("Ping URL rotated"),
    "ping URL revoked": noop("Ping URL revoked"),
    "token created": noop("Token created"),
    "token revoked": noop("Token revoked"),
    "user created": noop("User created"),
    "user renamed": noop("Name or address changed"),
    "user deleted": noop("User deleted"),
    "user role set": noop("Role set"),
    "user password set": noop("Password set"),
    "renamed": noop("Renamed"),
    "channels set": noop("Channels set"),
    "task sent": noop("Task sent"),
    "task revoked": noop("Task revoked"),
    "task terminated": noop("Task terminated"),
    "task aborted": noop("Task aborted"),
    "rate limit set": noop("Rate limit set"),
    "time limit set": noop("Time limit set"),
    "worker shut down": noop("Worker shut down"),
    "pool restarted": noop("Pool restarted"),
    "pool grown": noop("Pool grown"),
    "pool shrunk": noop("Pool shrunk"),
    "autoscaling set": noop("Autoscaling set"),
    "consumer added": noop("Consumer added"),
    "consumer cancelled": noop("Consumer cancelled"),
    "task": noop("Task"),
    "queue": noop("Queue"),
    "signal": noop("Signal"),
    "processes": noop("Processes"),
    "minimum": noop("Minimum"),
    "maximum": noop("Maximum"),
    "rate": noop("Rate"),
    "soft": noop("Soft"),
    "hard": noop("Hard"),
    "reply": noop("Reply"),
    "team": noop("Team"),
    "teams": noop("Teams"),
    "jobs": noop("Jobs"),
    "id": noop("Task id"),
    "user unlocked": noop("User unlocked"),
    "group role set": noop("Group's role set"),
    "groups": noop("Groups"),
    "expires": noop("Expires"),
    "slot": noop("Slot"),
    "slots": noop("Slots"),
    "start": noop("From"),
    "end": noop("To"),
    "until": noop("Until"),
    "reason": noop("Reason"),
    "user": noop("User"),
    "note": noop("Note"),
    "group": noop("Group"),
    "event": noop("Event"),
    "token": noop("Token"),
    "role": noop("Role"),
    # Processes
    "beat": noop("Beat"),
    "worker": noop("Worker"),
    "stopping": noop("Stopping"),
    "platform": noop("Platform"),
    "stopped": noop("Stopped"),
    "silent": noop("Silent"),
    # Roles
    "viewer": noop("Viewer"),
    "operator": noop("Operator"),
    "admin": noop("Admin"),
    "metrics": noop("Metrics"),
    "none": noop("No role"),
}
_UNITS = ((86400, noop("%dd")), (3600, noop("%dh")), (60, noop("%dm")), (1, noop("%ds")))


def word(key: str) -> str:
    return _(_WORDS[key]) if key in _WORDS else str(capfirst(key))


def sentence(message: object) -> str:
    """Adds the capital and the full stop, which error messages lack because they usually follow a prefix."""
    text = f"{capfirst(str(message))}"
    return text if text.endswith((".", "?", "!")) else f"{text}."


def number(value: float) -> str:
    shown = int(value) if value == int(value) else round(value, 2)
    separators = get_format("DECIMAL_SEPARATOR"), get_format("THOUSAND_SEPARATOR")
    return numberformat.format(shown, separators[0], None, 3, separators[1], force_grouping=True)


def duration(length: timedelta) -> str:
    seconds = max(length.total_seconds(), 0)
    if seconds < 1:
        return _("%dms") % (seconds * 1000)
    if seconds < 10:
        return _("%ss") % number(round(seconds, 1))
    return _in_two_units(int(seconds))


def relative(instant: datetime, now: datetime) -> str:
    seconds = round(abs(instant - now).total_seconds())
    if not seconds:
        return _("now")
    # Drop the seconds after a minute: a count that changes in every row would distract from real changes.
    length = _in_two_units(seconds if seconds < 60 else seconds // 60 * 60)
    return (_("in %s") if instant > now else _("%s ago")) % length


def absolute(instant: datetime, zone: ZoneInfo, now: datetime) -> str:
    local = instant.astimezone(zone)
    # Translators: formats of Django's "date" filter.
    pattern = _("D, M j, H:i:s") if local.year == now.astimezone(zone).year else _("D, M j, Y, H:i:s")
    return dateformat.format(local, pattern)


def _in_two_units(seconds: int) -> str:
    at = next(index for index, (size, _label) in enumerate(_UNITS) if seconds >= size)
    terms = []
    for size, label in _UNITS[at : at + 2]:
        amount, seconds = divmod(seconds, size)
        terms += [_(label) % amount] if amount else []
    return " ".join(terms)
