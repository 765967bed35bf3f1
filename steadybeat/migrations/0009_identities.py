from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0008_bound_jobs"),
    ]

    operations = [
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
    ]
