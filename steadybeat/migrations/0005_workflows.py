import django.db.models.deletion
from django.db import migrations, models

import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0004_enqueued"),
    ]

    operations = [
        migrations.AlterField(
            model_name="job",
            name="pruned_through",
            field=models.DateTimeField(help_text="The latest pruned slot of a success, or of a workflow.", null=True),
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        help_text="A hash of its idempotency key and its name.", primary_key=True, serialize=False
                    ),
                ),
                ("value", steadybeat.ledger.models.fields.JsonText(null=True)),
                ("was_awaited", models.BooleanField(default=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="DeadlineCheck",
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
                ("since", models.DateTimeField(help_text="The slots before this have been checked.")),
                ("due_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255)),
                ("payload", steadybeat.ledger.models.fields.JsonText(null=True)),
                (
                    "key",
                    models.CharField(
                        help_text="A hash of its name and idempotency key.", max_length=64, null=True, unique=True
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="EventUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("event_id", models.UUIDField()),
                ("job_id", models.BigIntegerField()),
                ("workflow_key", models.UUIDField(db_index=True)),
                ("at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("position", models.IntegerField(help_text="Each step comes after those that it depends on.")),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255)),
                ("key", models.UUIDField(help_text="The idempotency key of its runs.")),
                (
                    "parents",
                    steadybeat.ledger.models.fields.JsonText(
                        help_text="The positions of the steps that it comes after."
                    ),
                ),
                (
                    "followers",
                    steadybeat.ledger.models.fields.JsonText(
                        help_text="The positions of the steps that come after it."
                    ),
                ),
                (
                    "ancestors",
                    models.TextField(
                        default="0", help_text="In hex: a bit for each position that it comes after at all."
                    ),
                ),
                ("run_if", models.CharField(max_length=10)),
                ("optional", models.BooleanField(default=False)),
                (
                    "parameter_names",
                    steadybeat.ledger.models.fields.JsonText(
                        help_text="Which of the workflow's parameters it gets.", null=True
                    ),
                ),
                ("parents_left", models.IntegerField()),
                ("parents_are_fine", models.BooleanField(default=True, help_text="Of those that have ended.")),
                ("follows_failure", models.BooleanField(default=False)),
                (
                    "is_carried",
                    models.BooleanField(
                        default=False, help_text="It keeps its run from an earlier run of the workflow."
                    ),
                ),
                (
                    "earlier_run",
                    models.UUIDField(help_text="The run that it carries, or whose parts it takes over.", null=True),
                ),
                (
                    "series",
                    models.UUIDField(
                        help_text="That of its attempts, also in earlier runs of the workflow.", null=True
                    ),
                ),
                ("attempts", models.IntegerField(default=0)),
                ("ended_at", models.DateTimeField(null=True)),
                ("fails_workflow", models.BooleanField(default=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="StepCheck",
            fields=[
                ("run_id", models.UUIDField(primary_key=True, serialize=False)),
                ("due_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Wakeup",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("due_at", models.DateTimeField(db_index=True)),
                ("run_id", models.UUIDField(null=True)),
                ("subject", steadybeat.ledger.models.fields.ExactName(default="", max_length=300)),
                (
                    "success",
                    steadybeat.ledger.models.fields.JsonText(
                        help_text="What becomes the `follows` of its followers' runs.", null=True
                    ),
                ),
                ("slot", models.DateTimeField(null=True)),
                ("started_by", models.CharField(max_length=255, null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="alert",
            name="step_run_id",
            field=models.UUIDField(
                help_text="The run of the step that it is about, in that workflow's run.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="awaits",
            field=steadybeat.ledger.models.fields.ExactName(
                help_text='What it follows or waits for: "job:" or "event:", a name.', max_length=300, null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="failed_slot",
            field=models.DateTimeField(help_text="The latest slot in its streak of failures.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="is_followed",
            field=models.BooleanField(default=False, help_text="Another job, or a step, awaits its successes."),
        ),
        migrations.AddField(
            model_name="job",
            name="workflow_id",
            field=models.BigIntegerField(help_text="For the hidden job of a step: the workflow's job.", null=True),
        ),
        migrations.AddField(
            model_name="revision",
            name="steps",
            field=steadybeat.ledger.models.fields.JsonText(help_text="Those of a workflow, masked too.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="follows",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="Under `after NAME`: the `job`, `run` and `output` of that success.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="mapping",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="Once a run with parts has ended: its `executor`, and its body's `output`.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="parts_from",
            field=models.UUIDField(help_text="The earlier attempt whose parts it takes over.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="redo",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="What an operator has asked it to repeat: see `on_demand.attempts`.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="started_by",
            field=models.CharField(help_text="Who asked for it, and may not approve it.", max_length=255, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="step_id",
            field=models.UUIDField(help_text="The step that it is an attempt of.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="steps_left",
            field=models.IntegerField(help_text="For a workflow that has started: its unfinished steps.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="workflow_key",
            field=models.UUIDField(help_text="Its idempotency key. A step's derives from its workflow's.", null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="groups",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="The names of the groups for which it may answer approvals.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["workflow_id"], name="steadybeat_job_workflow"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["awaits"], name="steadybeat_job_awaits"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["step_id"], name="steadybeat_run_step"),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                help_text="An attempt of its slot or request, and for a step one of the workflow. It is kept as long as that.",
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["name", "at", "id"], name="steadybeat_event_name"),
        ),
        migrations.AddConstraint(
            model_name="eventuse",
            constraint=models.UniqueConstraint(fields=("event_id", "job_id"), name="steadybeat_event_once"),
        ),
        migrations.AddField(
            model_name="step",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="step",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                help_text="Its latest attempt, once it has been released.",
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="step",
            name="workflow",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="stepcheck",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(fields=["workflow", "name"], name="steadybeat_step_name"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["earlier_run"], name="steadybeat_step_earlier"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("workflow", "position"), name="steadybeat_step_once"),
        ),
    ]
