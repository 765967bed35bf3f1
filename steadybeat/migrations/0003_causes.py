from typing import Any

from django.db import migrations, models
from django.db.models import Case, Q, Value, When

# For each status: how its stored reasons begin or end, with their cause, and the cause of all its other reasons.
# A failure's reason is the job's own text, which is why a pattern applies to one status only.
STOPPED = {
    "cancelled by *": "operator",
    "replaced by a newer run": "replaced",
    "the job was retired": "retired",
    "the job was deleted": "deleted",
    "what it belonged to is gone": "deleted",
    "stopped, since its lease was gone": "worker-lost",
    "*": "revoked",
}
CAUSES = {
    "queued": {
        "waiting for its turn": "waiting-for-turn",
        "waiting for *": "waiting-for-lock",
        "this version of Steadybeat cannot read *": "unreadable-policy",
        "*; waiting for one that does": "missing-code",
        "the task replaced itself": "task-replaced",
        "*": "error",  # A part that waits for its retry.
    },
    "running": {"*; waiting for one that does": "missing-code"} | STOPPED,
    "cancelled": STOPPED,
    "succeeded": {"the task replaced itself": "task-replaced", "*": "task-ignored"},
    "failed": {
        "timed out after *": "timeout",
        "killed at Celery's hard time limit *": "timeout",
        "*, and no other worker took the run": "missing-code",
        "*": "error",
    },
    "lost": {
        "*a plain Celery task is never sent twice": "message-lost",
        "*sending it again could run it twice": "message-lost",
        "*": "worker-lost",
    },
    "skipped": {
        "skipped by *": "operator",
        "its condition was false": "condition",
        "*the job was paused": "paused",
        "its task*": "already-queued",
        "*": "overlap",
    },
    "missed": {
        "*the job was paused": "paused",
        "*the job was disabled": "disabled",
        "*the job was retired": "retired",
        "*the previous scheduler may have run them": "previous-scheduler",
        "*beat_cron_starting_deadline": "cron-deadline",
        "*no beat was firing": "no-beat",
        "its schedule cannot be evaluated": "invalid-schedule",
        "expired before a worker started it": "expired",
        "*": "too-many-waiting",
    },
    "sent": {"*": "outcome-unknown"},
}


def fill_causes(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("steadybeat", model).objects.using(schema_editor.connection.alias)

    cases = [
        When(Q(status=status) & _matches(pattern), then=Value(cause))
        for status, patterns in CAUSES.items()
        for pattern, cause in patterns.items()
    ]
    for model in ("Run", "Part"):
        rows(model).exclude(reason="").update(cause=Case(*cases, default=Value("")))
    flagged = rows("Job").exclude(problem="")
    flagged.update(problem_cause="invalid-schedule")
    flagged.filter(problem__startswith="this version of Steadybeat cannot read").update(
        problem_cause="unreadable-policy"
    )


def _matches(pattern: str) -> Q:
    if pattern == "*":
        return Q()
    if pattern.startswith("*"):
        return Q(reason__endswith=pattern[1:])
    return Q(reason__startswith=pattern[:-1]) if pattern.endswith("*") else Q(reason=pattern)


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0002_places_and_edits"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="problem_cause",
            field=models.CharField(default="", help_text="The code for its problem.", max_length=20),
        ),
        migrations.AddField(
            model_name="part",
            name="cause",
            field=models.CharField(default="", help_text="The code for its reason.", max_length=20),
        ),
        migrations.AddField(
            model_name="run",
            name="cause",
            field=models.CharField(default="", help_text="The code for its reason.", max_length=20),
        ),
        migrations.RunPython(fill_causes, migrations.RunPython.noop),
    ]
