"""Has beats keep the counts behind charts and metrics."""

from typing import Any

from django.dispatch import receiver

from steadybeat.ledger.upkeep import rollups
from steadybeat.tasks import lifecycle
from steadybeat.tasks.upkeep import Upkeep

FOLD_SECONDS = 5


@receiver(lifecycle.beat_started)
def _start(upkeep: Upkeep, **_: Any) -> None:
    upkeep.every(FOLD_SECONDS, rollups.fold, lane="pruning")
