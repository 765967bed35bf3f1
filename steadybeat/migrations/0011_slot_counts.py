import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0010_team_rollup"),
    ]

    operations = [
        migrations.AddField(
            model_name="incident",
            name="missed_slots",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="made_up",
            field=models.IntegerField(help_text="Slots of its stretch whose later success has been pruned.", null=True),
        ),
        migrations.AlterField(
            model_name="incident",
            name="opened_at",
            field=models.DateTimeField(help_text="When the trouble began, which may be long before it was noticed."),
        ),
        migrations.CreateModel(
            name="AddedSlots",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("run_id", models.UUIDField(db_index=True)),
                ("status", models.CharField(max_length=10)),
                ("at", models.DateTimeField(db_index=True)),
                ("count", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="steadybeat.job",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
    ]
