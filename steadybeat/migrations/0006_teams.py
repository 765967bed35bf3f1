from typing import Any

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
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["team", "id"], name="steadybeat_change_team"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["team", "name"], name="steadybeat_job_team"),
        ),
        migrations.RunPython(link_changes_to_jobs, migrations.RunPython.noop),
    ]
