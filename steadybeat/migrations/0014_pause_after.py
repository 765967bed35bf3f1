from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0013_platform_mutes"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="failures_forgiven",
            field=models.IntegerField(default=0, help_text="Those of its streak that `pause_after` ignores."),
        ),
        migrations.AddField(
            model_name="job",
            name="paused_after",
            field=models.IntegerField(help_text="If `pause_after` paused it: after how many failures.", null=True),
        ),
    ]
