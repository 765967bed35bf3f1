"""Records the project's own beat schedulers that have run. `beat --scheduler` can name one that no setting does."""

from datetime import datetime

from django.conf import settings
from pydantic import BaseModel

from steadybeat.ledger import nodes
from steadybeat.ledger.models import Marker, NodeKind
from steadybeat.ledger.transaction import transaction

REFUSAL_CHECK_ID = "steadybeat.E203"
"""A project silences this system check to let Steadybeat replace its scheduler anyway."""
_MARKER = "bridge.schedulers"
_OTHER_BEAT_MARKER = "bridge.other_beat"


class CustomScheduler(BaseModel):
    name: str
    loss: str
    """What would stop if Steadybeat replaced this scheduler, in words for the user."""
    can_run_beside: bool
    """Whether it has schedules of its own, and ignores django-celery-beat's rows."""
    last_seen_at: datetime | None = None
    has_stopped: bool = False
    ran_beside: bool = False
    """Whether it has ever run at the same time as a Steadybeat beat."""

    def is_alive(self, now: datetime) -> bool:
        return not self.has_stopped and self.last_seen_at is not None and now - self.last_seen_at < nodes.lease()


def seen() -> dict[str, CustomScheduler]:
    return _parse(Marker.read(_MARKER))


def report(scheduler: CustomScheduler, *, is_alive: bool) -> None:
    with transaction() as txn:
        marker = txn.lock_marker(_MARKER)
        before = _parse(marker.value).get(scheduler.name, scheduler)
        ran_beside = scheduler.can_run_beside and (before.ran_beside or nodes.live(NodeKind.BEAT, txn.now).exists())
        changes = {"last_seen_at": txn.now, "has_stopped": not is_alive, "ran_beside": ran_beside}
        updated = scheduler.model_copy(update=changes)
        marker.value = (marker.value or {}) | {scheduler.name: updated.model_dump(mode="json")}


def report_other_beat() -> None:
    """The heartbeat of any beat that runs another scheduler, stock or custom."""
    with transaction() as txn:
        txn.lock_marker(_OTHER_BEAT_MARKER).value = txn.now.isoformat()


def other_beat_seen_at() -> datetime | None:
    text = Marker.read(_OTHER_BEAT_MARKER)
    return datetime.fromisoformat(text) if text else None


def expected_beside() -> list[CustomScheduler]:
    """The schedulers whose beat must keep running alongside Steadybeat's."""
    if REFUSAL_CHECK_ID in settings.SILENCED_SYSTEM_CHECKS:
        return []
    return [each for each in seen().values() if each.ran_beside]


def forget_stopped() -> None:
    """Call when a stock scheduler starts: the project has then given up the custom ones that no longer run."""
    if seen():
        with transaction() as txn:
            marker = txn.lock_marker(_MARKER)
            alive = [name for name, scheduler in _parse(marker.value).items() if scheduler.is_alive(txn.now)]
            marker.value = {name: marker.value[name] for name in alive}


def _parse(stored: dict[str, object] | None) -> dict[str, CustomScheduler]:
    return {name: CustomScheduler.model_validate(value) for name, value in (stored or {}).items()}
