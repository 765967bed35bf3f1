from typing import Any

from django.db import migrations, models
from django.db.models import Case, Q, Value, When

import steadybeat.ledger.models.fields

# For each status, the first pattern that matches a reason gives its cause. "*" is any text, and "^" starts a regex.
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
        "^timed out after [0-9.dhms]+$": "timeout",
        "killed at Celery's hard time limit *": "timeout",
        "^worker [^ ]+ has no (executor|task|Celery task) ": "missing-code",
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
    if pattern.startswith("^"):
        return Q(reason__regex=pattern)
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
        # These change help texts only.
        migrations.AlterField(
            model_name="alert",
            name="channels",
            field=steadybeat.ledger.models.fields.JsonText(default=list, help_text="The channels that its job names."),
        ),
        migrations.AlterField(
            model_name="channelstate",
            name="digests",
            field=models.IntegerField(default=0, help_text="How many digests it has sent in a row."),
        ),
        migrations.AlterField(
            model_name="channelstate",
            name="sender",
            field=models.UUIDField(help_text="The node that is sending a message now.", null=True),
        ),
        migrations.AlterField(
            model_name="incident",
            name="rules",
            field=steadybeat.ledger.models.fields.JsonText(
                default=list, help_text="The rules that have fired, in order. Each fires once."
            ),
        ),
        migrations.AlterField(
            model_name="incident",
            name="successes_wanted",
            field=models.IntegerField(default=1, help_text="The successes in a row that it needs to recover."),
        ),
        migrations.AlterField(
            model_name="incident",
            name="summary",
            field=models.TextField(help_text="The latest event."),
        ),
        migrations.AlterField(
            model_name="mirror",
            name="armed",
            field=models.BooleanField(db_index=True, default=False, help_text="Planned since the handover."),
        ),
        migrations.AlterField(
            model_name="mirror",
            name="digest",
            field=models.BigIntegerField(help_text="A digest of the row at its last sync."),
        ),
        migrations.AlterField(
            model_name="mirror",
            name="id",
            field=models.BigIntegerField(help_text="The PeriodicTask's id.", primary_key=True, serialize=False),
        ),
        migrations.AlterField(
            model_name="owner",
            name="removed_at",
            field=models.DateTimeField(help_text="Beats that started before this may not declare it again.", null=True),
        ),
        migrations.AlterField(
            model_name="owner",
            name="revision",
            field=models.BigIntegerField(default=0, help_text="Goes up when its jobs change, so beats reread them."),
        ),
        migrations.AlterField(
            model_name="part",
            name="claim",
            field=models.UUIDField(help_text="Identifies the claim, so that claiming is safe to repeat.", null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="claim",
            field=models.UUIDField(help_text="Identifies the claim, so that claiming is safe to repeat.", null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="turn_limit",
            field=models.IntegerField(
                default=1, help_text="While held, it waits until fewer runs than this are active."
            ),
        ),
        migrations.RunPython(fill_causes, migrations.RunPython.noop),
    ]
