"""Takes over what Celery's and django-celery-beat's schedulers would fire: `beat_schedule` entries, and rows."""

from typing import Any

from celery.signals import beat_init
from django.apps import apps
from django.dispatch import receiver

from steadybeat.ledger.models import Node
from steadybeat.tasks import lifecycle
from steadybeat.tasks.bridge import (
    beat_schedule,
    checks,  # noqa: F401
    tenancy,
)
from steadybeat.tasks.bridge.other_beats import refusals, stock_beat
from steadybeat.tasks.upkeep import Upkeep

if apps.is_installed("django_celery_beat"):
    from steadybeat.tasks.bridge import on_save  # noqa: F401 - connects its signal receivers

beat_init.connect(stock_beat.attach)


@receiver(lifecycle.beat_starting)
def _refuse_to_replace(app: Any, **_: Any) -> None:
    refusals.refuse_to_start(app)


@receiver(lifecycle.beat_started)
def _join_beat(app: Any, node: Node, upkeep: Upkeep, **_: Any) -> None:
    declared = beat_schedule.read(app)
    if tenancy.has_rows():
        from steadybeat.tasks.bridge import duties

        declared = duties.start(app, node, upkeep, declared)
    beat_schedule.declare(app, node, upkeep, declared)
