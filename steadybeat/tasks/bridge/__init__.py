"""Takes over what Celery's and django-celery-beat's schedulers would fire: `PeriodicTask` rows and `beat_schedule`.

Each *row* gets a *job*, which fires like any other. A *mirror* links the two, and the *handover* records whether
Steadybeat or the *stock* scheduler (django-celery-beat's own) fires the rows. `ledger.bridge` stores all of that.

- Row to job: `table` reads rows and `translation` converts them. `on_save` syncs a row when it is saved, and
  `reconcile` finds all other changes.
- Job to row: `write_back` updates last runs and run counts. `duties` runs it and `reconcile` in a beat.
- `beat_schedule` turns that setting's *entries* into jobs, except those that `copied_entries` copies to rows.
- `other_beats` handles beats that run another scheduler.
"""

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
