from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0012_holds"),
    ]

    operations = [
        migrations.AddField(
            model_name="mute",
            name="subject",
            field=models.CharField(
                default="", help_text="That of the platform's incidents that it mutes.", max_length=255
            ),
        ),
    ]
