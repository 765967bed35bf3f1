import json
import uuid
from datetime import UTC
from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.utils import timezone

import steadybeat.ledger.models.fields

WAITING = ["held", "blocked", "unsent", "sending", "sent", "suspect"]
UNFINISHED = [*WAITING, "running", "spread"]


def carry_over(apps: Any, schema_editor: Any) -> None:
    """Give unfinished work what the new columns and tables say of it."""

    def rows(model: str) -> Any:
        return apps.get_model("steadybeat", model).objects.using(schema_editor.connection.alias)

    _fill_places(rows)
    held = rows("Run").filter(stage="held").values_list("id", "job_id", "trigger")
    turns = [
        rows("Turn").model(run_id=run, job_id=job, is_backfill=trigger == "backfill") for run, job, trigger in held
    ]
    rows("Turn").bulk_create(turns, batch_size=500)
    _fill_mapped_runs(rows)
    # Celery sent these retries itself, and their arguments were not kept.
    own_retries = rows("Run").filter(stage__in=WAITING, retries__gt=0, sent_at=models.F("ready_at"), arguments=None)
    own_retries.update(arguments="")
    rows("Job").filter(paused=True, enabled=True, retired_at=None, problem="").update(skip_at=timezone.now())


def _fill_places(rows: Any) -> None:
    places = [rows("Place").model(name=lock.name, run_id=lock.run_id, granted=True) for lock in rows("Lock")]
    for run_id, policy in rows("Run").filter(stage="blocked").values_list("id", "job__policy_json"):
        places += [rows("Place").model(name=name, run_id=run_id) for name in set(_policy_value(policy, "locks") or ())]
    rows("Place").bulk_create(places, batch_size=500)
    names: dict[uuid.UUID, list[str]] = {}
    for place in places:
        names.setdefault(place.run_id, []).append(place.name)
    for run_id, of_run in names.items():
        rows("Run").filter(pk=run_id).update(places=sorted(of_run))
    rows("Run").filter(stage="blocked", places=None).update(stage="unsent")


def _policy_value(policy: str, key: str) -> Any:
    try:
        return json.loads(policy)[key]
    except (ValueError, LookupError, TypeError):
        return None


def _fill_mapped_runs(rows: Any) -> None:
    for run in rows("Run").filter(stage__in=UNFINISHED, levels__isnull=False).select_related("job"):
        job = run.job
        shards = _policy_value(job.policy_json, "shards")
        broadcast = _policy_value(job.policy_json, "broadcast")
        modes = {"shards": len(shards) if isinstance(shards, list) else shards, "broadcast": bool(broadcast)}
        run.definition = {"executor": job.executor, "settings": job.settings, "modes": modes}
        run.save(update_fields=["definition"])
        # Its parts may have handed out their run's key already, so they keep it.
        slot = run.scheduled_for and run.scheduled_for.astimezone(UTC).isoformat()
        key = uuid.uuid5(uuid.NAMESPACE_URL, f"steadybeat:{job.name}:{slot}") if slot else run.series
        parts = rows("Part").filter(run_id=run.id)
        parts.exclude(stage="done").update(key=key)
        parts.filter(stage="unsent", attempt__gt=1).update(sent_at=None)


class Migration(migrations.Migration):
    dependencies = [
        ("steadybeat", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobEdit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("due_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Place",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", steadybeat.ledger.models.fields.ExactName(max_length=255)),
                ("size", models.IntegerField(default=1, help_text="How many places the name has.")),
                ("granted", models.BooleanField(default=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="steadybeat.run",
                    ),
                ),
                ("is_backfill", models.BooleanField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="job",
            name="follows_deleted",
            field=models.BooleanField(default=False, help_text="A deleted job of this name may still be running."),
        ),
        migrations.AddField(
            model_name="job",
            name="pause_record",
            field=models.UUIDField(help_text="The skipped run that counts the slots of this pause.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="skip_at",
            field=models.DateTimeField(
                help_text="While it is paused: slots from then on have no record yet.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="withdrawn_at",
            field=models.DateTimeField(help_text="Runs queued before this are being cancelled.", null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="stopping_since",
            field=models.DateTimeField(help_text="A worker that ends its runs, and takes no more.", null=True),
        ),
        migrations.AddField(
            model_name="part",
            name="key",
            field=models.UUIDField(help_text="Its idempotency key.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="definition",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="While it has parts: its job's executor and settings at its start.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="followers",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="The identities of the messages that it sent and that have a run.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="message",
            field=models.CharField(
                help_text="Which of a plain task's messages it stands for.", max_length=80, null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="places",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="The names of the places that it has or, while blocked, waits for.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="reserved_by",
            field=models.UUIDField(help_text="The worker that last reported holding its message.", null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="arguments",
            field=steadybeat.ledger.models.fields.JsonText(
                help_text="The arguments of a plain task's own retry; empty if not JSON.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["skip_at"], name="steadybeat_job_skip"),
        ),
        migrations.AddField(
            model_name="jobedit",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddField(
            model_name="place",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.run",
            ),
        ),
        migrations.AddField(
            model_name="turn",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="steadybeat.job",
            ),
        ),
        migrations.AddIndex(
            model_name="place",
            index=models.Index(fields=["name", "granted", "run"], name="steadybeat_place_line"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["job", "is_backfill", "run"], name="steadybeat_turn_line"),
        ),
        migrations.RunPython(carry_over),
        migrations.DeleteModel(name="Lock"),
        # Without this column, a released worker that starts later can claim nothing.
        migrations.RemoveField(model_name="run", name="holds_locks"),
    ]
