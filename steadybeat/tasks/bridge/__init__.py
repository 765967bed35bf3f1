"""Takes over what Celery's and django-celery-beat's schedulers would fire: `beat_schedule` entries, and rows."""

from typing import Any

from celery.signals import beat_init
from django.apps import apps
from django.dispatch import receiver

from steadybeat.ledger.models import Node
from steadybeat.tasks import signals
from steadybeat.tasks.bridge import entries, findings, refusals, stock_beat, tenancy  # noqa: F401 - findings registers its check
from steadybeat.tasks.upkeep import Upkeep

if apps.is_installed("django_celery_beat"):
    from steadybeat.tasks.bridge import edits  # noqa: F401 - connects its signal receivers

beat_init.connect(stock_beat.make_way)


@receiver(signals.beat_starting)
def _refuse_to_replace(app: Any, **_: Any) -> None:
    refusals.refuse_to_start(app)


@receiver(signals.beat_started)
def _join_beat(app: Any, node: Node, upkeep: Upkeep, **_: Any) -> None:
    declared = entries.read(app)
    if tenancy.has_rows():
        from steadybeat.tasks.bridge import duties

        declared = duties.start(app, node, upkeep, declared)
    entries.declare(app, node, upkeep, declared)
