from django.db import migrations

import steadybeat.ledger.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0007_team_channels"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="bound_jobs",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="By name, the id and team of each job that its author made it await.", null=True
            ),
        ),
    ]
