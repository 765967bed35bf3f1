import django.db.models.deletion
from django.db import migrations, models

import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0004_enqueued"),
    ]

    operations = [
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("position", models.IntegerField(help_text="Each step comes after those that it depends on.")),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255)),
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
                        default=False, help_text="Its run succeeded in an earlier run of the workflow."
                    ),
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
        migrations.AddField(
            model_name="job",
            name="workflow_id",
            field=models.BigIntegerField(help_text="For the hidden job of a step: the workflow's job.", null=True),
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
        migrations.AddIndex(
            model_name="job",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["workflow_id"], name="steadybeat_job_workflow"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=steadybeat.ledger.models.fields.SparseIndex(fields=["step_id"], name="steadybeat_run_step"),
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
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("workflow", "position"), name="steadybeat_step_once"),
        ),
    ]
