from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import steadybeat.ledger.models.fields


def link_changes_to_jobs(apps: Any, schema_editor: Any) -> None:
    """A record from before its job was created belongs to an earlier job of that name."""
    jobs, changes = (
        apps.get_model("steadybeat", name).objects.using(schema_editor.connection.alias) for name in ("Job", "Change")
    )
    its_job = jobs.filter(name=models.OuterRef("job_name"), created_at__lte=models.OuterRef("at"))
    changes.exclude(job_name="").update(job_id=models.Subquery(its_job.values("pk")))
    # A renamed row's earlier records are under its earlier names.
    for pk in list(changes.filter(action="renamed").order_by("-id").values_list("pk", flat=True)):
        rename = changes.get(pk=pk)
        if job := jobs.filter(pk=rename.job_id).first():
            earlier = changes.filter(at__lt=rename.at)
            earlier.filter(job_id=job.pk).update(job_id=None)
            earlier.filter(job_name=rename.detail["differences"]["name"][0], at__gte=job.created_at).update(
                job_id=job.pk
            )


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0005_workflows"),
    ]

    operations = [
        migrations.CreateModel(
            name="AddedSlots",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("run_id", models.UUIDField(db_index=True)),
                ("status", models.CharField(max_length=10)),
                ("at", models.DateTimeField(db_index=True)),
                ("count", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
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
                (
                    "by_global_role",
                    models.BooleanField(default=True, help_text="If so, a team's operator cannot end or replace it."),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "digest",
                    models.CharField(
                        help_text="The SHA-256 of the issuer and the subject.", max_length=64, unique=True
                    ),
                ),
                ("username", models.CharField(max_length=150, unique=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="TeamChannels",
            fields=[
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=64, primary_key=True, serialize=False)),
                ("channels", steadybeat.ledger.models.fields.JsonText(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="TeamRollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", steadybeat.ledger.models.fields.ExactName(max_length=64)),
                ("hour", models.DateTimeField(db_index=True)),
                ("status", models.CharField(max_length=10)),
                ("count", models.BigIntegerField()),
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
            model_name="alert",
            name="team",
            field=steadybeat.ledger.models.fields.ExactName(
                default="", help_text="That of its job when it was routed.", max_length=64
            ),
        ),
        migrations.AddField(
            model_name="change",
            name="job_id",
            field=models.BigIntegerField(db_index=True, help_text="For a step, its workflow's job.", null=True),
        ),
        migrations.AddField(
            model_name="change",
            name="team",
            field=steadybeat.ledger.models.fields.ExactName(
                default="", help_text="Its job's latest team, which may see it.", max_length=64
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="missed_slots",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="job",
            name="bound_jobs",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="By name, the id and team of each job that its author made it await.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="failures_forgiven",
            field=models.IntegerField(default=0, help_text="Those of its streak that `pause_after` ignores."),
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
            name="paused_after",
            field=models.IntegerField(help_text="If `pause_after` paused it: after how many failures.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="released_at",
            field=models.DateTimeField(help_text="When it was last freed from a hold.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="tags",
            field=steadybeat.ledger.models.fields.TextTuple(default=(), null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="team",
            field=steadybeat.ledger.models.fields.ExactName(
                default="", help_text="A step's job has none: its workflow's counts.", max_length=64
            ),
        ),
        migrations.AddField(
            model_name="mute",
            name="subject",
            field=models.CharField(
                default="", help_text="That of the platform's incidents that it mutes.", max_length=255
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="made_up",
            field=models.IntegerField(help_text="Slots of its stretch whose later success has been pruned.", null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="jobs",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="If set, its role holds only for the jobs of these names.", null=True
            ),
        ),
        migrations.AddField(
            model_name="token",
            name="teams",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="If set, its role holds only for the jobs of these teams.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="incident",
            name="opened_at",
            field=models.DateTimeField(help_text="When the trouble began, which may be long before it was noticed."),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["team", "id"], name="steadybeat_change_team"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["on_hold", "next_run_at"], name="steadybeat_job_next"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["team", "name"], name="steadybeat_job_team"),
        ),
        migrations.AddField(
            model_name="addedslots",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddConstraint(
            model_name="teamrollup",
            constraint=models.UniqueConstraint(fields=("team", "hour", "status"), name="steadybeat_teamrollup_once"),
        ),
        migrations.RunPython(link_changes_to_jobs, migrations.RunPython.noop),
    ]
