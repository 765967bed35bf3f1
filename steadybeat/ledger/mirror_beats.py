"""The project's own beat schedulers that have been seen running. The settings may never name them."""

from datetime import datetime

from pydantic import BaseModel

from steadybeat.ledger import nodes, pace
from steadybeat.ledger.models import Marker, Role
from steadybeat.ledger.transaction import transaction

_MARKER = "bridge.schedulers"


class CustomScheduler(BaseModel):
    name: str
    loss: str
    """What would stop without it."""
    can_run_beside: bool
    """It has schedules of its own, and leaves django-celery-beat's rows alone."""
    seen_at: datetime | None = None
    """None once it has stopped."""
    ran_beside: bool = False

    def is_alive(self, now: datetime) -> bool:
        return self.seen_at is not None and now - self.seen_at < pace.lease()


def seen() -> dict[str, CustomScheduler]:
    return _parse(Marker.objects.filter(name=_MARKER).values_list("value", flat=True).first())


def report(scheduler: CustomScheduler, *, is_alive: bool) -> None:
    with transaction() as txn:
        marker = txn.lock_marker(_MARKER)
        before = _parse(marker.value).get(scheduler.name, scheduler)
        ran_beside = scheduler.can_run_beside and (before.ran_beside or nodes.live(Role.BEAT, txn.now).exists())
        now = scheduler.model_copy(update={"seen_at": txn.now if is_alive else None, "ran_beside": ran_beside})
        marker.value = (marker.value or {}) | {scheduler.name: now.model_dump(mode="json")}


def forget_the_replaced() -> None:
    """A stock scheduler has started, so the project has done with those that no longer run."""
    if seen():
        with transaction() as txn:
            marker = txn.lock_marker(_MARKER)
            alive = [name for name, scheduler in _parse(marker.value).items() if scheduler.is_alive(txn.now)]
            marker.value = {name: marker.value[name] for name in alive}


def _parse(stored: dict[str, object] | None) -> dict[str, CustomScheduler]:
    return {name: CustomScheduler.model_validate(value) for name, value in (stored or {}).items()}
