from django.db import migrations, models

import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0011_slot_counts"),
    ]

    operations = [
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", steadybeat.ledger.models.fields.ExactName(default="", max_length=64)),
                ("tag", steadybeat.ledger.models.fields.ExactName(default="", max_length=64)),
                ("actor", models.CharField(max_length=255)),
                ("reason", models.TextField(default="")),
                ("since", models.DateTimeField()),
                (
                    "until",
                    models.DateTimeField(
                        help_text="When beat ends it. Without this, it lasts until its release.", null=True
                    ),
                ),
                (
                    "ended_at",
                    models.DateTimeField(help_text="The row stays until all of its jobs are free.", null=True),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.RemoveIndex(
            model_name="job",
            name="steadybeat_job_next",
        ),
        migrations.AddField(
            model_name="job",
            name="on_hold",
            field=models.BooleanField(
                default=False, help_text="A hold covers it, or the workflow that it is a step of."
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="released_at",
            field=models.DateTimeField(help_text="When it was last freed from a hold.", null=True),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["on_hold", "next_run_at"], name="steadybeat_job_next"),
        ),
    ]
