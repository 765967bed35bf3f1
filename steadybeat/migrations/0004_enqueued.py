from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import steadybeat.ledger.models.fields


def keep_no_statistics_on_lines(apps: Any, schema_editor: Any) -> None:
    """Lines are empty whenever PostgreSQL looks, and it would then plan to read and sort a whole backlog."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("ALTER TABLE steadybeat_run ALTER COLUMN line SET STATISTICS 0")


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0003_causes"),
    ]

    operations = [
        migrations.CreateModel(
            name="CountDelta",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("succeeded", models.IntegerField(default=0)),
                ("cancelled", models.IntegerField(default=0)),
                ("run_id", models.UUIDField(help_text="One of these runs.")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="PlaceGuard",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("version", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "last_version",
                    models.IntegerField(help_text="The last version of the job that had this executor and settings."),
                ),
                ("replaced_at", models.DateTimeField()),
                ("executor", models.CharField(max_length=255)),
                (
                    "settings",
                    steadybeat.ledger.models.fields.JsonText(
                        help_text="Masked, so that a secret does not outlive its removal from the job."
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Start",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255)),
                ("number", models.BigIntegerField()),
                ("at", models.DateTimeField()),
                ("kept_until", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.RemoveIndex(
            model_name="place",
            name="steadybeat_place_line",
        ),
        migrations.AddField(
            model_name="incident",
            name="runs",
            field=models.BigIntegerField(
                help_text="Only if it is about enqueued runs: those that ended in it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="part",
            name="places",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="The names of the places that it has or, while blocked, waits for.", null=True
            ),
        ),
        migrations.AddField(
            model_name="place",
            name="due_at",
            field=models.DateTimeField(help_text="When beat should try to grant it.", null=True),
        ),
        migrations.AddField(
            model_name="place",
            name="part",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.part",
            ),
        ),
        migrations.AddField(
            model_name="place",
            name="period",
            field=models.FloatField(default=0, help_text="For a rate: the seconds in which `size` starts are allowed."),
        ),
        migrations.AddField(
            model_name="place",
            name="position",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="place",
            name="precedence",
            field=models.SmallIntegerField(default=0, help_text="Waiters go by this, and then by `position`."),
        ),
        migrations.AddField(
            model_name="run",
            name="enqueue_priority",
            field=models.SmallIntegerField(default=0, help_text="`priority` is that of its message."),
        ),
        migrations.AddField(
            model_name="run",
            name="holds_key",
            field=models.BooleanField(
                help_text="True for the one run that waits for its key, or else null.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="in_job_counts",
            field=models.BooleanField(default=True, help_text="Whether its job counts it as unfinished."),
        ),
        migrations.AddField(
            model_name="run",
            name="job_version",
            field=models.IntegerField(help_text="The version of its job at its start.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="key",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="key_digest",
            field=models.UUIDField(help_text="Until it ends: a hash of its job and its key.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="line",
            field=models.BigIntegerField(help_text="Until it starts: see `ledger.enqueued.lines`.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="parameters",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="Settings that lie over those of its job.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="requested_for",
            field=models.DateTimeField(help_text="The time that a manual run is for. It is not a slot.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="trace_parent",
            field=models.CharField(help_text="The span that asked for it.", max_length=55, null=True),
        ),
        migrations.AlterField(
            model_name="place",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddIndex(
            model_name="place",
            index=models.Index(
                fields=["name", "granted", "precedence", "position", "run", "part"], name="steadybeat_place_queue"
            ),
        ),
        migrations.AddIndex(
            model_name="place",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["part"], name="steadybeat_place_part"),
        ),
        migrations.AddIndex(
            model_name="place",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["due_at"], name="steadybeat_place_due"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.SparseUniqueIndex(
                fields=["job", "scheduled_for", "attempt"], name="steadybeat_run_slot", unless_null="scheduled_for"
            ),
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="steadybeat_run_slot_once",
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["line", "id"], name="steadybeat_run_line"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.SparseUniqueIndex(
                fields=["key_digest", "holds_key"], name="steadybeat_run_key"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.PartialIndex(
                fields=["job", "trigger", "id"],
                name="steadybeat_run_unenqueued",
                omit="trigger",
                where=models.Q(("trigger", "enqueued"), _negated=True),
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.PartialIndex(
                fields=["job", "trigger", "stage", "due_at"],
                name="steadybeat_run_enqueued",
                omit="trigger",
                where=models.Q(
                    ("trigger", "enqueued"), models.Q(("stage", "delayed"), ("stage", "done"), _connector="OR")
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.PartialIndex(
                fields=["series"],
                name="steadybeat_run_series",
                omit="",
                where=models.Q(("series", models.F("id")), _negated=True),
            ),
        ),
        migrations.AddField(
            model_name="countdelta",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="revision",
            name="job",
            field=models.ForeignKey(
                db_constraint=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="steadybeat.job"
            ),
        ),
        migrations.AddIndex(
            model_name="start",
            index=models.Index(fields=["name", "number"], name="steadybeat_start_number"),
        ),
        migrations.RunPython(keep_no_statistics_on_lines, migrations.RunPython.noop),
    ]
