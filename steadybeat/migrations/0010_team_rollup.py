from django.db import migrations, models

import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0009_identities"),
    ]

    operations = [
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
                "constraints": [
                    models.UniqueConstraint(fields=("team", "hour", "status"), name="steadybeat_teamrollup_once")
                ],
            },
        ),
    ]
