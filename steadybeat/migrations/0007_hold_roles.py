from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0006_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="hold",
            name="by_global_role",
            field=models.BooleanField(default=True, help_text="If so, a team's operator cannot end or replace it."),
        ),
    ]
