import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0006_teams"),
    ]

    operations = [
        migrations.CreateModel(
            name="PingKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("created_at", models.DateTimeField()),
                ("created_by", models.CharField(max_length=255)),
                ("last_used_at", models.DateTimeField(null=True)),
                (
                    "busy_until",
                    models.DateTimeField(help_text="Each report moves it ahead: see `ledger.outside.rate_limit`."),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.RemoveIndex(
            model_name="run",
            name="steadybeat_run_status",
        ),
        migrations.AddField(
            model_name="alert",
            name="printed",
            field=models.TextField(help_text="What its run printed.", null=True),
        ),
        migrations.AddField(
            model_name="logline",
            name="is_printed",
            field=models.BooleanField(help_text="Whether it came from stdout or stderr. NULL counts as no.", null=True),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "job", "id", "due_at"], name="steadybeat_run_status"),
        ),
        migrations.AddField(
            model_name="pingkey",
            name="job",
            field=models.OneToOneField(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
    ]
