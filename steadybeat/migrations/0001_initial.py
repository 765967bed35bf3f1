import datetime
import uuid

import django.db.models.deletion
from django.db import migrations, models

import steadybeat.alerts.models
import steadybeat.executors.outcome
import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("subject", models.CharField(max_length=255)),
                ("rule", models.CharField(max_length=50)),
                ("summary", models.TextField()),
                ("run_id", models.UUIDField(null=True)),
                ("slot", models.DateTimeField(null=True)),
                ("timezone", models.CharField(default="UTC", max_length=64)),
                ("count", models.BigIntegerField(default=0, help_text="Failures in a row.")),
                (
                    "channels",
                    steadybeat.ledger.models.fields.JsonText(
                        default=list, help_text="The names that its job asks for."
                    ),
                ),
                ("created_at", models.DateTimeField(db_index=True)),
                ("state", models.CharField(default=steadybeat.alerts.models.AlertState["NEW"], max_length=10)),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, help_text="When to route it, until that is done.", null=True),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("actor", models.CharField(max_length=255)),
                ("action", models.CharField(max_length=30)),
                ("job_name", steadybeat.ledger.models.fields.ExactName(db_index=True, default="", max_length=255)),
                ("detail", steadybeat.ledger.models.fields.JsonText(default=dict)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="ChannelState",
            fields=[
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=100, primary_key=True, serialize=False)),
                ("sender", models.UUIDField(help_text="The node that has a message on its way.", null=True)),
                ("failures", models.IntegerField(default=0)),
                ("digests", models.IntegerField(default=0, help_text="How many have followed one another.")),
                ("ready_at", models.DateTimeField(null=True)),
                (
                    "recent",
                    steadybeat.ledger.models.fields.JsonText(
                        default=list, help_text="The timestamps of its latest messages."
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
            name="Edition",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64)),
                ("job_names", steadybeat.ledger.models.fields.JsonText(default=list)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", models.UUIDField(help_text="Sorts by age.", primary_key=True, serialize=False)),
                ("open_key", models.CharField(max_length=64, null=True, unique=True)),
                (
                    "subject",
                    models.CharField(help_text="The job's name, or the platform condition's key.", max_length=255),
                ),
                (
                    "rules",
                    steadybeat.ledger.models.fields.JsonText(
                        default=list, help_text="Those that have fired, in order. Each fires once."
                    ),
                ),
                ("summary", models.TextField(help_text="The latest trouble.")),
                ("run_id", models.UUIDField(null=True)),
                ("failures", models.IntegerField(default=0)),
                ("opened_at", models.DateTimeField()),
                ("closed_at", models.DateTimeField(db_index=True, null=True)),
                ("resolution", models.TextField(default="")),
                ("healthy_since", models.DateTimeField(null=True)),
                (
                    "successes_wanted",
                    models.IntegerField(default=1, help_text="How many in a row it takes to recover."),
                ),
                ("successes", models.IntegerField(default=0)),
                ("recover_at", models.DateTimeField(db_index=True, null=True)),
                ("remind_at", models.DateTimeField(db_index=True, null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255, unique=True)),
                ("origin", models.CharField(max_length=20)),
                (
                    "owner",
                    steadybeat.ledger.models.fields.ExactName(
                        default="", help_text="The file, scheduler or row that defines it.", max_length=255
                    ),
                ),
                ("version", models.IntegerField(default=1)),
                ("description", models.TextField(default="")),
                ("executor", models.CharField(max_length=255)),
                ("settings", steadybeat.ledger.models.fields.JsonText(default=dict)),
                ("schedule", models.TextField()),
                ("timezone", models.CharField(default="UTC", max_length=64)),
                ("policy_json", models.TextField(default="{}")),
                ("enabled", models.BooleanField(default=True)),
                ("created_at", models.DateTimeField()),
                ("paused", models.BooleanField(default=False)),
                ("retired_at", models.DateTimeField(null=True)),
                (
                    "deleted",
                    models.BooleanField(default=False, help_text="Hidden, and gone once its history is pruned."),
                ),
                ("problem", models.TextField(default="", help_text="Why it cannot be evaluated.")),
                ("anchor", models.DateTimeField(help_text="When the schedule took effect; intervals count from here.")),
                ("next_run_at", models.DateTimeField(null=True)),
                ("last_slot", models.DateTimeField(null=True)),
                ("unfinished", models.IntegerField(default=0)),
                ("held", models.IntegerField(default=0, help_text="Those that wait for their turn.")),
                ("replays", models.IntegerField(default=0, help_text="Those that catch up or backfill.")),
                ("last_status", models.CharField(default="", max_length=10)),
                ("last_run_at", models.DateTimeField(help_text="When a run was last triggered.", null=True)),
                ("last_finished_at", models.DateTimeField(null=True)),
                ("last_success_at", models.DateTimeField(null=True)),
                ("failure_streak", models.IntegerField(default=0)),
                ("total_triggered", models.BigIntegerField(default=0)),
                ("total_succeeded", models.BigIntegerField(default=0)),
                ("total_failed", models.BigIntegerField(default=0)),
                (
                    "tallies",
                    steadybeat.ledger.models.fields.JsonText(
                        default=dict, help_text="A Tally for each of the latest days, in the job's zone."
                    ),
                ),
                ("alert_state", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("finished_kept", models.BigIntegerField(default=0)),
                ("prune_at", models.DateTimeField(null=True)),
                (
                    "pruned_through",
                    models.DateTimeField(help_text="The latest slot of a success that was pruned.", null=True),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Lock",
            fields=[
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255, primary_key=True, serialize=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="LogLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("level", models.SmallIntegerField()),
                ("text", models.TextField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Marker",
            fields=[
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255, primary_key=True, serialize=False)),
                ("value", steadybeat.ledger.models.fields.JsonText(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Mirror",
            fields=[
                ("id", models.BigIntegerField(help_text="That of the row.", primary_key=True, serialize=False)),
                ("digest", models.BigIntegerField(help_text="Of the row as it was mirrored.")),
                (
                    "timing",
                    steadybeat.ledger.models.fields.JsonText(
                        default=list, help_text="The row's schedule, zone, start, end and one_off, as last planned."
                    ),
                ),
                (
                    "armed",
                    models.BooleanField(
                        db_index=True, default=False, help_text="Planned since Steadybeat took charge."
                    ),
                ),
                ("one_off_slot", models.DateTimeField(null=True)),
                (
                    "is_spent",
                    models.BooleanField(default=False, help_text="A one-off row that turned out to have run already."),
                ),
                ("triggered_seen", models.BigIntegerField(default=0)),
                ("uncounted_from", models.UUIDField(help_text="Runs with a lower id are in the row's count.")),
                ("last_run_at", models.DateTimeField(null=True)),
                ("run_count", models.BigIntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Mute",
            fields=[
                ("key", models.CharField(max_length=30, primary_key=True, serialize=False)),
                ("until", models.DateTimeField()),
                ("actor", models.CharField(max_length=255)),
                ("reason", models.TextField(default="")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("role", models.CharField(max_length=10)),
                ("name", models.CharField(max_length=255)),
                ("queues", steadybeat.ledger.models.fields.JsonText(default=list)),
                ("executors", steadybeat.ledger.models.fields.JsonText(default=list)),
                ("concurrency", models.IntegerField(default=0)),
                ("started_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField(db_index=True)),
                (
                    "steady_since",
                    models.DateTimeField(help_text="Since when it has reached the database without a break."),
                ),
                ("stopped_at", models.DateTimeField(null=True)),
                ("broker_down_since", models.DateTimeField(help_text="As a beat sees it.", null=True)),
                (
                    "queue_depths",
                    steadybeat.ledger.models.fields.JsonText(
                        default=dict, help_text="Messages waiting in each queue, as a beat sees it."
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
            name="Owner",
            fields=[
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255, primary_key=True, serialize=False)),
                (
                    "revision",
                    models.BigIntegerField(
                        default=0, help_text="Moves whenever its jobs change, so that beats look again."
                    ),
                ),
                ("has_jobs", models.BooleanField(default=False)),
                (
                    "removed_at",
                    models.DateTimeField(help_text="Beats that started earlier no longer speak for it.", null=True),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Part",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("task_id", models.UUIDField(help_text="The id of the Celery task that carries it.")),
                ("status", models.CharField(default=steadybeat.executors.outcome.Status["QUEUED"], max_length=10)),
                ("stage", models.CharField(max_length=10)),
                ("due_at", models.DateTimeField()),
                ("attempt", models.IntegerField(default=1)),
                ("queue", models.CharField(default="", max_length=255)),
                ("priority", models.SmallIntegerField(default=0)),
                ("sends", models.IntegerField(default=0)),
                ("sent_at", models.DateTimeField(null=True)),
                ("declined_at", models.DateTimeField(help_text="When a worker first lacked its executor.", null=True)),
                ("worker", models.CharField(default="", max_length=255)),
                ("pid", models.IntegerField(null=True)),
                (
                    "claim",
                    models.UUIDField(help_text="Lets a worker know its own claim after a broken commit.", null=True),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("reason", models.TextField(default="")),
                ("output", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("error", models.TextField(default="")),
                ("level", models.CharField(max_length=100)),
                (
                    "depth",
                    models.SmallIntegerField(
                        default=1, help_text="At 0, a shard or broadcast: the whole executor runs."
                    ),
                ),
                ("item", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("node_id", models.UUIDField(help_text="The one worker that a broadcast part is for.", null=True)),
                (
                    "staged_by",
                    models.UUIDField(help_text="Until its parent has succeeded, that parent's claim.", null=True),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="PartSweep",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("status", models.CharField(max_length=10)),
                ("due_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                (
                    "through",
                    models.DateTimeField(
                        default=datetime.datetime(1970, 1, 1, 0, 0, tzinfo=datetime.UTC),
                        help_text="Runs that ended until then are counted here.",
                    ),
                ),
                ("outcomes", steadybeat.ledger.models.fields.JsonText(default=dict, help_text="Runs by status, ever.")),
                (
                    "hours",
                    steadybeat.ledger.models.fields.JsonText(
                        default=dict, help_text="Runs by status, for each of the latest hours."
                    ),
                ),
                (
                    "lateness",
                    steadybeat.ledger.models.fields.JsonText(
                        default=dict, help_text="Runs by the least bound, in seconds, that their lateness is within."
                    ),
                ),
                ("lateness_microseconds", models.BigIntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("task_id", models.UUIDField(help_text="The id of the Celery task that carries it.")),
                ("status", models.CharField(default=steadybeat.executors.outcome.Status["QUEUED"], max_length=10)),
                ("stage", models.CharField(max_length=10)),
                ("due_at", models.DateTimeField()),
                ("attempt", models.IntegerField(default=1)),
                ("queue", models.CharField(default="", max_length=255)),
                ("priority", models.SmallIntegerField(default=0)),
                ("sends", models.IntegerField(default=0)),
                ("sent_at", models.DateTimeField(null=True)),
                ("declined_at", models.DateTimeField(help_text="When a worker first lacked its executor.", null=True)),
                ("worker", models.CharField(default="", max_length=255)),
                ("pid", models.IntegerField(null=True)),
                (
                    "claim",
                    models.UUIDField(help_text="Lets a worker know its own claim after a broken commit.", null=True),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("reason", models.TextField(default="")),
                ("output", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("error", models.TextField(default="")),
                ("trigger", models.CharField(max_length=10)),
                ("scheduled_for", models.DateTimeField(help_text="The slot. A manual run has none.", null=True)),
                (
                    "slot_count",
                    models.BigIntegerField(default=1, help_text="A missed record stands for a stretch of slots."),
                ),
                ("last_slot", models.DateTimeField(null=True)),
                ("series", models.UUIDField(help_text="The first of the attempts that retry one another.")),
                ("retries", models.IntegerField(default=0)),
                ("retried", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField()),
                (
                    "ready_at",
                    models.DateTimeField(
                        help_text="When it could first have started: its slot, request or retry time."
                    ),
                ),
                ("expires_at", models.DateTimeField(null=True)),
                (
                    "turn_limit",
                    models.IntegerField(
                        default=1, help_text="While held, it waits until fewer runs than this are out."
                    ),
                ),
                ("holds_locks", models.BooleanField(default=False)),
                ("timeout_at", models.DateTimeField(null=True)),
                ("cancel_at", models.DateTimeField(help_text="Set by a cancel: when its grace ends.", null=True)),
                (
                    "arguments",
                    steadybeat.ledger.models.fields.JsonText(
                        help_text="Those of a plain task's message that had to wait.", null=True
                    ),
                ),
                ("progress", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("levels", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("parts_held", models.IntegerField(default=0)),
                (
                    "parts_out",
                    models.IntegerField(default=0, help_text="Parts on their way, running, or waiting for a retry."),
                ),
                ("log_size", models.IntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="RunRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=64)),
                ("at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=200, unique=True)),
                ("role", models.SmallIntegerField()),
                (
                    "digest",
                    models.CharField(
                        help_text="The secret's SHA-256; the secret is not kept.", max_length=64, unique=True
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("created_by", models.CharField(max_length=255)),
                ("expires_at", models.DateTimeField(null=True)),
                ("last_used_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "access",
                "permissions": [
                    ("viewer", "Viewer: can see jobs, runs and incidents"),
                    ("operator", "Operator: can also run, pause, cancel and mute"),
                    ("admin", "Admin: can also create, edit and delete jobs"),
                ],
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("channel", steadybeat.ledger.models.fields.ExactName(max_length=100)),
                ("state", models.CharField(default=steadybeat.alerts.models.DeliveryState["PENDING"], max_length=10)),
                ("attempts", models.IntegerField(default=0)),
                ("last_error", models.TextField(default="")),
                ("created_at", models.DateTimeField()),
                ("sent_at", models.DateTimeField(null=True)),
                (
                    "page",
                    models.UUIDField(
                        db_index=True, help_text="The pager's incident; a digest's alerts share one.", null=True
                    ),
                ),
                (
                    "alert",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="steadybeat.alert",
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
            name="Declaration",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "edition",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="steadybeat.edition"
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="alert",
            name="incident",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="alerts",
                to="steadybeat.incident",
            ),
        ),
        migrations.CreateModel(
            name="StaleCheck",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="steadybeat.job",
                    ),
                ),
                ("since", models.DateTimeField(help_text="Time before this, such as a pause, does not count.")),
                ("due_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["next_run_at"], name="steadybeat_job_next"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["prune_at"], name="steadybeat_job_prune"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["origin", "owner"], name="steadybeat_job_owner"),
        ),
        migrations.AddField(
            model_name="incident",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="mirror",
            name="job",
            field=models.OneToOneField(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="mirror",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="mute",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="declaration",
            name="node",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.node",
            ),
        ),
        migrations.AddField(
            model_name="edition",
            name="owner",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="steadybeat.owner"
            ),
        ),
        migrations.AddField(
            model_name="declaration",
            name="owner",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING, related_name="declarations", to="steadybeat.owner"
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="runs",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="partsweep",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="part",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="parts",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="logline",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="log",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="lock",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="runrequest",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="runrequest",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["state", "channel"], name="steadybeat_delivery_state"),
        ),
        migrations.AddConstraint(
            model_name="edition",
            constraint=models.UniqueConstraint(fields=("owner", "digest"), name="steadybeat_edition_once"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["job", "id"], name="steadybeat_run_history"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "job", "id"], name="steadybeat_run_status"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["stage", "due_at"], name="steadybeat_run_due"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["task_id"], name="steadybeat_run_task"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                fields=("job", "scheduled_for", "attempt"), name="steadybeat_run_slot_once"
            ),
        ),
        migrations.AddIndex(
            model_name="part",
            index=models.Index(fields=["run", "stage", "id"], name="steadybeat_part_run"),
        ),
        migrations.AddIndex(
            model_name="part",
            index=models.Index(fields=["stage", "due_at"], name="steadybeat_part_due"),
        ),
        migrations.AddIndex(
            model_name="logline",
            index=models.Index(fields=["run", "id"], name="steadybeat_log_run"),
        ),
        migrations.AddConstraint(
            model_name="runrequest",
            constraint=models.UniqueConstraint(fields=("job", "key"), name="steadybeat_request_once"),
        ),
    ]
