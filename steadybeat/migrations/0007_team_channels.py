from django.db import migrations

import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0006_teams"),
    ]

    operations = [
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
        migrations.AddField(
            model_name="alert",
            name="team",
            field=steadybeat.ledger.models.fields.ExactName(
                default="", help_text="That of its job when it was routed.", max_length=64
            ),
        ),
    ]
